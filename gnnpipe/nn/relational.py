"""Layers with weights for each relation of a typed graph. Each runs all relations together."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg

from gnnpipe import ops
from gnnpipe.errors import UserError
from gnnpipe.graph.types import GraphTypes
from gnnpipe.hints import Count
from gnnpipe.nn.layers import SAGE, Layer, Linear
from gnnpipe.nn.light import gcn
from gnnpipe.ops import CSR, Adjacency
from gnnpipe.ops.relations import grouped_linear, relation_sources, relation_sums


class Relational(Layer):
    """Base class of layers that tell relations apart. They are numbered as in `types.messages`."""

    reads_relations = True
    # The first linear map is what gives each node type its own input weights.
    takes_raw = False


class RGCN(Relational, pyg.RGCNConv):
    """W x + b + the sum over relations r of W_r aggr(neighbours under r).

    With `bases`, each W_r is a mix of that many shared matrices. Edge features, which PyG's layer
    does not read, are pooled like the neighbours and add a linear term.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        types: GraphTypes,
        aggr: Literal["mean", "sum"] = "mean",
        bases: Count | None = None,
        edge_dim: int | None = None,
    ) -> None:
        super().__init__(in_channels, out_channels, len(types.messages), bases, aggr=aggr)
        self.lin_edge = Linear(edge_dim, out_channels, bias=False) if edge_dim else None

    def forward(self, x: Tensor, block: Adjacency) -> Tensor:
        weight = self.weight if self.comp is None else torch.tensordot(self.comp, self.weight, 1)
        weight = torch.cat([weight, self.root[None]]).transpose(1, 2)
        return _sum_relations(self, x, block, weight, self.bias[None])


class TypedSAGE(Relational, nn.Module):
    """SAGE with a W_r for each relation, and a W and b for each node type.

    It computes what PyG's `to_hetero` makes of `SAGEConv`, whose root weights add up by type.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        types: GraphTypes,
        aggr: Literal["mean", "sum"] = "mean",
        edge_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.aggr, bound = aggr, in_channels**-0.5
        # The relations' matrices, and then the node types'.
        shape = len(types.messages) + len(types.nodes), out_channels, in_channels
        self.weight = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(len(types.nodes), out_channels))
        self.lin_edge = Linear(edge_dim, out_channels, bias=False) if edge_dim else None

    def forward(self, x: Tensor, block: Adjacency) -> Tensor:
        return _sum_relations(self, x, block, self.weight, self.bias)


def _sum_relations(layer: Any, x: Tensor, block: Adjacency, weight: Tensor, bias: Tensor) -> Tensor:
    """`weight` has the relations' matrices and then the roots', and `bias` a row for each root."""
    relations = len(weight) - len(bias)
    plan = relation_sums(block, relations, len(bias), layer.aggr == "mean")
    biases = F.pad(bias, (0, 0, relations, 0))
    messages = grouped_linear(ops.aggregate(plan.before, x), plan.sizes, weight, biases)
    out = ops.aggregate(plan.after, messages)
    return out if layer.lin_edge is None else out + layer.lin_edge(plan.edge_x)


class HGT(Relational, pyg.HGTConv):
    """The heterogeneous graph transformer. An edge of weight w counts as w edges.

    `out_channels` is the width of one head. In PyG's weights, node types and relations are called
    by their numbers.
    """

    def __init__(
        self, in_channels: int, out_channels: int, types: GraphTypes, heads: Count = 1
    ) -> None:
        ends = enumerate(types.ends.tolist())
        relations = [(str(source), str(k), str(target)) for k, (source, target) in ends]
        metadata = list(map(str, range(len(types.nodes)))), relations
        super().__init__(in_channels, heads * out_channels, metadata, heads)
        self.register_buffer("sender", torch.tensor(types.ends[:, 0]).long(), persistent=False)

    def forward(self, x: Tensor, block: Adjacency) -> Tensor:
        plan = relation_sources(block, len(self.edge_types), len(self.node_types))
        key, query, value = _stacked(self.kqv_lin).chunk(3, dim=1)
        prior = torch.cat([self.p_rel["__".join(relation)] for relation in self.edge_types])
        prior = prior / math.sqrt(self.out_channels // self.heads)
        sent, own = ops.gather(x, plan.sources), block.targets(x)
        keys = grouped_linear(sent, plan.sizes, *_parted(self._then(key, self.k_rel, prior)))
        values = grouped_linear(sent, plan.sizes, *_parted(self._then(value, self.v_rel)))

        pattern, queries = plan.matrix.pattern, plan.targets.linear(own, *_parted(query))
        shares = ops.row_softmax(plan.matrix, ops.entry_dots(pattern, queries, keys, self.heads))
        heard = F.gelu(ops.aggregate(CSR(pattern, shares), values))
        out = plan.targets.linear(heard, *_parted(_stacked(self.out_lin)))
        if out.shape != own.shape:
            return out
        assert block.node_type is not None
        gate = torch.stack([self.skip[name] for name in self.node_types]).sigmoid()
        return torch.lerp(own, out, gate.index_select(0, block.node_type[: len(own)].int()))

    def _then(self, by_type: Tensor, by_relation: Any, scale: Tensor | None = None) -> Tensor:
        """Fold each relation's map of each head into its source type's, so rows are mapped once."""
        first = by_type.index_select(0, self.sender).unflatten(1, (self.heads, -1))
        second = by_relation.weight.unflatten(0, (self.heads, -1))
        folded = torch.einsum("rhdi,hrde->rhei", first, second)
        return (folded if scale is None else folded * scale[:, :, None, None]).flatten(1, 2)


def _stacked(by_type: Any) -> Tensor:
    """Return [types, outputs, inputs + 1]: each node type's weight, and its bias as a last column."""
    maps = by_type.lins.values()
    return torch.stack([torch.cat([lin.weight, lin.bias[:, None]], dim=1) for lin in maps])


def _parted(stacked: Tensor) -> tuple[Tensor, Tensor]:
    return stacked[..., :-1], stacked[..., -1]


def for_types(conv: Callable[..., nn.Module], types: GraphTypes | None) -> Callable[..., nn.Module]:
    """Return the conv to use on a graph with these types.

    On a typed graph, GCN and SAGE get weights for each relation. Other convs stay as they are.
    """
    target, options = getattr(conv, "func", conv), getattr(conv, "keywords", {})
    if isinstance(target, type) and issubclass(target, Relational):
        if types is None or not types.relations:
            raise UserError(
                f"encoder={target.__name__.lower()} needs a graph with node types and relations, and "
                "this one has none. Use encoder=sage or encoder=gat."
            )
        return partial(conv, types=types)
    if types is not None and target is SAGE:
        if options.get("aggr") == "max":
            raise UserError(
                "On a typed graph, encoder=sage takes encoder.aggr=mean or sum, not max."
            )
        return partial(TypedSAGE, types=types, **options)
    if types is not None and target is gcn and not options.get("light"):
        return partial(RGCN, types=types)
    return conv
