"""`dataset=ogb`: the Open Graph Benchmark's datasets, as its leaderboards use them."""

import zlib
from dataclasses import replace
from typing import Any
from zipfile import BadZipFile

import numpy as np
from torch_geometric.data import Data

from gnnpipe.console import say
from gnnpipe.data.arrays import with_labels, with_times
from gnnpipe.data.dataset import Benchmark, Dataset, make_graph
from gnnpipe.data.edge_rows import first_of_each_pair
from gnnpipe.data.ogb_files import OgbFiles, catalogue, import_ogb
from gnnpipe.data.processed import folder_checksum
from gnnpipe.data.pyg import from_pyg
from gnnpipe.data.store import Store
from gnnpipe.data.typed import EdgeSet, NodeSet, typed_dataset
from gnnpipe.errors import UserError, unknown
from gnnpipe.graph import Level, offsets
from gnnpipe.graph.types import Relation
from gnnpipe.hints import Array, Arrays
from gnnpipe.splits.split import Split

# ogb's names for metrics, where they are not gnnpipe's.
_METRICS = {"acc": "accuracy", "rocauc": "auroc"}
# A fact of ogb's catalogue, its value, and why such a dataset cannot be used.
_UNSUPPORTED = [
    (
        "task type",
        "KG completion",
        "asks for links of many relations at once, as dataset=triples does",
    ),
    ("task type", "subtoken prediction", "has sequences of words as labels"),
    ("download_name", "papers100M-bin", "has 1.6 billion edges, more than gnnpipe can number"),
]


def read_ogb(name: str, directed: bool, leaderboard: bool, store: Store, level: Level) -> Dataset:
    """Read an OGB dataset with its published split.

    Args:
        directed: Whether a set that has directions keeps them.
        leaderboard: Whether to take the set's own metric, evaluation negatives, weights and years,
            and to make one edge of an undirected pair's two directions.
    """
    files = OgbFiles(name, _supported_facts(name, level), store.folder / "OGB")
    if directed and leaderboard and files.is_undirected:
        raise UserError(f"The edges of {name} have no direction. Leave out dataset.directed.")
    if directed and files.is_typed:
        raise UserError(f"Each relation of {name} has its direction. Leave out dataset.directed.")
    files.download()

    def read() -> Dataset:
        if files.is_typed:
            return _read_typed(files, leaderboard)
        if level == "link":
            return _read_links(files, directed, leaderboard)
        return _read_labelled(files, level, directed, leaderboard)

    try:
        key = name, directed, leaderboard, folder_checksum(files.folder / "split")
        dataset = store.read_once(files.folder / "raw", key, read)
    except UserError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError, EOFError, zlib.error, BadZipFile) as error:
        raise UserError(
            f"Cannot read {name} ({type(error).__name__}: {error}). Move {files.folder} away, and "
            "it will be downloaded again."
        ) from error
    if unused := _unused_parts(files.facts, level):
        say(f"Not used of {name}: {', '.join(unused)}")
    return dataset


def _supported_facts(name: str, level: Level) -> dict[str, str]:
    if level == "edge" or not name.startswith(f"ogb{level[0]}-"):
        raise UserError(
            f"'{name}' does not fit task={level}: ogbn-* serve nodes, ogbl-* links and ogbg-* graphs."
        )
    known = catalogue(level)
    reasons = {
        other: reason
        for other, facts in known.items()
        for fact, value, reason in reversed(_UNSUPPORTED)
        if facts.get(fact) == value
    }
    supported = sorted(known.keys() - reasons.keys())
    if name in reasons:
        raise UserError(f"{name} {reasons[name]}. Choose one of {', '.join(supported)}.")
    if name not in known:
        raise unknown("dataset.name", name, supported)
    return known[name]


def _unused_parts(facts: dict[str, str], level: Level) -> list[str]:
    unused = [part for part in facts["additional node files"].split(",") if part != "None"]
    # Links are taken from the split's files, which have no features.
    return unused + ["edge features"] * (level == "link" and facts["has_edge_attr"] == "True")


def _metric(files: OgbFiles) -> str:
    return _METRICS.get(files.facts["eval metric"], files.facts["eval metric"])


