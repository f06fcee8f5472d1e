"""PyG's neighbour loaders over our sampling kernels, so that they need no compiled extension."""

import inspect
import warnings
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch_geometric import loader, sampler
from torch_geometric import typing as pyg_typing
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler.base import SubgraphType

from gnnpipe.errors import UserError
from gnnpipe.hints import Array
from gnnpipe.ops.derive import relabel
from gnnpipe.ops.jit import kernel
from gnnpipe.sampling.neighbor_sampler import ALL, EdgeFilter, choose_entries

# A graph without types is sampled as one with this single relation.
_NODE, _EDGE = "node", ("node", "to", "node")
_SAMPLES_BY_EDGE_TIME = "WITH_EDGE_TIME_NEIGHBOR_SAMPLE"
_NO_EDGE_IDS = np.empty(0, np.int32)


class NeighborLoader(loader.NeighborLoader):
    """PyG's `NeighborLoader`, with its arguments and batches."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **_with_sampler(loader.NeighborLoader, args, kwargs))


class LinkNeighborLoader(loader.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, with its arguments and batches."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **_with_sampler(loader.LinkNeighborLoader, args, kwargs))


def _with_sampler(stock: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return a loader's keyword arguments, with our sampler built from those that concern it."""
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    if given.get("neighbor_sampler") is not None:
        return kwargs
    if not isinstance(given["data"], Data | HeteroData):
        raise UserError("gnnpipe's loaders take Data or HeteroData. For a store, use PyG's own.")
    names = inspect.signature(sampler.NeighborSampler).parameters
    own = _Sampler(**{name: value for name, value in given.items() if name in names})
    return kwargs | {"neighbor_sampler": own}


@dataclass(frozen=True)
class _Relation:
    """One type's edges sorted by target, and within a target by `time` if they have one."""

    ptr: Array
    source: Array
    time: Array | None


@dataclass
class _Nodes:
    """A batch's nodes of one type so far. A disjoint batch has a subgraph for each seed."""

    total: int
    ids: Array = field(default_factory=lambda: np.empty(0, np.int64))
    subgraph: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def add(self, ids: Array, subgraph: Array, subgraphs: int) -> Array:
        """Add those that are new, and return each one's position in the batch."""
        known, keys = self.subgraph * self.total + self.ids, subgraph * self.total + ids
        position, added = relabel(known, keys, subgraphs * self.total)
        self.ids = np.append(self.ids, ids[added])
        self.subgraph = np.append(self.subgraph, subgraph[added])
        return position


