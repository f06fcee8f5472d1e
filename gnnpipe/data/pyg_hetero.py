"""From PyG's `HeteroData` objects to a typed `Dataset`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch_geometric.data import Batch, HeteroData

from gnnpipe.console import say
from gnnpipe.data.arrays import checked_times, given_splits, read_labels, with_saved
from gnnpipe.data.dataset import Dataset, Request, Rows
from gnnpipe.data.object_options import ObjectOptions
from gnnpipe.data.pyg_graphs import attribute_array
from gnnpipe.data.reverses import one_way, refuse_partial_reverses, reversed_relations
from gnnpipe.data.typed import EdgeSet, NodeSet, find_target, typed_dataset
from gnnpipe.errors import UserError, unknown
from gnnpipe.graph.types import Relation
from gnnpipe.hints import Array


@dataclass(frozen=True)
class Attributes:
    """The attributes of one node type or relation, or of whole graphs. It notes which are read."""

    title: str
    values: Mapping[str, Any]
    read: set[str] = field(default_factory=set)

    def get(self, *names: str | None) -> Any:
        """Return the first of these attributes that exists, as an array; or None."""
        if (name := next((n for n in names if n in self.values), None)) is None:
            return None
        self.read.add(name)
        return attribute_array(self.values[name])

    def time(self, count: int, *names: str | None) -> Array | None:
        return checked_times(self.get(*names), f"'{self.title}' row", count)


def read_hetero(items: list[HeteroData], request: Request, options: ObjectOptions) -> Dataset:
    """Read one or several `HeteroData`, and print which attributes are left out."""
    data = items[0] if len(items) == 1 else _collated(items)
    _check_options(data, options, request)

    def attributes(title: object, store: Any) -> Attributes:
        left_out = {"num_nodes", "batch", "ptr", *(options.ignore or ())}
        return Attributes(str(title), {k: v for k, v in store.items() if k not in left_out})

    of: dict[str | Relation | None, Attributes] = {None: attributes("graph", data.stores[0])}
    of |= {name: attributes(name, store) for name, store in data.node_items()}
    of |= {Relation(*key): attributes(Relation(*key), store) for key, store in data.edge_items()}
    # In an order that does not depend on how the object was filled.
    nodes = [_node_set(name, data, of[name], options) for name in sorted(data.node_types)]
    relations = [Relation(*key) for key in sorted(data.edge_types)]
    listed = {one: _edge_set(one, data, of[one], options) for one in relations}

    saved = request.arrays
    labels = options.labels or ["edge_label", "y"][request.level != "edge" :]
    choices: list[Any] = [one.name for one in nodes] if request.level == "node" else relations
    reverses = reversed_relations(
        listed, saved.get("target", request.target), saved.get("reverses")
    )
    target = None
    if request.level != "graph":
        choices = [one for one in choices if one not in reverses]
        labelled = [one for one in choices if set(labels) & set(of[one].values)]
        target = find_target(saved.get("target", request.target), choices, labelled)

    own = of[target]
    found = [values for name in labels if (values := own.get(name)) is not None]
    y = None if request.level == "link" or not found else found[0]
    y = np.column_stack(found) if len(options.labels) > 1 and found else y
    edges, example = [], None
    for relation in (one for one in relations if one not in reverses):
        is_directed = options.directed
        if "undirected" in saved:
            is_directed = str(relation) not in saved["undirected"]
        kept, edge_of = one_way(listed[relation], is_directed, y if relation == target else None)
        edges.append(kept)
        if relation == target:
            target, example = kept.relation, edge_of

    if request.level == "link" and isinstance(target, Relation) and not request.is_predicting:
        refuse_partial_reverses(edges, target)
    dataset = typed_dataset(nodes, edges, target)
    dataset = _with_examples(dataset, own, example, y, request, options)
    _report(of, reverses)
    return with_saved(
        dataset,
        target=target and str(target),
        reverses={str(reverse): str(forward) for reverse, forward in reverses.items()},
        undirected=[str(one.relation) for one in edges if not one.relation.directed],
    )


def _collated(items: list[HeteroData]) -> Any:
    try:
        return Batch.from_data_list(items)
    except (KeyError, RuntimeError, TypeError) as error:
        raise UserError(
            f"The graphs cannot be joined ({error}). Give each the same node types, relations and "
            "attributes; they may be empty."
        ) from error


def _node_set(name: str, data: Any, own: Attributes, options: ObjectOptions) -> NodeSet:
    if (count := data[name].num_nodes) is None:
        raise UserError(f"The number of '{name}' nodes is unknown. Set data['{name}'].num_nodes.")
    time = own.time(count, options.node_time or options.time or "time")
    graph = data[name].batch.numpy() if isinstance(data, Batch) else None
    return NodeSet(name, int(count), own.get("x"), time=time, graph=graph)


def _edge_set(relation: Relation, data: Any, own: Attributes, options: ObjectOptions) -> EdgeSet:
    if absent := {relation.source, relation.target} - set(data.node_types):
        raise UserError(
            f"{relation} leads to '{min(absent)}', which is no node type. Set "
            f"data['{min(absent)}'].num_nodes."
        )
    index = own.get("edge_index")
    if index is None or index.ndim != 2 or len(index) != 2 or index.dtype.kind not in "iu":
        raise UserError(f"{relation} needs an edge_index of whole numbers, of shape [2, edges].")
    count, named = index.shape[1], options.edge_time or options.time
    time = own.time(count, *([named] if named else ["edge_time", "time"]))
    weight = own.get(options.weight or "edge_weight")
    if weight is not None and weight.size != count:
        raise UserError(f"{relation} needs one weight for each of its {count:,} edges.")
    weight = None if weight is None else weight.reshape(-1)
    return EdgeSet(relation, index.T, own.get("edge_attr"), time=time, weight=weight)


def _with_examples(
    dataset: Dataset,
    own: Attributes,
    example: Array | None,
    labels: Any,
    request: Request,
    options: ObjectOptions,
) -> Dataset:
    """Attach labels and splits. `example` is that of each row, if rows and their reverses share one."""
    count = dataset.num_examples(request.level)
    listed = count if example is None else len(example)
    first = slice(None) if example is None else np.unique(example, return_index=True)[1]
    if request.level == "graph":
        dataset = replace(dataset, time=own.time(count, options.time or "time"))
    if labels is not None:
        dataset = read_labels(dataset, labels[first], request, options.missing)

    def part(title: str) -> Array | None:
        given = own.get(*(f"{title}_{end}" for end in ("mask", "idx", "index")))
        return None if given is None else given.T

    public = given_splits(part, listed)
    column = own.get(request.split_column)
    if column is not None and column.shape == (listed,):
        dataset = replace(dataset, columns={str(request.split_column): column[first]})
    if example is not None:
        ends = dict(zip(("src", "dst"), own.get("edge_index"), strict=True))
        dataset = replace(dataset, rows=Rows(example, ends))
        public = [split.renumbered(example) for split in public]
    return replace(dataset, public=public)


def _check_options(data: Any, options: ObjectOptions, request: Request) -> None:
    if options.features is not None:
        raise UserError(
            "dataset.features does not apply to HeteroData. Put each type's features in its x, and "
            "each relation's in its edge_attr."
        )
    if request.is_predicting:
        return
    for name in [*options.labels, *options.times.values(), options.weight, *(options.ignore or ())]:
        if name is not None and name not in data.keys():  # noqa: SIM118
            raise unknown("attribute", name, data.keys())
    if request.level == "link" and (options.labels or options.missing is not None):
        raise UserError("task=link has no labels. Leave out dataset.label and dataset.missing.")
    if set(options.labels) & {"x", "edge_attr", options.weight or "edge_weight"}:
        raise UserError(f"The label '{options.labels[0]}' cannot also be a weight or a feature.")
    if "edge_label_index" in data.keys() and request.level in ("edge", "link"):  # noqa: SIM118
        raise UserError(
            "This HeteroData has an edge_label_index, so its links are split already. Give the data "
            "as it was before that: gnnpipe splits it, and hides the reverse edges too."
        )


def _report(of: Mapping[Any, Attributes], reverses: Mapping[Relation, Relation]) -> None:
    for reverse, forward in reverses.items():
        say(f"{reverse} is the reverse of {forward}, and is read as that.")
    for key, own in of.items():
        if key not in reverses and (unused := sorted(set(own.values) - own.read)):
            say(f"Left out of {own.title}: {', '.join(unused)}")
