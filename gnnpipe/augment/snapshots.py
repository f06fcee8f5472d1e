"""Augmentations of a whole graph under a split by time.

They cannot be computed anew for every cut-off, so an example gets them from the last snapshot of
the graph before its own. Later nodes and edges join the result as they are, with zeros in the
columns that the augmentation adds.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from gnnpipe.augment.base import Augment
from gnnpipe.graph import Graph, distinct, join_columns, offsets
from gnnpipe.hints import Array, Arrays
from gnnpipe.lazy import Loaded, as_dense, loaded

SNAPSHOTS_IN_TRAINING = 8


def snapshot_times(graph: Graph, cutoffs: Array, spacing: int) -> Array:
    """Return the time of the last edge in each cut-off's snapshot, or minus infinity if it has none.

    Snapshots are `spacing` edges apart, and later an eighth to a sixteenth of the edges so far. So
    which one an example gets depends on nothing after it.
    """
    times = np.append(-np.inf, np.sort(graph.complete_at))
    count = times[1:].searchsorted(cutoffs) // spacing
    step = 2 ** np.maximum(0, np.frexp(count)[1] - SNAPSHOTS_IN_TRAINING.bit_length())
    return times[count // step * step * spacing]


def apply_to_snapshot(augment: Augment, state: Arrays, graph: Graph, time: float) -> Graph:
    """Augment the edges up to `time` and their nodes, and put the rest of `graph` around them."""
    is_past = graph.complete_at <= time
    nodes = distinct(graph.edges[is_past])
    past = graph.keep_edges(is_past).subgraph(nodes)[0]
    if len(nodes):
        augmented = augment.apply(past.without_times, state)
    else:
        # Only for the widths of the result.
        augmented = augment.apply(graph.without_times, state).subgraph(nodes)[0]

    node_ptr = offsets(graph.sizes + augmented.sizes - past.sizes)
    grown = replace(graph, node_ptr=node_ptr)
    old_ids = grown.ids_from(graph, np.arange(graph.num_nodes))
    is_added = np.ones(grown.num_nodes, bool)
    is_added[old_ids] = False
    new_ids = np.sort(np.append(old_ids[nodes], np.flatnonzero(is_added)))

    def per_node(old: Loaded, new: Loaded) -> Loaded:
        row = np.empty(grown.num_nodes, np.int64)
        row[old_ids], row[new_ids] = np.arange(len(old_ids)), len(old_ids) + np.arange(len(new_ids))
        both = [old, new]
        return (
            sp.vstack(list(map(sp.csr_array, both)), "csr")
            if sp.issparse(new)
            else np.concatenate(both)
        )[row]

    later = replace(graph, edge_time=graph.complete_at).keep_edges(~is_past)
    later = later.both_ways() if augmented.directed else later
    edge_time = np.full(augmented.num_edges, time)
    if np.array_equal(augmented.edges[: past.num_edges], augmented.ids_from(past, past.edges)):
        edge_time[: past.num_edges] = past.complete_at
    x = loaded(augmented.x)
    old_x = _with_width(loaded(graph.x), x.shape[1])
    node_type = node_time = edge_x = weight = pos = edge_type = None
    if augmented.edge_type is not None and later.edge_type is not None:
        edge_type = np.append(augmented.edge_type, later.edge_type)
    if augmented.node_type is not None:
        old_type = (
            np.zeros(graph.num_nodes, np.int8) if graph.node_type is None else graph.node_type
        )
        node_type = per_node(old_type, augmented.node_type)
    if graph.node_time is not None:
        node_time = np.full(grown.num_nodes, time)
        node_time[old_ids] = graph.node_time
    if augmented.edge_x is not None:
        own = np.empty((later.num_edges, 0), np.float32) if later.edge_x is None else later.edge_x
        edge_x = np.concatenate([augmented.edge_x, _with_width(own, augmented.edge_x.shape[1])])
    if graph.pos is not None and augmented.pos is not None:
        pos = per_node(_with_width(graph.pos, augmented.pos.shape[1]), augmented.pos)
    if augmented.weight is not None:
        weight = np.append(augmented.weight, later.weights)
    return replace(
        grown,
        edges=np.concatenate([new_ids[augmented.edges], old_ids[later.edges]], dtype=np.int32),
        directed=augmented.directed,
        x=per_node(old_x if sp.issparse(x) else as_dense(old_x), x),
        weight=weight,
        edge_x=edge_x,
        node_type=node_type,
        edge_type=edge_type,
        node_time=node_time,
        pos=pos,
        edge_time=np.append(edge_time, later.complete_at),
    )


def _with_width(x: Loaded, width: int) -> Loaded:
    """Append zeros. If the augmentation made the features narrower, none of the old ones fits."""
    kept = x if x.shape[1] <= width else x[:, :0]
    return loaded(join_columns(kept, np.zeros((x.shape[0], width - kept.shape[1]), np.float32)))
