"""From the plan of a step to the tensors that it computes on."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from gnnpipe.batch import Batch, Needs, Tiles
from gnnpipe.graph import Graph, Matrix, distinct, offsets
from gnnpipe.hints import Array
from gnnpipe.ops import Adjacency, Features
from gnnpipe.ops.random import draw_seed
from gnnpipe.sampling.blocks import ALL, Cutter, Thinning
from gnnpipe.sampling.common_neighbors import common_neighbors
from gnnpipe.tasks.view import Step

_NEARLY_ALL = 0.75
TILE_ENTRIES = 1 << 21

Blocks = list[Adjacency | Tiles]


class Batcher:
    """Makes batches from one augmented graph, and keeps what they have in common on the device.

    Nodes that cannot reach an example are left out wherever that changes nothing.
    With `tiled`, evaluation runs layer by layer over a bounded number of edges at a time.
    """

    def __init__(self, graph: Graph, needs: Needs, device: torch.device, tiled: bool) -> None:
        self.graph, self.needs, self.device = graph, needs, device
        self.cutter = Cutter(graph)
        self.tiled = tiled and needs.local and len(graph.neighbors.source) > TILE_ENTRIES

    def __call__(self, step: Step, rng: np.random.Generator) -> Batch:
        view, examples = step.view, step.examples
        hidden = None if step.hidden is None else self.graph.joins(self._ids(step, step.hidden))
        thinning = Thinning(hidden, step.drop, draw_seed(rng) if step.drop else 0)
        anchors = members = sizes = None
        nodes: Array | None
        if view.level == "graph":
            graphs = examples.anchors[:, 0]
            nodes = self.graph.nodes_of(graphs)
            blocks, sizes = self._closed(nodes, thinning), self.graph.sizes[graphs].tolist()
            real = np.flatnonzero(self.graph.is_real[nodes])
            members = Adjacency.from_arrays(offsets(view.graph.sizes[graphs]), real, sum(sizes))
        else:
            read = [self._ids(step, examples.anchors)]
            if self.needs.common_neighbors:
                if step.hidden is not None and view.graph.edges is not self.graph.edges:
                    hidden = view.graph.joins(step.hidden)
                ptr, shared = common_neighbors(view.graph, examples.anchors, hidden)
                read.append(self._ids(step, shared))
            blocks, nodes, head_rows = self._reaching(read, step, thinning, rng)
            if head_rows is not None:
                read = [self.cutter.positions(ids, head_rows) for ids in read]
            count = self.graph.num_nodes if head_rows is None else len(head_rows)
            if view.level != "node" or not np.array_equal(read[0][:, 0], np.arange(count)):
                anchors = torch.from_numpy(read[0].astype(np.int32))
            if self.needs.common_neighbors:
                members = Adjacency.from_arrays(ptr, read[1], count)
        x = (
            self._all_features
            if nodes is None and not step.columns
            else _tensor(step.features(nodes))
        )
        example_x = None if examples.x is None else torch.from_numpy(examples.x)
        target = torch.from_numpy(examples.labels)
        return Batch(x, blocks, target, anchors, members, sizes, example_x).to(self.device)

    def _ids(self, step: Step, nodes: Array) -> Array:
        return self.graph.ids_from(step.view.graph, nodes)

    def _reaching(
        self, read: list[Array], step: Step, thinning: Thinning, rng: np.random.Generator
    ) -> tuple[Blocks, Array | None, Array | None]:
        """Blocks that give the embeddings of `read`, their input nodes, and the head's rows.

        None stands for all nodes in order.
        """
        graph, needs = self.graph, self.needs
        seeds = read[0][:, 0] if step.view.level == "node" else self._union(read)
        if self.tiled and not step.training:
            return *self._tiles(seeds), seeds
        exact = needs.local and not (step.training and needs.batch_statistics)
        if (exact or step.fanouts) and (found := self._layered(seeds, step.fanouts, thinning, rng)):
            return *found, seeds
        if graph.num_graphs > 1:
            nodes = graph.nodes_of(distinct(graph.graph_of[seeds]))
            return self._closed(nodes, thinning), nodes, nodes
        if thinning.drop:
            return self._closed(np.arange(graph.num_nodes), thinning), None, None
        block = self._whole if thinning.hidden is None else self.cutter.whole(thinning.hidden)
        return [block] * needs.layers, None, None

    def _union(self, read: list[Array]) -> Array:
        if sum(ids.size for ids in read) < self.graph.num_nodes // 16:
            return distinct(np.concatenate([ids.ravel() for ids in read]))
        wanted = np.zeros(self.graph.num_nodes, bool)
        for ids in read:
            wanted[ids] = True
        return np.flatnonzero(wanted)

    def _closed(self, nodes: Array, thinning: Thinning) -> Blocks:
        """For nodes that no edge enters from outside, one block serves every layer."""
        return [self.cutter.around(nodes, thinning)[0]] * self.needs.layers

    def _layered(
        self,
        nodes: Array,
        fanouts: tuple[int, ...] | None,
        thinning: Thinning,
        rng: np.random.Generator,
    ) -> tuple[Blocks, Array] | None:
        """None if, with no sampling, some layer would have to compute nearly all nodes anyway."""
        blocks: Blocks = []
        for hop in range(self.needs.layers):
            if not fanouts and len(nodes) > _NEARLY_ALL * self.graph.num_nodes:
                return None
            fanout = (fanouts[min(hop, len(fanouts) - 1)] if fanouts else ALL) * self.needs.edges
            block, nodes = self.cutter.around(nodes, thinning, fanout, draw_seed(rng))
            blocks.insert(0, block)
        return blocks, nodes

    def _tiles(self, nodes: Array) -> tuple[Blocks, Array]:
        position = np.full(self.graph.num_nodes, -1, np.int32)
        position[nodes] = np.arange(len(nodes))
        blocks: Blocks = []
        frontier = nodes
        for _ in range(self.needs.layers):
            blocks.insert(0, Tiles(len(nodes), partial(self._pieces, nodes, position)))
            reached = np.zeros(self.graph.num_nodes, bool)
            for run in self.cutter.runs(frontier, TILE_ENTRIES) if len(frontier) else ():
                reached[self.cutter.around(run, Thinning(), ALL * self.needs.edges)[1]] = True
            frontier = np.flatnonzero(reached & (position < 0))
            position[frontier] = len(nodes) + np.arange(len(frontier))
            nodes = np.append(nodes, frontier)
        return blocks, nodes

    def _pieces(self, targets: Array, position: Array) -> Iterator[tuple[Tensor, Adjacency]]:
        for run in self.cutter.runs(targets, TILE_ENTRIES):
            block, sources = self.cutter.around(run, Thinning(), ALL * self.needs.edges)
            yield torch.from_numpy(position[sources]).to(self.device), block.to(self.device)

    @cached_property
    def _whole(self) -> Adjacency:
        return self.cutter.whole().to(self.device)

    @cached_property
    def _all_features(self) -> Features:
        return _tensor(self.graph.x).to(self.device)


class Batchers:
    """One `Batcher` per graph of a fit, so that stages that see the same graph share its tensors."""

    def __init__(
        self, graphs: Iterable[Graph], needs: Needs, device: torch.device, tiled: bool
    ) -> None:
        self._make = partial(Batcher, needs=needs, device=device, tiled=tiled)
        self._kept = {graph: self._make(graph) for graph in graphs}

    def __call__(self, step: Step, rng: np.random.Generator) -> Batch:
        return (self._kept.get(step.view.inputs) or self._make(step.view.inputs))(step, rng)


def _tensor(x: Matrix) -> Features:
    if isinstance(x, np.ndarray):
        return torch.from_numpy(x)
    return Adjacency.from_arrays(x.indptr, x.indices, x.shape[1], x.data)
