"""A PyG transform as a step of the chain."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from gnnpipe.augment.base import Augment
from gnnpipe.data.pyg import from_pyg
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, rows
from gnnpipe.hints import Arrays

_INPUTS = ("x", "edge_index", "edge_weight", "edge_attr", "pos")
_MAX_DENSE = 1 << 30


def as_augment(step: Any) -> Any:
    return Transform(step) if isinstance(step, BaseTransform) else step


@dataclass
class Transform(Augment):
    """It sees one graph at a time, and no labels. Node attributes that it adds become features.

    So does `pos`, if the transform replaces it.
    """

    transform: BaseTransform

    def apply(self, graph: Graph, state: Arrays) -> Graph:
        spans = [span for span in pairwise(graph.node_ptr.tolist()) if span[0] < span[1]]
        # Some draw random numbers, as for signs of eigenvectors.
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            items = [self._one(graph, *span) for span in spans]
        # Directedness must not depend on what one stage's edges happen to look like.
        changed = from_pyg(items, "node", directed=graph.directed or None).graph
        return replace(
            changed,
            node_ptr=graph.node_ptr,
            node_type=graph.node_type,
            guessed_direction=graph.guessed_direction or not graph.directed,
        )

    def _one(self, graph: Graph, start: int, stop: int) -> Data:
        name, (ptr, source, edge) = type(self.transform).__name__, graph.neighbors
        x, entries = graph.x[start:stop], slice(ptr[start], ptr[stop])
        if np.prod(x.shape) > _MAX_DENSE and sp.issparse(x):
            raise UserError(
                f"{name} needs dense features, and these would not fit. Put it before node_id."
            )
        target = np.arange(stop - start).repeat(np.diff(ptr[start : stop + 1]))
        arrays = (
            (x if isinstance(x, np.ndarray) else x.toarray()) if x.shape[1] else None,
            np.stack([source[entries] - start, target]),
            rows(graph.weight, edge[entries]),
            rows(graph.edge_x, edge[entries]),
            None if graph.pos is None else graph.pos[start:stop],
        )
        tensors = {
            key: torch.tensor(a) for key, a in zip(_INPUTS, arrays, strict=True) if a is not None
        }
        try:
            data = self.transform(Data(**tensors, num_nodes=stop - start))
        except (
            AssertionError,
            AttributeError,
            TypeError,
            ValueError,
            RuntimeError,
            IndexError,
        ) as error:
            raise UserError(
                f"The transform {name} fails on graph {graph.graph_of[start]}, which has "
                f"{stop - start:,} nodes and {len(target):,} entries in edge_index: {error!r}. It was "
                f"given {', '.join(tensors)}{'' if 'pos' in tensors else ', and no pos'}. Give the data "
                "what it needs, change its settings, or leave out graphs that are too small for it."
            ) from error
        if not isinstance(data, Data) or data.num_nodes != stop - start:
            raise UserError(
                f"A transform must keep the nodes, and {name} does not. See virtual_node."
            )
        same = [*_INPUTS[:-1], *(["pos"] if data.pos is tensors.get("pos") else [])]
        added = [key for key in sorted(data.keys()) if key not in same and data.is_node_attr(key)]
        columns = [
            data[key].reshape(stop - start, -1).float() for key in ("x", *added) if key in data
        ]
        kept = {key: data[key] for key in _INPUTS[1:] if key in data}
        return Data(torch.cat(columns, dim=1) if columns else None, **kept, num_nodes=stop - start)