def _read_labelled(files: OgbFiles, level: Level, directed: bool, leaderboard: bool) -> Dataset:
    labels = files.labels(level)
    items = [
        Data(g["node_feat"], g["edge_index"], g["edge_feat"], y, num_nodes=g["num_nodes"])
        for g, y in zip(
            files.graphs(), labels[:, None] if level == "graph" else [labels], strict=True
        )
    ]
    dataset = from_pyg(items, level)
    graph = dataset.graph
    if graph.directed and not directed:
        graph = replace(graph, directed=False)
        graph = graph.keep_edges(first_of_each_pair(graph)) if leaderboard else graph
    if files.facts.get("data type") == "mol":
        # Atoms and bonds come as category numbers.
        features = import_ogb("ogb.utils.features")
        x = _one_hot(graph.x, features.get_atom_feature_dims())
        graph = replace(graph, x=x, edge_x=_one_hot(graph.edge_x, features.get_bond_feature_dims()))
    return replace(
        dataset,
        graph=graph,
        public=[Split(*(np.sort(np.asarray(ids)) for ids in files.split()))],
        benchmark=Benchmark(_metric(files)) if leaderboard else None,
    )


def _read_typed(files: OgbFiles, leaderboard: bool) -> Dataset:
    """Read a typed graph in which the nodes of one type have labels."""
    graph, labels, parts = files.typed_graph()
    ((target, y),) = labels.items()
    x, counts = graph["node_feat_dict"] or {}, graph["num_nodes_dict"]
    nodes = [NodeSet(name, int(counts[name]), x.get(name)) for name in sorted(counts)]
    index = graph["edge_index_dict"]
    edges = [EdgeSet(Relation(*key), index[key].T) for key in sorted(index)]
    return replace(
        with_labels(typed_dataset(nodes, edges, target), y, "node"),
        public=[Split(*(np.sort(np.asarray(part[target])) for part in parts))],
        benchmark=Benchmark(_metric(files)) if leaderboard else None,
    )


def _read_links(files: OgbFiles, directed: bool, leaderboard: bool) -> Dataset:
    (nodes,) = files.graphs()
    node_ptr = [0, nodes["num_nodes"]]
    train, val, test = (_link_arrays(part) for part in files.split())
    if leaderboard and not directed and not files.is_undirected:
        once = first_of_each_pair(make_graph(node_ptr, train["edge"], directed=False))
        train = {key: train[key][once] for key in train.keys() & {"edge", "weight", "year"}}

    def joined(key: str) -> Array | None:
        return np.concatenate([part[key] for part in (train, val, test)]) if key in train else None

    weight = joined("weight") if leaderboard else None
    graph = make_graph(
        node_ptr, joined("edge"), directed=directed, x=nodes["node_feat"], weight=weight
    )
    starts = offsets([len(train["edge"]), len(val["edge"])])[1:]
    dataset = Dataset(graph, public=[Split(*np.split(np.arange(graph.num_edges), starts))])
    if not leaderboard:
        return dataset

    def negatives(part: Arrays) -> Array:
        return make_graph(node_ptr, part["edge_neg"], directed=directed).edges

    return replace(
        with_times(dataset, "link", edge=joined("year")),
        negatives={"val": negatives(val), "test": negatives(test)},
        benchmark=Benchmark(_metric(files), ranks_each_link="target_node_neg" in test),
    )


def _link_arrays(part: dict[str, Any]) -> Arrays:
    """Return a part's arrays, with its links as `edge` and its negatives as `edge_neg`."""
    arrays = {key: np.asarray(values) for key, values in part.items()}
    if "source_node" in arrays:
        arrays["edge"] = np.column_stack([arrays["source_node"], arrays["target_node"]])
    if (targets := arrays.get("target_node_neg")) is not None:
        ends = arrays["source_node"].repeat(targets.shape[1]), targets.ravel()
        arrays["edge_neg"] = np.stack(ends, axis=1, dtype=np.int32)
    return arrays


def _one_hot(codes: Any, sizes: list[int]) -> Array:
    return np.hstack(
        [column[:, None] == np.arange(size) for column, size in zip(codes.T, sizes, strict=True)],
        dtype="f",
    )
