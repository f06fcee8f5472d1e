"""Lets augmentations that hold a row for each training node serve data in which nodes have joined."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy.sparse as sp

from gnnpipe.augment.base import Augment
from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, id_texts
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.hints import Array, Arrays

if TYPE_CHECKING:
    from gnnpipe.augment.chain import Chain

# Nodes without ids are recognised by this many of their edges.
_SAMPLED_EDGES = 1000
_HOPS = 3


class NodeTable(Augment):
    """Base class of steps with a row for each training node, which they read by `training_rows`."""

    tied_to_nodes = True


def record_nodes(chain: "Chain", dataset: Dataset, training: Graph) -> None:
    """Add to a fitted chain's state what `follow_nodes` needs to find the dataset's nodes again."""
    if not any(isinstance(step, NodeTable) for step in chain.once.values()):
        return
    record = chain.state["_nodes"] = {"node_ptr": dataset.graph.node_ptr}
    if dataset.names.nodes is None:
        record["edges"] = training.edges[:: training.num_edges // _SAMPLED_EDGES + 1].copy()
    else:
        record["ids"] = np.frombuffer("\0".join(_ids(dataset)).encode(), np.uint8).copy()


def follow_nodes(chain: "Chain", dataset: Dataset) -> None:
    """Tell the chain's node tables which training node, if any, each node of `dataset` is."""
    record = chain.state.get("_nodes")
    tied = [name for name, step in chain.once.items() if step.tied_to_nodes]
    for name in tied:
        if not isinstance(chain.once[name], NodeTable):
            raise UserError(
                f"This model only fits the nodes that it was trained on, because it uses "
                f"augment={name}. For other nodes, train without that step."
            )
        if record is None:
            raise UserError(
                f"This model only fits the nodes that it was trained on, because it uses "
                f"augment={name} and an earlier release did not record their ids. Train it again."
            )
    if tied and record:
        found = {"rows": _match(dataset, record, tied[0]), "node_ptr": record["node_ptr"]}
        chain.state |= {name: chain.state[name] | found for name in tied}


def _match(dataset: Dataset, record: Arrays, step: str) -> Array:
    """Return each node's number in training, or -1 if it is new."""
    if "ids" in record:
        rows = pd.Index(record["ids"].tobytes().decode().split("\0")).get_indexer(_ids(dataset))
        fix = "Add the new nodes and their edges to the earlier ones, under the same ids"
    else:
        rows = np.arange(dataset.graph.num_nodes)
        rows[record["node_ptr"][-1] if _continues(dataset, record) else 0 :] = -1
        fix = "Keep the earlier nodes' numbers and edges, and number the new nodes after them"
    if (rows < 0).all():
        raise UserError(
            f"This model knows nodes by their place in the training graph (augment={step}), and "
            f"this data has none of that graph's nodes. {fix}. For a separate graph, train with "
            "'augment=[degree,clustering]'."
        )
    if new := int((rows < 0).sum()):
        say(
            f"{new:,} node(s) have joined since training, and are known by their neighbours. The "
            "model knows nothing of one that has no path to an earlier node, except its features."
        )
    return rows


def training_rows(graph: Graph, state: Arrays) -> sp.csr_array:
    """Return [nodes, training nodes]: each node as a weighted mean of the training graph's nodes.

    A training node is itself. A new one is the mean of its neighbours that are nearer to the
    training nodes, or zero if it is far from all. It is always zero in a timed graph, whose later
    edges must not show.
    """
    if "rows" not in state:
        return sp.csr_array(sp.eye_array(graph.num_nodes, dtype=np.float32))
    count, added = int(state["node_ptr"][-1]), graph.num_nodes - len(state["rows"])
    if added and max(len(state["node_ptr"]), len(graph.node_ptr)) > 2:
        raise UserError(
            "This model cannot take new nodes, because its chain adds nodes to several graphs "
            "before node_id or spectral. Train with those two first in augment=[...]."
        )
    # Nodes that an earlier step added, such as a virtual node, come last.
    rows = np.append(state["rows"], count + np.arange(added))
    is_placed = rows >= 0
    entries = np.ones(is_placed.sum(), np.float32), (np.flatnonzero(is_placed), rows[is_placed])
    mixture = sp.csr_array(entries, (graph.num_nodes, count + added))
    if graph.without_times is not graph:
        return mixture
    adjacency = incoming(graph.undirected)
    for _ in range(_HOPS):
        weight = adjacency @ is_placed * ~is_placed
        mean = sp.diags_array(1 / np.where(weight > 0, weight, np.inf)) @ adjacency
        mixture, is_placed = mixture + mean @ mixture, is_placed | (weight > 0)
    return mixture.astype(np.float32).sorted_indices()


def _ids(dataset: Dataset) -> list[str]:
    """Return a text for each node. An id is unique only within its graph and side."""
    graph, names = dataset.graph, dataset.names
    own = np.arange(graph.num_nodes) if names.nodes is None else names.nodes
    owner: Array = graph.graph_of if names.graphs is None else names.graphs[graph.graph_of]
    side = np.zeros(graph.num_nodes, int) if graph.node_type is None else graph.node_type
    parts = (id_texts(part).tolist() for part in (owner, side, own))
    return list(map("\t".join, zip(*parts, strict=True)))


def _continues(dataset: Dataset, record: Arrays) -> bool:
    """Return whether the dataset's first nodes are the recorded ones: most edges are still there."""
    graph, edges = dataset.graph, record["edges"]
    if graph.num_nodes < record["node_ptr"][-1]:
        return False
    is_kept = np.isin(graph.pair_keys(edges), graph.pair_keys(graph.edges))
    return bool(2 * is_kept.sum() > len(edges))
