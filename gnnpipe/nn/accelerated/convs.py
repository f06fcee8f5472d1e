"""How each kind of PyG conv passes its messages through our operations."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from gnnpipe import ops
from gnnpipe.nn.accelerated.base import Accelerated
from gnnpipe.nn.accelerated.edges import adjacency, by_target, remembered
from gnnpipe.ops import CSR, Adjacency

Size = tuple[int | None, int | None] | None


def _sides(x: Any, size: Size) -> tuple[Tensor, int]:
    """Return the sources' features, and the number of targets as PyG infers it."""
    sources, targets = (x, x) if isinstance(x, Tensor) else x
    counts = len(sources), None if targets is None else len(targets)
    for found, given in zip(counts, size or (None, None), strict=True):
        if None not in (found, given) and found != given:
            raise ValueError(f"size={size} does not match features for {found} nodes.")
    stated = None if size is None else size[1]
    return sources, next(count for count in (counts[1], stated, counts[0]) if count is not None)


def _source_rows(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else x[0]


class Product(Accelerated):
    """For convs whose message is the source's row, times the edge's weight if there is one."""

    aggregations = "add", "sum", "mean"

    def propagate(self, edge_index: Any, size: Size = None, **inputs: Any) -> Tensor:
        weight = inputs.get("edge_weight", inputs.get("norm"))
        if not self.can_take(edge_index, _source_rows(inputs["x"]), weight):
            return super().propagate(edge_index, size=size, **inputs)
        x, targets = _sides(inputs["x"], size)
        weight = None if weight is None else weight.reshape(-1)
        shape, averages = (len(x), targets), self.aggr == "mean"
        return ops.aggregate(remembered(adjacency, edge_index, *shape, weight, None, averages), x)


class Chebyshev(Product):
    def __norm__(self, edge_index: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        return remembered(super().__norm__, edge_index, *args, **kwargs)


class Rectified(Accelerated):
    """For GINE, whose message is relu(x_j + e)."""

    def propagate(self, edge_index: Any, size: Size = None, **inputs: Any) -> Tensor:
        edge_x = inputs["edge_attr"]
        if edge_x is None or not self.can_take(edge_index, _source_rows(inputs["x"]), edge_x):
            return super().propagate(edge_index, size=size, **inputs)
        x, targets = _sides(inputs["x"], size)
        block = remembered(adjacency, edge_index, len(x), targets, None, edge_x)
        messages = self.message(ops.gather(x, block.pattern.col), block.edge_x)
        return ops.aggregate(block.incidence, messages)


class Attention(Accelerated):
    """Base class for convs that can return their attention weights, which only PyG's path has."""

    @staticmethod
    def forward_of(forward: Callable[..., Any]) -> Callable[..., Any]:
        position = list(inspect.signature(forward).parameters).index("return_attention_weights")

        @wraps(forward)
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            if len(args) <= position and kwargs.get("return_attention_weights") is None:
                return forward(*args, **kwargs)
            with ops.portable():
                return args[0].stock.forward(*args, **kwargs)

        return dispatch


@dataclass(frozen=True)
class _Scores:
    """The inputs of the attention scores, which stand in for them until `propagate` fuses it all."""

    source: Tensor
    target: Tensor
    edge_x: Tensor | None


class Additive(Attention):
    """For GAT and GATv2, which score an edge by a leaky ReLU of a term for each end."""

    def edge_updater(self, edge_index: Any, size: Size = None, **inputs: Any) -> Any:
        source, target = inputs.get("alpha") or inputs["x"]
        edge_x = inputs["edge_attr"]
        # PyG decides what edge features mean to a conv that was built without them.
        is_usual = target is not None and (edge_x is None or self.lin_edge is not None)
        if not (is_usual and self.can_take(edge_index, source, target, edge_x)):
            return super().edge_updater(edge_index, size=size, **inputs)
        return _Scores(source, target, edge_x)

    def propagate(self, edge_index: Any, size: Size = None, **inputs: Any) -> Tensor:
        if not isinstance(scores := inputs["alpha"], _Scores):
            return super().propagate(edge_index, size=size, **inputs)
        messages, targets = _sides(inputs["x"], size)
        edge_x, edge_map = scores.edge_x, None
        if edge_x is not None:
            edge_x = edge_x.unsqueeze(1) if edge_x.ndim == 1 else edge_x
            self.lin_edge(edge_x[:1])  # gives lazy weights their shape
            edge_map = self.lin_edge.weight.t()
        if isinstance(self, pyg.GATv2Conv):
            vector = self.att[0]
        else:
            vector = messages.new_ones(self.heads, 1)
            edge_map = None if edge_map is None else ops.head_dots(edge_map, self.att_edge)[0]
        block = remembered(adjacency, edge_index, len(messages), targets, None, edge_x)
        rows = messages.flatten(1), scores.source.flatten(1), scores.target.flatten(1)
        rate = self.dropout * self.training
        out = ops.attend(block, *rows, vector, edge_map, self.negative_slope, rate)
        return out.unflatten(1, messages.shape[1:])


class DotProduct(Attention):
    """For TransformerConv, which scores an edge by its target's query times its source's key."""

    def propagate(self, edge_index: Any, size: Size = None, **inputs: Any) -> Tensor:
        query, key, value = inputs["query"], inputs["key"], inputs["value"]
        # Edge features change each edge's key and value, so no row is shared.
        has_edge_x = inputs["edge_attr"] is not None or self.lin_edge is not None
        if has_edge_x or not self.can_take(edge_index, query, key, value):
            return super().propagate(edge_index, size=size, **inputs)
        block, pairs = remembered(_head_pairs, edge_index, len(key), len(query), self.heads)
        rows = torch.cat([key, query / self.out_channels**0.5]).flatten(0, 1)
        shares = ops.row_softmax(block, ops.pair_dot(rows, pairs).view(-1, self.heads))
        weighted = CSR(block.pattern, ops.dropout(shares, self.dropout * self.training))
        return ops.aggregate(weighted, value.flatten(1)).unflatten(1, value.shape[1:])


def _head_pairs(
    edge_index: Tensor, sources: int, targets: int, heads: int
) -> tuple[Adjacency, Tensor]:
    """Return the block, and for each entry and head its rows in the stacked keys and queries."""
    pattern, _ = by_target(edge_index, sources, targets)
    ends = torch.stack([pattern.col, pattern.row + sources], dim=1)
    pairs = ends[:, None] * heads + torch.arange(heads, dtype=ends.dtype)[:, None]
    return Adjacency(pattern), pairs.flatten(0, 1)


class Relational(Accelerated):
    """For RGCN: one product sums each node's neighbours under every relation, and one maps them."""

    aggregations = "add", "sum", "mean"

    @staticmethod
    def forward_of(forward: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(forward)
        def fused(self: Any, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Tensor:
            source, target = x if isinstance(x, tuple) else (x, x)
            # Without features, the weights are a table of embeddings.
            is_usual = edge_type is not None and source is not None and source.is_floating_point()
            if self.num_blocks or not (is_usual and self.can_take(edge_index, source, target)):
                return forward(self, x, edge_index, edge_type)
            weight, relations = self.weight, self.num_relations
            if self.num_bases is not None:
                weight = torch.tensordot(self.comp, weight, dims=1)
            sizes = len(source), len(target), relations
            block = remembered(_by_relation, edge_index, edge_type, *sizes, self.aggr == "mean")
            sums = ops.aggregate(block, source).view(len(target), relations * source.shape[1])
            out = sums @ weight.flatten(0, 1)
            out = out if self.root is None else out + target @ self.root
            return out if self.bias is None else out + self.bias

        return fused


def _by_relation(
    edge_index: Tensor,
    edge_type: Tensor,
    sources: int,
    targets: int,
    relations: int,
    averages: bool,
) -> Adjacency:
    """Return the block with a row for each target and relation. Like PyG, it skips other types."""
    ends = torch.stack([edge_index[0], edge_index[1] * relations + edge_type])
    is_known = (edge_type >= 0) & (edge_type < relations)
    return adjacency(ends[:, is_known], sources, targets * relations, averages=averages)


_PRODUCTS = (
    pyg.APPNP,
    pyg.ClusterGCNConv,
    pyg.GatedGraphConv,
    pyg.GCN2Conv,
    pyg.GCNConv,
    pyg.GINConv,
    pyg.GraphConv,
    pyg.LGConv,
    pyg.MFConv,
    pyg.MixHopConv,
    pyg.PDNConv,
    pyg.SAGEConv,
    pyg.SGConv,
    pyg.SignedConv,
    pyg.SimpleConv,
    pyg.SSGConv,
    pyg.TAGConv,
    pyg.WLConvContinuous,
)
MIXINS: dict[type, Any] = {
    **dict.fromkeys(_PRODUCTS, Product),
    pyg.ChebConv: Chebyshev,
    pyg.GINEConv: Rectified,
    pyg.GATConv: Additive,
    pyg.GATv2Conv: Additive,
    pyg.TransformerConv: DotProduct,
    pyg.RGCNConv: Relational,
}