class _Sampler(sampler.NeighborSampler):
    """Replaces the one call to pyg-lib. Seeds, negatives and attributes stay PyG's work."""

    def __init__(self, **options: Any) -> None:
        is_induced = options.get("subgraph_type") in ("induced", SubgraphType.induced)
        for name, is_set in {
            "replace=True": options.get("replace"),
            "weight_attr": options.get("weight_attr"),
            "subgraph_type='induced'": is_induced or not options.get("directed", True),
        }.items():
            if is_set:
                raise UserError(f"gnnpipe's loaders do not offer {name}. Use PyG's own for that.")
        # PyG would ask for pyg-lib, which is never called.
        with warnings.catch_warnings(), patch.object(pyg_typing, _SAMPLES_BY_EDGE_TIME, True):
            warnings.filterwarnings("ignore", ".*without a 'pyg-lib' installation")
            super().__init__(**options)
        if self.temporal_strategy not in ("uniform", "last"):
            raise UserError(f"temporal_strategy is uniform or last, not {self.temporal_strategy}.")
        self.node_times = self._by_type(self.node_time, _NODE)
        edge_times = self._by_type(self.edge_time, "__".join(_EDGE))
        ptrs = self.colptr_dict if self.is_hetero else {"__".join(_EDGE): self.colptr}
        rows = self.row_dict if self.is_hetero else {"__".join(_EDGE): self.row}
        self.relations = {}
        for kind in self.edge_types if self.is_hetero else [_EDGE]:
            name = "__".join(kind)
            source, time = rows[name].long(), edge_times.get(name)
            if len(source) >= ALL:
                raise UserError(f"gnnpipe's loaders take up to {ALL:,} edges of one type.")
            if kind[0] in self.node_times:
                time = self.node_times[kind[0]][source]
            # Copies, since starting a worker moves these tensors to shared memory.
            arrays = ptrs[name].int().numpy().copy(), source.numpy().copy()
            self.relations[kind] = _Relation(*arrays, None if time is None else time.numpy().copy())

    def _by_type(self, values: Any, plain_name: Any) -> dict[Any, Any]:
        if values is None:
            return {}
        return values if self.is_hetero else {plain_name: values}

    def _sample(self, seed: Any, seed_time: Any = None, **_: Any) -> Any:
        seeds = self._by_type(seed, _NODE)
        nodes = self._seed_nodes(seeds)
        subgraphs = sum(map(len, seeds.values())) if self.disjoint else 1
        cutoffs = self._cutoffs(seeds, self._by_type(seed_time, _NODE))
        fanouts = self._by_type(
            self.num_neighbors.get_values(self.edge_types if self.is_hetero else None), _EDGE
        )
        ends = {name: [0, len(found.ids)] for name, found in nodes.items()}
        edges: dict[Any, list[Array]] = {kind: [] for kind in self.relations}
        for hop in range(self.num_neighbors.num_hops):
            for kind, relation in self.relations.items():
                sources, targets = nodes[kind[0]], nodes[kind[2]]
                frontier = np.arange(*ends[kind[2]][-2:])
                before = None if cutoffs is None else cutoffs[targets.subgraph[frontier]]
                ptr, entry = self._draw(relation, targets.ids[frontier], before, fanouts[kind][hop])
                target = frontier.repeat(np.diff(ptr))
                source = sources.add(relation.source[entry], targets.subgraph[target], subgraphs)
                edges[kind].append(np.stack([source, target, entry]))
            for name, found in nodes.items():
                ends[name].append(len(found.ids))
        return self._output(nodes, ends, edges)

    def _seed_nodes(self, seeds: dict[str, Tensor]) -> dict[str, _Nodes]:
        nodes = {name: _Nodes(n) for name, n in self._by_type(self.num_nodes, _NODE).items()}
        first = 0
        for name, seed in seeds.items():
            found, ids = nodes[name], seed.long().numpy()
            if len(ids) and not 0 <= ids.min() <= ids.max() < found.total:
                raise IndexError(f"A seed node is out of range for {found.total} nodes.")
            found.ids, found.subgraph = ids, (first + np.arange(len(ids))) * self.disjoint
            first += len(ids)
        return nodes

    def _cutoffs(self, seeds: dict[str, Tensor], times: dict[str, Tensor]) -> Array | None:
        """Return the latest time that each subgraph may hold: its seed's."""
        if not self.is_temporal:
            return None
        if not (times or seeds.keys() <= self.node_times.keys()):
            raise UserError("These seed nodes have no time of their own. Give input_time.")
        parts = [times[n] if times else self.node_times[n][seed] for n, seed in seeds.items()]
        return torch.cat(parts).numpy()

    def _draw(
        self, relation: _Relation, targets: Array, cutoffs: Array | None, fanout: int
    ) -> tuple[Array, Array]:
        """Return the offsets of each target's sample, and the sampled entries."""
        fanout = ALL if fanout < 0 else fanout
        starts, stops = relation.ptr[targets], relation.ptr[targets + 1]
        if cutoffs is not None and relation.time is not None:
            stops = _first_after(relation.time, starts, stops, cutoffs)
            if self.temporal_strategy == "last":
                starts = np.maximum(starts, stops - fanout)
        # From torch's generator, which the user seeds and each worker has its own of.
        seed = int(torch.randint(1 << 62, ()))
        no_filter = EdgeFilter().arguments
        ptr, entry, _ = choose_entries(starts, stops, _NO_EDGE_IDS, *no_filter, fanout, seed)
        return ptr, entry

    def _output(
        self, nodes: dict[str, _Nodes], ends: dict[str, list[int]], edges: dict[Any, list[Array]]
    ) -> Any:
        none = np.empty((3, 0), np.int64)
        joined = {kind: torch.from_numpy(np.hstack([none, *hops])) for kind, hops in edges.items()}
        parts: dict[str, dict[Any, Any]] = {
            "node": {name: torch.from_numpy(found.ids) for name, found in nodes.items()},
            "num_sampled_nodes": {name: np.diff(ends[name]).tolist() for name in nodes},
            "num_sampled_edges": {k: [hop.shape[1] for hop in hops] for k, hops in edges.items()},
        }
        for index, name in enumerate(("row", "col", "edge")):
            parts[name] = {kind: rows[index] for kind, rows in joined.items()}
        if self.disjoint:
            parts["batch"] = {name: torch.from_numpy(n.subgraph) for name, n in nodes.items()}
        if self.is_hetero:
            return sampler.HeteroSamplerOutput(**parts)
        return sampler.SamplerOutput(**{name: part.popitem()[1] for name, part in parts.items()})


@kernel
def _first_after(time: Array, starts: Array, stops: Array, cutoffs: Array) -> Array:
    """Return where each sorted range of `time` first passes its cut-off."""
    found = np.empty_like(stops)
    for k in range(len(starts)):
        found[k] = starts[k] + np.searchsorted(time[starts[k] : stops[k]], cutoffs[k], side="right")
    return found
