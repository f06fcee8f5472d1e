"""Builds the tensors of a `Batch` from a `BatchPlan`."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.graph import Graph, distinct, offsets
from gnnpipe.graph.algorithms.colours import first_of_colour
from gnnpipe.hints import Array
from gnnpipe.ops import CSR, Adjacency, Features
from gnnpipe.ops.derive import group_by
from gnnpipe.ops.mode import has_gpu_kernel
from gnnpipe.sampling.batch import Batch, ChunkedBlock, LazyFeatures, ModelNeeds, send
from gnnpipe.sampling.common_neighbors import common_neighbors, shared_in_view
from gnnpipe.sampling.device_sampler import MOST_FANOUT, DeviceSampler
from gnnpipe.sampling.features import FeatureStore, free_bytes
from gnnpipe.sampling.neighbor_sampler import ALL, EdgeFilter, NeighborSampler, limit_at
from gnnpipe.sampling.padding import padded
from gnnpipe.sampling.temporal_sampler import States, TemporalSampler
from gnnpipe.sampling.typed_sampler import TypedNeighborSampler
from gnnpipe.tasks.history import NodesAt
from gnnpipe.tasks.view import BatchPlan

_NEARLY_ALL = 0.75
TILE_ENTRIES, _TILE_CELLS = 1 << 21, 1 << 26

Blocks = list[Adjacency | ChunkedBlock]


class BatchBuilder:
    """Builds batches from one augmented graph.

    Tensors that batches share are copied to the device once. Nodes that cannot reach an example are
    left out whenever that does not change the output. With `tiled`, evaluation runs layer by layer,
    in tiles: chunks with a bounded number of edges.
    """

    def __init__(self, graph: Graph, needs: ModelNeeds, device: torch.device, tiled: bool) -> None:
        self.graph, self.needs, self.device = graph, needs, device
        self.sampler = (NeighborSampler if graph.types is None else TypedNeighborSampler)(graph)
        self.features = FeatureStore(graph.x, device)
        width = max(1, graph.x.size // graph.num_nodes)
        # A tile reads at most one feature row per edge, and never more than the whole matrix. So
        # only a large feature matrix calls for smaller tiles.
        narrow = graph.x.size <= _TILE_CELLS
        self.tile = TILE_ENTRIES if narrow else max(1, min(TILE_ENTRIES, _TILE_CELLS // width))
        self.tiled = tiled and needs.local and graph.num_entries + graph.num_nodes > self.tile

    def __call__(self, plan: BatchPlan, pads: bool = False) -> Batch:
        """Return the plan's batch on the device. With `pads`, a batch of graphs is `padded`."""
        batch = self._build(plan)
        return (padded(batch) if pads else batch).to(self.device)

    def samples_on_device(self, plan: BatchPlan) -> bool:
        """Return whether the GPU draws this plan's neighbours. It cannot leave out edges."""
        is_plain = plan.hidden is None and not plan.drop and plan.view.history is None
        is_plain &= self.graph.types is None
        if not (plan.fanouts and is_plain and self.needs.edges and has_gpu_kernel()):
            return False
        return max(plan.fanouts) <= MOST_FANOUT and self._device_sampler is not None

    def _build(self, plan: BatchPlan) -> Batch:
        view, examples = plan.view, plan.examples
        if view.history is not None:
            return self._over_time(plan)
        hidden = None if plan.hidden is None else self.graph.joins(self._ids(plan, plan.hidden))
        edge_filter = EdgeFilter(hidden, plan.drop, plan.seed)
        anchors = members = sizes = groups = None
        nodes: Array | Tensor | None
        if view.level == "graph":
            graphs = examples.anchors[:, 0]
            nodes = self.graph.nodes_of(graphs)
            blocks, sizes = self._closed(nodes, edge_filter), self.graph.sizes[graphs].tolist()
            count = len(nodes)
            real = np.arange(count, dtype=np.int32)
            real = real if self.graph.node_type is None else real[self.graph.is_real[nodes]]
            members = CSR.from_arrays(offsets(view.graph.sizes[graphs]), real, count)
            if self.needs.colour_rounds:
                first = (np.arange(count) - self._after_first[nodes]).astype(np.int32)
                groups = CSR.from_arrays(*group_by(first, count), count)
        else:
            read = [self._ids(plan, examples.anchors)]
            if self.needs.common_neighbors:
                if plan.hidden is not None and view.graph.edges is not self.graph.edges:
                    hidden = view.graph.joins(plan.hidden)
                ptr, shared = common_neighbors(view.graph, examples.anchors, hidden)
                read.append(self._ids(plan, shared))
            blocks, nodes, head_rows = self._reaching(read, plan, edge_filter)
            if head_rows is not None:
                read = [self.sampler.positions(ids, head_rows) for ids in read]
            count = self.graph.num_nodes if head_rows is None else len(head_rows)
            if view.level != "node" or not np.array_equal(read[0][:, 0], np.arange(count)):
                anchors = torch.from_numpy(read[0].astype(np.int32))
            if self.needs.common_neighbors:
                members = CSR.from_arrays(ptr, read[1], count)
        x: Features | LazyFeatures
        if isinstance(nodes, Tensor):
            x = self.features.of_device_nodes(plan, nodes)
        elif nodes is not None and isinstance(blocks[0], ChunkedBlock):
            x = LazyFeatures(lambda positions: self.features(plan, NodesAt(nodes[positions])))
        else:
            x = self.features(plan, None if nodes is None else NodesAt(nodes))
        return self._batch(
            plan, x, blocks, anchors=anchors, members=members, sizes=sizes, groups=groups
        )

    def _over_time(self, plan: BatchPlan) -> Batch:
        """Build a batch under a split by time, where each example sees the graph before its cut-off."""
        view, examples, needs = plan.view, plan.examples, self.needs
        assert view.history is not None
        cutoffs, count = view.cutoffs(examples), len(examples)
        # A non-local conv could leak one example's edges to another, so each is its own group.
        by_group, group = (
            np.unique(cutoffs, return_inverse=True) if needs.local else (cutoffs, np.arange(count))
        )
        ends = self._ids(plan, examples.anchors) + self.graph.num_nodes * view.history.node_examples
        read = States(ends.ravel(), group.repeat(ends.shape[1]))
        if needs.common_neighbors:
            ptr, shared = shared_in_view(view, examples.anchors, cutoffs)
            read = read.then(States(self._ids(plan, shared), group.repeat(np.diff(ptr))))
        sampler = TemporalSampler(view, by_group, needs)
        position, targets = sampler.distinct(read)
        edge_filter = EdgeFilter(drop=plan.drop, seed=plan.seed)
        fanouts = plan.fanouts if needs.edges else (0,)
        blocks, sources = sampler.blocks(targets, needs.layers, edge_filter, fanouts)
        members = None
        if needs.common_neighbors:
            members = CSR.from_arrays(ptr, position[ends.size :], len(targets.rows))
        anchors = torch.from_numpy(position[: ends.size].reshape(ends.shape))
        x = self.features(plan, sources)
        return self._batch(plan, x, list(blocks), anchors=anchors, members=members)

    def _batch(
        self, plan: BatchPlan, x: Features | LazyFeatures, blocks: Blocks, **head_inputs: Any
    ) -> Batch:
        examples = plan.examples
        return Batch(
            x=x,
            blocks=blocks,
            target=torch.from_numpy(examples.labels),
            example_x=None if examples.x is None else torch.from_numpy(examples.x),
            weight=None if examples.weight is None else torch.from_numpy(examples.weight),
            degrees=torch.from_numpy(plan.degrees()) if self.needs.degrees else None,
            repeats=plan.repeats,
            **head_inputs,
        )

    def _ids(self, plan: BatchPlan, nodes: Array) -> Array:
        """Map node ids of the view's graph to ids of the augmented graph."""
        return self.graph.ids_from(plan.view.graph, nodes)

    def _reaching(
        self, read: list[Array], plan: BatchPlan, edge_filter: EdgeFilter
    ) -> tuple[Blocks, Array | Tensor | None, Array | None]:
        """Return the blocks that embed the nodes in `read`, their input nodes and their output nodes.

        None stands for all nodes, in order.
        """
        graph, needs = self.graph, self.needs
        seeds = read[0][:, 0] if plan.view.level == "node" else self._union(read)
        if self.tiled and not plan.training:
            return *self._tiles(seeds), seeds
        if self.samples_on_device(plan):
            return *self._sampled_on_device(seeds, plan), seeds
        exact = needs.local and not (needs.all_nodes or (plan.training and needs.batch_statistics))
        if (exact or plan.fanouts) and (found := self._layered(seeds, plan, edge_filter)):
            return *found, seeds
        if graph.num_graphs > 1:
            nodes = graph.nodes_of(distinct(graph.graph_of[seeds]))
            return self._closed(nodes, edge_filter), nodes, nodes
        if edge_filter.drop:
            return self._closed(np.arange(graph.num_nodes), edge_filter), None, None
        block = (
            self._whole if edge_filter.hidden is None else self.sampler.whole(edge_filter.hidden)
        )
        return [block] * needs.layers, None, None

    def _union(self, read: list[Array]) -> Array:
        if sum(ids.size for ids in read) < self.graph.num_nodes // 16:
            return distinct(np.concatenate([ids.ravel() for ids in read]))
        wanted = np.zeros(self.graph.num_nodes, bool)
        for ids in read:
            wanted[ids] = True
        return np.flatnonzero(wanted)

    def _closed(self, nodes: Array, edge_filter: EdgeFilter) -> Blocks:
        """Return one block, repeated for every layer, for nodes that no edge enters from outside."""
        return [self.sampler.around(nodes, edge_filter)[0]] * self.needs.layers

    def _layered(
        self, nodes: Array, plan: BatchPlan, edge_filter: EdgeFilter
    ) -> tuple[Blocks, Array] | None:
        """Return a block for each layer, built hop by hop from `nodes`, and the input nodes.

        Without sampling, return None if some layer would compute nearly all nodes anyway.
        """
        blocks: Blocks = []
        fanouts, everyone, ptr = plan.fanouts, self.graph.num_nodes, self.graph.neighbors.ptr
        for hop in range(self.needs.layers):
            if not fanouts and len(nodes) > _NEARLY_ALL * everyone:
                return None
            # A block that is used only once must save more time than it takes to build.
            goes_on = (
                not (fanouts or plan.repeats) and self.needs.edges and hop + 1 < self.needs.layers
            )
            if goes_on and (ptr[nodes + 1] - ptr[nodes] + 1).sum() > everyone:
                return None
            fanout = limit_at(fanouts, hop) * self.needs.edges
            block, nodes = self.sampler.around(
                nodes, edge_filter, fanout, edge_filter.seed + hop + 1
            )
            blocks.insert(0, block)
        return blocks, nodes

    def _sampled_on_device(self, seeds: Array, plan: BatchPlan) -> tuple[Blocks, Tensor]:
        """Return what `_layered` does for a plan with fanouts."""
        assert self._device_sampler is not None
        blocks: Blocks = []
        nodes = send(torch.from_numpy(seeds.astype(np.int64)), self.device)
        for hop in range(self.needs.layers):
            fanout, seed = limit_at(plan.fanouts, hop), plan.seed + hop + 1
            block, nodes = self._device_sampler.around(nodes, fanout, seed)
            blocks.insert(0, block)
        return blocks, nodes

    def _tiles(self, nodes: Array) -> tuple[Blocks, Array]:
        """Return a `ChunkedBlock` for each layer, built outwards from `nodes`, and the input nodes."""
        position = np.full(self.graph.num_nodes, -1, np.int32)
        position[nodes] = np.arange(len(nodes))
        blocks: Blocks = []
        frontier = nodes
        for _ in range(self.needs.layers):
            blocks.insert(0, ChunkedBlock(len(nodes), partial(self._pieces, nodes, position)))
            reached = np.zeros(self.graph.num_nodes, bool)
            for run in self.sampler.runs(frontier, self.tile) if len(frontier) else ():
                reached[self.sampler.around(run, EdgeFilter(), ALL * self.needs.edges)[1]] = True
            frontier = np.flatnonzero(reached & (position < 0))
            position[frontier] = len(nodes) + np.arange(len(frontier))
            nodes = np.append(nodes, frontier)
        return blocks, nodes

    def _pieces(self, targets: Array, position: Array) -> Iterator[tuple[Array, Adjacency]]:
        for run in self.sampler.runs(targets, self.tile):
            block, sources = self.sampler.around(run, EdgeFilter(), ALL * self.needs.edges)
            yield position[sources], send(block, self.device)

    @cached_property
    def _after_first(self) -> Array:
        """Each node's id minus the id of the first node with its colour in its graph."""
        first = first_of_colour(self.graph, self.needs.colour_rounds)
        return np.arange(len(first)) - first

    @cached_property
    def _whole(self) -> Adjacency:
        return send(self.sampler.whole(), self.device)

    @cached_property
    def _device_sampler(self) -> DeviceSampler | None:
        """None if the edges would take over a quarter of the device's free memory."""
        graph = self.graph
        entry_bytes = 4 * (2 + (0 if graph.edge_x is None else graph.edge_x.shape[1]))
        if graph.num_entries * entry_bytes > free_bytes(self.device) / 4:
            return None
        degree = self.sampler.degree(np.arange(graph.num_nodes), None)
        return DeviceSampler(self._whole, send(torch.from_numpy(degree), self.device))


class BatchBuilders:
    """One `BatchBuilder` per graph of a fit, so that stages that see the same graph share its tensors."""

    def __init__(
        self, graphs: Iterable[Graph], needs: ModelNeeds, device: torch.device, tiled: bool
    ) -> None:
        self._make = partial(BatchBuilder, needs=needs, device=device, tiled=tiled)
        self._kept = {graph: self._make(graph) for graph in graphs}
        self.device = device
        self.fit_device = all(batcher.features.fit_device for batcher in self._kept.values())

    def __call__(self, plan: BatchPlan, pads: bool = False) -> Batch:
        return (self._kept.get(plan.view.inputs) or self._make(plan.view.inputs))(plan, pads)

    def samples_on_device(self, plan: BatchPlan) -> bool:
        builder = self._kept.get(plan.view.inputs)
        return builder is not None and builder.samples_on_device(plan)
