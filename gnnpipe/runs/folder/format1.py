"""Migrate what releases 0.1 and 0.2 stored (format 1) to today's format, in memory.

The tables describe the past, so they hold literals and must not follow the code or the defaults.
Each function leaves what is already in today's format as it is. That matters because a resumed
folder holds files of both formats.
"""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from gnnpipe.config import Config
from gnnpipe.hints import Arrays
from gnnpipe.runs.folder.option_names import Paths, parts, with_option_names

_TABLE_KEYS = ("sheet", "text", "text_model", "sample_weight")
_TIME_KEYS = "node_time", "edge_time", "label_delay"
# Keys added since 0.1, each with the value that makes a run without it behave as it did.
# A section is "" for the top level, a name such as "split", or one option, such as "dataset=table".
ADDED_KEYS: dict[str, dict[str, Any]] = {
    "": {
        "deterministic": False,
        "gpu_kernels": False,
        "cuda_graphs": False,
        "map_gb": 1,
        "trees": False,
    },
    "trainer": {"precision": "fp32"},
    "objective": {"loss": "mse"},
    "split": {"history": "rolling", "latest": None},
    "encoder=gcn": {"light": False},
    "task=node": {"target": None},
    "task=edge": {"target": None},
    "task=link": {"match_unlinked": False, "target": None},
    "dataset=table": dict.fromkeys([*_TIME_KEYS, *_TABLE_KEYS, "node_type", "edge_type"])
    | {"matrix": False, "ids": "exact"},
    "dataset=molecules": dict.fromkeys([*_TABLE_KEYS, "features"]),
    "dataset=file": dict.fromkeys([*_TIME_KEYS, "missing"]),
    "dataset=bitcoin_otc": {"label_delay": None},
    "dataset=ogb": {"leaderboard": False},
    "dataset=custom": dict.fromkeys(
        [*_TIME_KEYS, "directed", "label", "time", "weight", "features", "ignore", "missing"]
    ),
    "augment=known_labels": {"ends": False},
    "augment=spectral": {"regularize": 0},
}

