"""The three results of PyG's `RandomLinkSplit`, as one graph with their split and negatives."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from gnnpipe.errors import UserError
from gnnpipe.graph import Level
from gnnpipe.hints import Array
from gnnpipe.splits.split import Stage

_PER_EDGE = {"edge_weight": 1.0, "weight": 1.0, "edge_attr": 0.0}


def is_link_split(items: Sequence[Data]) -> bool:
    """Return whether these are one graph three times, each with other pairs to score."""
    if len(items) != 3 or len({item.num_nodes for item in items}) > 1:
        return False
    scored = all(map(_label_key, items))
    return scored and bool(torch.isin(*(_keys(item.edge_index) for item in items[1:])).all())


def join_link_split(
    items: Sequence[Data], level: Level
) -> tuple[Data, dict[Stage, Array], list[str]]:
    """Return one `Data` with a mask for each part, the held-out negatives, and the attributes lost."""
    if level != "link":
        raise UserError(
            f"These are the three results of RandomLinkSplit, which fit task=link. For task={level}, "
            "give the graph itself, with train_mask and test_mask if it has a split."
        )
    train, val, test = items
    # The last graph has all training and validation edges, both ways if they were split as pairs.
    earlier = test.edge_index
    val_links, test_links = _pairs(val, positive=True), _pairs(test, positive=True)
    if torch.isin(_keys(earlier), _keys(earlier.flip(0))).all():
        val_links, test_links = (torch.cat([p, p.flip(0)], 1) for p in (val_links, test_links))
    joined = Data(edge_index=torch.cat([earlier, test_links], 1), num_nodes=train.num_nodes)
    lost, key = [], str(_label_key(test))
    for name, value in test.items():
        if name in joined or re.fullmatch(rf"(pos_|neg_)?{re.escape(key)}(_index)?", name):
            continue
        if not test.is_edge_attr(name):
            joined[name] = train[name]
        elif name in _PER_EDGE:
            # RandomLinkSplit drops those of the test links.
            padding = value.new_full((test_links.shape[1], *value.shape[1:]), _PER_EDGE[name])
            joined[name] = torch.cat([value, padding])
        else:
            lost.append(name)
    joined.test_mask = torch.arange(joined.num_edges) >= earlier.shape[1]
    joined.val_mask = torch.isin(_keys(joined.edge_index), _keys(val_links)) & ~joined.test_mask
    joined.train_mask = ~(joined.val_mask | joined.test_mask)
    negatives: dict[Stage, Any] = {"val": val, "test": test}
    negatives = {s: _pairs(item, positive=False).T.int().numpy() for s, item in negatives.items()}
    return joined.cpu(), {stage: pairs for stage, pairs in negatives.items() if len(pairs)}, lost


def _keys(pairs: Tensor) -> Tensor:
    return pairs[0].long() << 32 | pairs[1]


def _label_key(item: Data) -> str | None:
    """Return the `key` that RandomLinkSplit was given, by default `edge_label`."""
    labelled = (name for name in item.to_dict() if f"{name}_index" in item and name != "edge")
    key = next(labelled, None)
    return None if key is None else re.sub("^(pos|neg)_", "", key)


def _pairs(item: Data, positive: bool) -> Tensor:
    key = _label_key(item)
    if f"{key}_index" in item:
        return item[f"{key}_index"][:, (item[key] != 0) == positive].cpu()
    name = f"{'pos' if positive else 'neg'}_{key}_index"
    return (item[name] if name in item else item.edge_index[:, :0]).cpu()
