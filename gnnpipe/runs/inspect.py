"""`gnnpipe inspect`: prints statistics of the data, and what `auto` would choose."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table
from scipy.sparse.csgraph import connected_components

from gnnpipe.augment.footprint import full_batch_bytes
from gnnpipe.config import Config, bind, with_choices
from gnnpipe.console import console, say
from gnnpipe.data.dataset import Request
from gnnpipe.data.schema import Labels
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, distinct
from gnnpipe.graph.algorithms.simple import incoming
from gnnpipe.lazy import Matrix, count_nonzero
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs import display
from gnnpipe.tasks.view import View

_CLASSES_SHOWN = 8


def inspect(config: Config, output: Any = None) -> None:
    """Print what the data is like. A database's schema comes first, and goes to the file `output`."""
    pipeline, section = Pipeline(config), config["dataset"]
    if config["names"]["dataset"] == "database":
        _inspect_schema(section, None if output is None else Path(str(output)))
        # The schema may need edits before there can be a graph.
        if output is not None or (section["label"] is None and section["entity"] is None):
            return
    elif output is not None:
        raise UserError("output= writes the schema of dataset=database. Remove it.")
    dataset = pipeline.load()
    display.show_data(config["names"]["dataset"], dataset, pipeline.task.level)
    fold = pipeline.split(dataset)[0]
    if pipeline.task.level == "triple":
        display.show_split(dataset, pipeline.task, pipeline.prepare(dataset, fold), 1)
        return
    views, objective, schema = pipeline.hide(dataset, fold)
    training, advice = views["train"], pipeline.advise(views, fold)
    is_sampled = pipeline.chain(pipeline.with_advice(advice)).sampler is not None
    choices, reasons = pipeline.choose_model(training, schema, is_sampled)
    hidden, layers = (with_choices(config, choices)["encoder"][key] for key in ("hidden", "layers"))
    megabytes = full_batch_bytes(training.graph, hidden, layers) / 1e6
    facts = _structure(
        dataset.graph, training.graph.x if dataset.tables else dataset.graph.x
    ) | _labels(training, objective.labels)
    facts["Memory"] = f"about {megabytes:,.0f} MB for a full batch at {layers} x {hidden}"
    table = Table(show_header=False, box=None)
    for row in facts.items():
        table.add_row(*row)
    console.print(table)

    settings = [
        f" augment.{a.step}.{key}={str(value).lower() if isinstance(value, bool) else format(value, 'g')}"
        for a in advice
        for key, value in a.settings.items()
    ]
    say(f"Recommended: 'augment=[{','.join(a.step for a in advice)}]'{''.join(settings)}")
    for item in advice:
        say(f"  {item.step}: {item.reason}")
    if not advice:
        say(
            "  The nodes have features, and the graph is neither too large nor too dense or sparse."
        )
    display.show_choices(choices, reasons)


def _inspect_schema(section: Config, output: Path | None) -> None:
    # pandas and DuckDB are slow to import.
    from gnnpipe.data.database.drawing import draw
    from gnnpipe.data.database.schema import to_yaml

    if output is not None and output.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"output must end in .yaml, and is {output}.")
    if output is not None and output.exists():
        raise UserError(
            f"{output} exists, and may hold your edits. Delete it, or choose another output."
        )
    schema, sizes = bind(section, "dataset", request=Request("node"))().describe()
    say(text := to_yaml(schema))
    console.print(draw(schema, sizes))
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(text, encoding="utf-8")
        say(f"Wrote {output}. Check it, and then train with dataset.schema={output}")


def _structure(graph: Graph, x: Matrix) -> dict[str, str]:
    degree = np.bincount(graph.edges.ravel(), minlength=graph.num_nodes)
    count, component = connected_components(incoming(graph), directed=False)
    loops = np.count_nonzero(graph.edges[:, 0] == graph.edges[:, 1])
    keys = graph.pair_keys(graph.edges)
    if graph.types is not None and graph.edge_type is not None:
        keys = replace(graph, directed=True).pair_keys(graph.edges)
        keys = keys * len(graph.types.relations) + graph.edge_type
    repeats = graph.num_edges - len(distinct(keys))
    on_nodes = f"{x.shape[1]:,} on nodes, {count_nonzero(x) / max(1, np.prod(x.shape)):.1%} filled"
    facts = {
        "Degree": f"mean {degree.mean():.1f}, median {np.median(degree):g}, largest {degree.max():,}",
        "Components": f"{count:,}; the largest has {np.bincount(component).max():,} nodes",
        "Oddities": f"{(degree == 0).sum():,} isolated nodes, {loops:,} loops, {repeats:,} repeated edges",
        "Features": f"{on_nodes}; {0 if graph.edge_x is None else graph.edge_x.shape[1]} on edges",
    }
    if len(graph.sizes) > 1:
        facts["Graph size"] = f"mean {graph.sizes.mean():.1f}, largest {graph.sizes.max():,} nodes"
    return facts


def _labels(view: View, labels: Labels) -> dict[str, str]:
    """Describe the training labels. Held-out labels are left out, since this guides model design."""
    if labels.kind == "regression":
        spreads = [
            f"{mean:.4g} ± {scale:.4g}"
            for mean, scale in zip(labels.mean, labels.scale, strict=True)
        ]
        return {"Training labels": ", ".join(spreads[:_CLASSES_SHOWN])}
    if not labels.shares:
        return {}
    names = labels.classes or [f"tag {index}" for index in range(labels.outputs)]
    common = sorted(zip(labels.shares, map(str, names), strict=True), reverse=True)
    text = ", ".join(f"{name}: {share:.1%}" for share, name in common[:_CLASSES_SHOWN])
    facts = {
        "Training labels": text
        + (f", ... ({len(common)} in all)" if common[_CLASSES_SHOWN:] else "")
    }
    if view.level == "node" and labels.classes and view.graph.types is None:
        label = np.full(view.graph.num_nodes, -1)
        label[view.examples.anchors[:, 0]] = view.examples.labels
        u, v = label[view.graph.edges].T
        if (both := (u >= 0) & (v >= 0)).any():
            chance = np.square(labels.shares).sum()
            facts["Homophily"] = (
                f"{np.mean(u[both] == v[both]):.0%} of {both.sum():,} training edges join one class "
                f"({chance:.0%} by chance)"
            )
    return facts