MODULE_PATHS: Paths = {
    "augment": {
        "gnnpipe.augment.advice.Advisor": ["auto"],
        "gnnpipe.augment.features.Centrality": ["centrality"],
        "gnnpipe.augment.features.Clustering": ["clustering"],
        "gnnpipe.augment.features.Cycles": ["cycles"],
        "gnnpipe.augment.features.Degree": ["degree"],
        "gnnpipe.augment.features.Graphlets": ["graphlets"],
        "gnnpipe.augment.features.PageRank": ["pagerank"],
        "gnnpipe.augment.features.RandomWalk": ["random_walk"],
        "gnnpipe.augment.features.Spectral": ["spectral"],
        "gnnpipe.augment.identity.Constant": ["constant"],
        "gnnpipe.augment.identity.NodeId": ["node_id"],
        "gnnpipe.augment.known_labels.KnownLabels": ["known_labels"],
        "gnnpipe.augment.normalize.Normalize": ["normalize"],
        "gnnpipe.augment.samplers.NeighborSampling": ["neighbor_sampling"],
        "gnnpipe.augment.samplers.SubgraphSampling": ["subgraph_sampling"],
        "gnnpipe.augment.structure.DropEdge": ["drop_edge"],
        "gnnpipe.augment.structure.TwoHop": ["two_hop"],
        "gnnpipe.augment.structure.VirtualNode": ["virtual_node"],
        "gnnpipe.augment.summary.Summary": ["summary"],
    },
    "dataset": {
        "gnnpipe.data.benchmarks.airports": ["airports_brazil", "airports_europe", "airports_usa"],
        "gnnpipe.data.benchmarks.bitcoin_otc": ["bitcoin_otc"],
        "gnnpipe.data.benchmarks.email_eu_core": ["email_eu_core"],
        "gnnpipe.data.benchmarks.molecule_net": [
            "bace",
            "bbbp",
            "esol",
            "freesolv",
            "hiv",
            "lipo",
            "tox21",
        ],
        "gnnpipe.data.benchmarks.planetoid": ["citeseer", "cora", "pubmed"],
        "gnnpipe.data.benchmarks.tu": [
            "collab",
            "dd",
            "enzymes",
            "exp",
            "imdb_binary",
            "imdb_multi",
            "mutag",
            "nci1",
            "proteins",
            "reddit_binary",
        ],
        "gnnpipe.data.files.read_file": ["file"],
        "gnnpipe.data.ogb.read_ogb": ["ogb"],
        "gnnpipe.data.synthetic.csl": ["csl"],
        "gnnpipe.data.synthetic.synthetic": ["synthetic"],
        "gnnpipe.data.synthetic.synthetic_graphs": ["synthetic_graphs"],
        "gnnpipe.data.tables.smiles.Molecules": ["molecules"],
        "gnnpipe.data.tables.source.Tables": ["table"],
    },
    "encoder": {
        "gnnpipe.nn.layers.Dense": ["mlp"],
        "gnnpipe.nn.layers.GAT": ["gat"],
        "gnnpipe.nn.layers.GATv2": ["gatv2"],
        "gnnpipe.nn.layers.GCN": ["gcn"],
        "gnnpipe.nn.layers.SAGE": ["sage"],
        "gnnpipe.nn.layers.gin": ["gin"],
    },
    "head": {
        "gnnpipe.nn.heads.diffpool.DiffPool": ["diffpool"],
        "gnnpipe.nn.heads.node.IdentityHead": ["identity"],
        "gnnpipe.nn.heads.node.LinearHead": ["linear"],
        "gnnpipe.nn.heads.node.MLPHead": ["mlp"],
        "gnnpipe.nn.heads.pair.Bilinear": ["bilinear"],
        "gnnpipe.nn.heads.pair.CommonNeighbors": ["common_neighbors"],
        "gnnpipe.nn.heads.pair.Concat": ["concat"],
        "gnnpipe.nn.heads.pair.Dot": ["dot"],
        "gnnpipe.nn.heads.pair.Hadamard": ["hadamard"],
        "gnnpipe.nn.heads.pool.Hierarchical": ["hierarchical"],
        "gnnpipe.nn.heads.pool.Pool": ["attention", "max", "mean", "sum"],
    },
    "scheduler": {"gnnpipe.training.schedules.warm_cosine": ["warm_cosine"]},
    "split": {
        "gnnpipe.splits.settings.Inductive": ["inductive"],
        "gnnpipe.splits.settings.Transductive": ["transductive"],
        "gnnpipe.splits.settings.WholeGraphs": ["graph"],
    },
    "task": {
        "gnnpipe.tasks.edge.EdgeTask": ["edge"],
        "gnnpipe.tasks.graph.GraphTask": ["graph"],
        "gnnpipe.tasks.link.LinkTask": ["link"],
        "gnnpipe.tasks.node.NodeTask": ["node"],
    },
}


def migrate_config(stored: Config) -> Config:
    """Return the content of config.yaml with option names, and with the keys that it predates."""
    config = with_option_names(stored, MODULE_PATHS)
    for _, section, key, value in added_keys(config):
        section.setdefault(key, deepcopy(value))
    return config


def migrate_chain(stored: Config) -> Config:
    """Return the augmentations of a schema.json with option names, and the keys that they predate."""
    return migrate_config({"augment": stored})["augment"]


def migrate_data(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of data.json under today's keys. `format` stays as stored."""
    if "settled" not in stored:
        return stored
    # A direction among them would count as stated by the user, though it may have been guessed.
    options = {key: value for key, value in stored["settled"].items() if key != "directed"}
    return {key: value for key, value in stored.items() if key != "settled"} | {
        "read_options": options
    }


def is_timed(described: dict[str, Any]) -> bool:
    """Return whether the fold of a schema.json follows time. Format 1 knew only the method."""
    return described.get("timed", described["by"] == "time")


def migrate_state(state: dict[str, Arrays], data: dict[str, Any]) -> dict[str, Arrays]:
    """Return a chain's fitted state with the spacing of snapshots, which a timed run needs."""
    if data["format"] > 1:
        return state
    return {"_snapshots": {"spacing": np.array([max(1, data["counts"]["edges"] // 10)])}} | state


def added_keys(config: Config) -> Iterator[tuple[str, Config, str, Any]]:
    """Yield (dotted name, section, key, old value) for each of `ADDED_KEYS` that fits this config."""
    sections = [("", "", config)]
    sections += [
        (name, f"{name}.", part) for name, part in config.items() if isinstance(part, dict)
    ]
    for group, chosen, part in parts(config):
        prefix = f"augment.{chosen}." if group == "augment" else f"{group}."
        sections.append((f"{group}={chosen}", prefix, part))
    for name, prefix, section in sections:
        for key, value in ADDED_KEYS.get(name, {}).items():
            yield prefix + key, section, key, value
