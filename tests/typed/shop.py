"""A small typed graph, as PyG's HeteroData and as two tables."""

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import HeteroData

BUYS, VIEWS = ("user", "buys", "item"), ("user", "views", "item")
FOLLOWS, TAGGED = ("user", "follows", "user"), ("item", "has", "tag")
COUNTS = {"user": 80, "item": 50, "tag": 6}


def shop(seed=0, scale=1.0, timed=False):
    """A user's label says whether the items that they buy have a first feature above zero."""
    rng, data = np.random.default_rng(seed), HeteroData()
    users, items, tags = (max(2, int(count * scale)) for count in COUNTS.values())

    def pairs(sources, targets, count):
        found = np.divmod(rng.permutation(sources * targets)[:count], targets)
        return torch.tensor(np.stack(found))

    data["user"].x = torch.tensor(rng.normal(size=(users, 3)), dtype=torch.float32)
    data["item"].x = torch.tensor(rng.normal(size=(items, 4)), dtype=torch.float32)
    data["tag"].num_nodes = tags
    data[BUYS].edge_index = pairs(users, items, 3 * users)
    data[VIEWS].edge_index = pairs(users, items, 3 * users)
    data[FOLLOWS].edge_index = pairs(users, users, users)
    data[TAGGED].edge_index = pairs(items, tags, items)
    buyer, bought = data[BUYS].edge_index
    data["user"].y = (torch.zeros(users).index_add(0, buyer, data["item"].x[bought, 0]) > 0).long()
    data[BUYS].edge_label = (data["item"].x[bought, 1] > 0).long()
    if timed:
        data["user"].time = torch.tensor(rng.integers(50, size=users))
        for relation in (BUYS, VIEWS):
            late = torch.tensor(rng.integers(20, size=3 * users) * rng.integers(2, size=3 * users))
            data[relation].time = data["user"].time[data[relation].edge_index[0]] + late
    return data


def shops(count=24):
    graphs = [shop(seed, scale=0.1) for seed in range(count)]
    for number, graph in enumerate(graphs):
        graph.y = torch.tensor([number % 2])
    return graphs


def tables():
    """Users have an `age`, items a `price` and a `colour`, and tags nothing."""
    data = shop()
    own = {
        "user": {"age": data["user"].x[:, 0].numpy(), "label": data["user"].y.numpy()},
        "item": {"price": data["item"].x[:, 0].numpy(), "colour": ["red", "blue"] * 25},
        "tag": {},
    }
    nodes = [
        pd.DataFrame({"id": [f"{kind}{k}" for k in range(count)], "kind": kind, **own[kind]})
        for kind, count in COUNTS.items()
    ]
    edges = [
        pd.DataFrame(
            {
                "src": [f"{source}{k}" for k in store.edge_index[0].tolist()],
                "dst": [f"{target}{k}" for k in store.edge_index[1].tolist()],
                "how": name,
                "liked": store.edge_label.numpy() if "edge_label" in store else np.nan,
            }
        )
        for (source, name, target), store in data.edge_items()
    ]
    return pd.concat(nodes, ignore_index=True), pd.concat(edges, ignore_index=True)
