"""The edges and attributes of PyG's `Data` objects, as arrays over all of their graphs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import FaceToEdge

from gnnpipe.errors import UserError
from gnnpipe.graph import Level, offsets
from gnnpipe.hints import Array

EDGE_SOURCES = ("edge_index", "adj_t", "adj", "face")


@dataclass(frozen=True)
class PygGraphs:
    """One or more graphs.

    Attributes:
        edges_from: The attribute that the edges came from, if any.
        values: Each other attribute's value in each graph, or None where a graph lacks it.
    """

    node_ptr: Array
    edges: Array
    edge_counts: Array
    edges_from: str | None
    values: dict[str, list[Any]]

    @property
    def sizes(self) -> Array:
        return np.diff(self.node_ptr)

    def without(self, names: Collection[str]) -> "PygGraphs":
        return replace(self, values={k: v for k, v in self.values.items() if k not in names})

    def parts(self, name: str) -> list[Any] | None:
        """Return an attribute as an array for each graph, or None if it is not that in all."""
        given = self.values.get(name, [None])
        try:
            return (
                None if any(value is None for value in given) else list(map(attribute_array, given))
            )
        except (TypeError, ValueError):
            return None

    def joined(self, name: str) -> Any:
        """Return an attribute's rows of all graphs, or None if they cannot be joined."""
        if (parts := self.parts(name)) is None or len(parts) == 1:
            return parts[0] if parts else None
        try:
            return sp.vstack(parts) if sp.issparse(parts[0]) else np.concatenate(parts)
        except (TypeError, ValueError):
            return None

    def required(self, name: str) -> Any:
        if (joined := self.joined(name)) is None:
            raise UserError(f"Every graph needs '{name}' as an array of the same width.")
        return joined

    def levels(self, name: str) -> list[Level]:
        """Return what an attribute could describe, going by its shape in every graph."""
        parts = self.parts(name) or []
        counts: dict[Level, Array] = {"node": self.sizes, "edge": self.edge_counts}
        lengths = [part.shape[0] for part in parts]
        found = [level for level in counts if lengths == counts[level].tolist()]
        if not found and len(shapes := {part.shape for part in parts}) == 1:
            (shape,) = shapes
            return ["graph"] if len(shape) == 1 or shape[0] == 1 else []
        return found


def list_items(source: Any) -> list[Any]:
    """Return the `Data` or `HeteroData` objects of one of them, a PyG dataset or a list."""
    if isinstance(source, HeteroData):
        return source.to_data_list() if isinstance(source, Batch) else [source]
    is_many = hasattr(source, "__getitem__") and not hasattr(source, "stores")
    items = list(source) if is_many and not isinstance(source, np.ndarray) else [source]
    if items and all(isinstance(item, HeteroData) for item in items):
        return items
    if not items or not all(isinstance(item, Data) for item in items):
        found = next((type(i).__name__ for i in items if not isinstance(i, Data)), "nothing")
        raise UserError(
            "A dataset must give PyG Data or HeteroData objects, NetworkX graphs or a SciPy "
            f"sparse matrix; this gives {found}."
        )
    return items


def read_graphs(
    items: Sequence[Data], level: Level, sources: Sequence[str] = EDGE_SOURCES
) -> PygGraphs:
    """Take the edges from the first of `sources` that the graphs have."""
    stores = [item.to_dict() for item in items]
    names = sorted({name for store in stores for name in store} - {"num_nodes"})
    source = next((name for name in sources if name in names), None)
    values = {name: [store.get(name) for store in stores] for name in names if name != source}
    found = [_edges(source, store.get(source), index) for index, store in enumerate(stores)]
    entries = [stored for _, stored in found]
    if any(stored is not None and (stored != 1).any() for stored in entries):
        name = "weight" if entries[0] is None or entries[0].ndim == 1 else "edge_attr"
        values[f"edge_values_of_{source}" if name in values else name] = entries
    node_ptr = offsets([_num_nodes(item, level, source) for item in items])
    edges = [pairs + start for (pairs, _), start in zip(found, node_ptr, strict=False)]
    counts = np.array([len(pairs) for pairs in edges])
    return PygGraphs(node_ptr, np.concatenate(edges), counts, source, values)


def _edges(source: str | None, given: Any, index: int) -> tuple[Array, Array | None]:
    """Return one graph's [edges, 2], and their values if they are a matrix's entries."""
    if given is None:
        return np.empty((0, 2), np.int64), None
    if source in ("adj_t", "adj"):
        pairs, values = _entries(source, given)
        return pairs[:, ::-1] if source == "adj_t" else pairs, values
    ids, heights = attribute_array(given), (3, 4) if source == "face" else (2,)
    if not ids.size:
        return np.empty((0, 2), np.int64), None
    if ids.ndim != 2 or len(ids) not in heights:
        wanted = "[3, faces]" if source == "face" else "[2, edges]"
        fix = f" Transpose it: data.{source} = data.{source}.t()" * (ids.shape[-1] in heights)
        raise UserError(
            f"{source} must have the shape {wanted}, and in graph {index} it has "
            f"{list(ids.shape)}.{fix}"
        )
    if source == "face":
        mesh = Data(face=torch.tensor(ids).long(), num_nodes=int(ids.max()) + 1)
        ids = FaceToEdge()(mesh).edge_index.numpy()
    return ids.T, None


def _entries(name: str, matrix: Any) -> tuple[Array, Array]:
    """Return the positions and values of a matrix, row by row as PyG orders edge attributes."""
    if hasattr(matrix, "to_torch_sparse_coo_tensor"):
        matrix = matrix.to_torch_sparse_coo_tensor()
    if len(matrix.shape) < 2 or matrix.shape[0] != matrix.shape[1]:
        raise UserError(
            f"The adjacency matrix ({name}) must be square, and has the shape {list(matrix.shape)}. "
            "For two kinds of node, give a table of edges with dataset.bipartite=true."
        )
    if sp.issparse(matrix):
        matrix = sp.csr_array(matrix, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return np.stack(matrix.tocoo().coords, axis=1), matrix.data
    matrix = torch.as_tensor(matrix).detach().cpu()
    matrix = matrix.to_sparse(2) if matrix.layout == torch.strided else matrix.to_sparse_coo()
    return matrix.coalesce().indices().numpy().T, attribute_array(matrix.coalesce().values())


def _num_nodes(item: Data, level: Level, source: str | None) -> int:
    if "num_nodes" not in item and item.x is None:
        # PyG would go by the largest id in edge_index, and miss trailing isolated nodes.
        if level == "node" and item.y is not None:
            return len(item.y)
        if source in ("adj_t", "adj") and hasattr(getattr(item, source, None), "shape"):
            return int(item[source].shape[0])
    return int(item.num_nodes or 0)


def attribute_array(value: Any) -> Any:
    value = sorted(value) if isinstance(value, set | frozenset) else value
    if not isinstance(value, torch.Tensor):
        return sp.csr_array(value) if sp.issparse(value) else np.atleast_1d(value)
    value = value.detach().cpu()
    if value.layout == torch.strided:
        return np.atleast_1d((value.float() if value.dtype == torch.bfloat16 else value).numpy())
    entries = value.to_sparse_coo().coalesce()
    return sp.csr_array((entries.values().numpy(), entries.indices().numpy()), shape=value.shape)
