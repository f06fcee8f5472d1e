"""What a run prints."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from rich import box
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from gnnpipe.augment.model_advice import ModelAdvice
from gnnpipe.config import Config
from gnnpipe.config.arguments import as_text
from gnnpipe.console import console, say
from gnnpipe.data.dataset import Dataset
from gnnpipe.data.typed import describe_types
from gnnpipe.graph import Level
from gnnpipe.pipeline import Prepared
from gnnpipe.runs.result import (
    Result,
    blend,
    score_table,
    uncertainty,
    verdict,
    without_held_out_labels,
)
from gnnpipe.splits.split import STAGES
from gnnpipe.tasks.task import Task
from gnnpipe.tasks.triple import TripleView
from gnnpipe.tasks.view import View
from gnnpipe.training.loop import Epoch
from gnnpipe.training.runtime import device_name, unused_gpu

_SECONDS_PER_LINE = 10
_LINES = 4
_PARTED_TWINS = {
    "edge": "the twin's label is hidden when the held-out one is scored",
    "link": "such links count in the later part only",
    "triple": "such triples count in the later part only",
    "graph": "an identical graph is in an earlier part",
}


def show_data(name: str, dataset: Dataset, level: Level) -> None:
    counts = dataset.describe()
    kind = (
        "typed" if dataset.graph.types else "directed" if dataset.graph.directed else "undirected"
    )
    text = f"{counts['nodes']:,} nodes, {counts['edges']:,} {kind} edges, {counts['features']:,} features"
    if counts["graphs"] > 1:
        text = f"{counts['graphs']:,} graphs, {text}"
    if dataset.labels is not None and (missing := len(dataset.labels) - len(dataset.labelled)):
        text += f", {missing:,} {level}s without a label"
    say(f"Data: {text}" if name == "custom" else f"Data: {name}: {text}")
    for line in describe_types(dataset):
        say(f"  {line}")


def show_device(device: torch.device, asked: str) -> None:
    """Print the device, and why it is not the GPU if `auto` could not take one that is there."""
    reason = unused_gpu() if asked == "auto" else None
    note = f". This machine has an NVIDIA driver, but {reason}." if reason else ""
    say(f"Device: {device_name(device)}{note}")


def show_split(dataset: Dataset, task: Task, prepared: Prepared, folds: int) -> None:
    fold, labels, graph = prepared.fold, prepared.schema.labels, dataset.graph
    say(
        f"Split: by {fold.by}"
        + ", which follows the times" * (fold.timed and fold.by != "time")
        + (f", the first of {folds}" if folds > 1 else "")
        + "; the parts are disjoint"
    )
    for stage in STAGES:
        say(f"  {stage:<5} {_describe(prepared.views[stage], graph.num_edges)}")
    for note in _notes(dataset, task, prepared):
        say(f"  {note}")
    detail = f", {len(labels.classes):,} classes" if labels.classes else ""
    if len(labels.classes) == 2:
        detail += f"; the positive one is '{labels.classes[labels.positive]}'"
    say(f"Objective: {labels.kind}{detail}")
    say(f"Augment: [{','.join(prepared.augment)}]")
    for advice in prepared.advice:
        if advice.step in prepared.augment:
            say(f"  {advice.step}: {advice.reason}")
    show_choices(prepared.schema.choices, prepared.model_advice)


def show_choices(choices: Config, reasons: Sequence[ModelAdvice]) -> None:
    """Print what `auto` chose for the model, as arguments, and why where it is not the usual."""

    def spelled(values: Config) -> str:
        return (
            " ".join(f"{key}={as_text(value)}" for key, value in values.items())
            .replace("'", "")
            .lower()
        )

    if choices:
        say(f"Model: {spelled(choices)}")
    for advice in reasons:
        say(f"  {spelled(advice.values)}: {advice.reason}")


def _notes(dataset: Dataset, task: Task, prepared: Prepared) -> Iterator[str]:
    """Yield notes for the user on what the examples can and cannot see under this split."""
    fold, graph, test = prepared.fold, dataset.graph, prepared.views["test"][0]
    if twins := task.count_parted_twins(dataset, fold):
        yield f"The split parts {twins:,} {task.level}(s) from a twin: {_PARTED_TWINS[task.level]}"
    if isinstance(test, TripleView):
        yield from _triple_notes(prepared)
        return
    for stage in STAGES[:2]:
        used = sum(int((view.examples.ids >= 0).sum()) for view in prepared.views[stage])
        if (lost := len(fold.examples[stage]) - used) and task.level != "link":
            reason = "their labels come too late" if fold.timed else "their reverse is held out"
            yield f"{lost:,} {stage} {task.level}(s) are not used, because {reason}"
    if test.history is None:
        if dataset.time is not None and not fold.timed:
            yield "This split ignores the data's times. To predict the future, set split.by=time."
        if task.scores_pairs and graph.directed and graph.guessed_direction:
            yield (
                "An edge and its reverse are held out together, since the direction is a guess. "
                "If each says something of its own, set dataset.directed=true."
            )
        return
    latest = test.history.latest
    read = "all" if latest is None else f"the latest {'/'.join(map(str, latest))}"
    yield f"Each example sees only what came before it, and reads {read} edges of a node at each hop"
    if test.history.frozen_at < math.inf:
        yield "History is frozen at the start of the test part"
    if test.history.node_examples and graph.types is None and not test.index.has_arrivals:
        yield (
            "No node arrives with an edge that it may hear, so the graph is of no use. If edges "
            "point from new nodes to old ones, set dataset.directed=false."
        )
    if prepared.assumes_labels_at_once:
        yield (
            "Earlier held-out labels are inputs, which assumes that labels arrive at once. If they "
            "take time, set dataset.label_delay."
        )


def _triple_notes(prepared: Prepared) -> Iterator[str]:
    for stage, (view,) in prepared.views.items():
        if isinstance(view, TripleView) and view.unseen:
            yield (
                f"{view.unseen:,} more {stage} triple(s) have an entity or a relation that is not "
                "in training, and count as misses"
            )
    yield "Validation is not filtered by the test triples, so its scores can be the lower ones"


def _describe(views: list[View], all_edges: int) -> str:
    view, graph = views[-1], views[-1].graph
    real = sum(
        int((v.examples.labels > 0).sum()) if v.level == "link" else len(v.examples) for v in views
    )
    seen = f"{'up to ' * (view.history is not None)}{graph.num_nodes:,} nodes and {graph.num_edges:,} edges"
    if len(graph.sizes) > 1:
        seen = f"{graph.num_graphs:,} graphs with {seen}"
    if all_edges:
        seen += f" ({graph.num_edges / all_edges:.0%} of the edges)"
    scored = f"{real:,} {view.level}s"
    if negatives := sum(len(v.examples) for v in views) - real:
        scored += f" against {negatives:,} negatives"
    if view.hide_share and view.level == "link":
        scored += f", {view.hide_share:.0%} of them hidden and supervised in each step"
    return f"sees {seen}; is scored on {scored}"


@contextmanager
def progress(
    title: str, epochs: int, metric: str, every_epoch: bool
) -> Iterator[Callable[[Epoch], None]]:
    """Yield a callback that shows each epoch: as a progress bar on a terminal, otherwise as lines.

    A line is printed about every ten seconds. `every_epoch` adds a few at evenly spaced epochs.
    """

    def status(epoch: Epoch) -> str:
        return f"loss {epoch.train_loss:.4f}  val {metric} {epoch.val[metric]:.4f}"

    if console.is_terminal and not console.quiet:
        columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(
            *columns, TextColumn("{task.description}"), console=console, transient=True
        ) as bar:
            task = bar.add_task("", total=epochs)
            yield lambda epoch: bar.update(task, completed=epoch.epoch, description=status(epoch))
        return
    last = time.monotonic()

    def line(epoch: Epoch) -> None:
        nonlocal last
        due = every_epoch and epoch.epoch % max(1, epochs // _LINES) == 0
        if due or time.monotonic() - last > _SECONDS_PER_LINE:
            say(f"{title}  epoch {epoch.epoch}/{epochs}  {status(epoch)}")
            last = time.monotonic()

    yield line


def show_fit(title: str, outcome: Result, metric: str) -> None:
    best = f"best val {metric} {outcome.get('gnn', outcome)['val'][metric]:.4f}"
    say(f"{title}: {best} in epoch {outcome['best_epoch']} of {outcome['epochs']}")


def show_result(result: Result) -> None:
    header, rows = score_table(result)
    table = Table(*header, box=box.SIMPLE_HEAD)
    for name, *cells in rows:
        table.add_row(name + " *" * (name == result["metric"]), *cells)
    console.print(table)
    total, epoch = result["seconds"]["total"], 1000 * result["seconds"]["epoch"]
    say(f"* chose the checkpoint. {total:.1f} s in all, {epoch:,.1f} ms an epoch.")
    for remark in (blend, uncertainty, without_held_out_labels, verdict):
        if sentence := remark(result):
            say(sentence)
