"""`split=`: which nodes each stage sees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Protocol

import numpy as np
from annotated_types import MinLen

from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, Level, rows
from gnnpipe.hints import Array, Count
from gnnpipe.splits.methods import SplitItems, SplitMethod, follows_time
from gnnpipe.splits.regions import grow_regions
from gnnpipe.splits.split import STAGES, Fold, Split


class Data(Protocol):
    """What a setting needs to know of a dataset."""

    @property
    def graph(self) -> Graph: ...

    @property
    def graph_ties(self) -> Array: ...


class Task(Protocol):
    """What a setting needs to know of a task."""

    @property
    def level(self) -> Level: ...

    def anchors(self, dataset: Any, ids: Array) -> Array: ...

    def pick_scored(self, ids: Array, rng: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class SplitSetting(SplitMethod, ABC):
    """The `split.*` keys.

    Attributes:
        history: Under a split by time, whether test examples see earlier test examples.
        latest: Under a split by time, how many of a node's latest edges are read at each hop.
    """

    history: Literal["rolling", "frozen"]
    latest: Annotated[tuple[Count, ...], MinLen(1)] | None

    @abstractmethod
    def make_folds(self, dataset: Data, items: SplitItems, task: Task) -> list[Fold]: ...

    def is_by_time(self, items: SplitItems, task: Task) -> bool:
        return self.divides_by_time(items)

    def _examples_within(self, nodes: Split, dataset: Data, items: SplitItems, task: Task) -> Split:
        """Give each example the part of its nodes, dropping those whose ends are in different parts."""
        ends = nodes.parts(dataset.graph.num_nodes)[task.anchors(dataset, items.ids)]
        inside = Split.from_parts(items.ids, np.where(ends[:, 0] == ends[:, -1], ends[:, 0], -1))
        rng = np.random.default_rng(self.seed)
        val, test = (task.pick_scored(ids, rng) for ids in (inside.val, inside.test))
        return Split(inside.train, val, test)


@dataclass(frozen=True)
class Transductive(SplitSetting):
    """Every stage sees all the nodes."""

    def make_folds(self, dataset: Data, items: SplitItems, task: Task) -> list[Fold]:
        return self.divide(items)


@dataclass(frozen=True)
class Inductive(SplitSetting):
    """The nodes are divided, and the edges between the parts are removed.

    With `attach`, held-out nodes join the training nodes for evaluation.
    """

    attach: bool

    def is_by_time(self, items: SplitItems, task: Task) -> bool:
        return task.level == "node" and super().is_by_time(items, task)

    def make_folds(self, dataset: Data, items: SplitItems, task: Task) -> list[Fold]:
        everyone, folds = np.arange(dataset.graph.num_nodes), []
        if task.level == "node":
            for fold in self.divide(items):
                val, test = (task.anchors(dataset, fold.examples[s])[:, 0] for s in STAGES[1:])
                nodes = Split(np.delete(everyone, np.append(val, test)), val, test)
                folds.append(replace(fold, nodes=nodes, attach=self.attach))
            return folds
        for part in self._regions(dataset.graph):
            nodes = Split.from_parts(everyone, part)
            examples = self._examples_within(nodes, dataset, items, task)
            folds.append(Fold(examples, "regions", nodes, self.attach))
        return folds

    def _regions(self, graph: Graph) -> list[Array]:
        rng = np.random.default_rng(self.seed)
        if self.by in ("auto", "random") and self.path is None:
            sizes = np.round(np.array(self.ratios[1:]) * graph.num_nodes)
            return [grow_regions(graph, sizes, rng) + 1]
        if self.by == "kfold" and self.column is None:
            sizes = np.diff(np.arange(self.folds + 1) * graph.num_nodes // self.folds)
            region = grow_regions(graph, sizes, rng)
            return [2 * (region == k) + (region == (k + 1) % self.folds) for k in range(self.folds)]
        raise UserError(
            "split=inductive divides an edge or link task into connected regions, so it takes only "
            "split.by=random or kfold. The other methods fit split=transductive."
        )


@dataclass(frozen=True)
class WholeGraphs(SplitSetting):
    """Whole graphs are held out."""

    def is_by_time(self, items: SplitItems, task: Task) -> bool:
        return self.method(items) == "time"

    def make_folds(self, dataset: Data, items: SplitItems, task: Task) -> list[Fold]:
        graph = dataset.graph
        if graph.num_graphs < len(STAGES):
            others = (
                "another dataset" if task.level == "graph" else "split=transductive or inductive"
            )
            raise UserError(
                f"split=graph holds out whole graphs, and this data has {graph.num_graphs}. Use {others}."
            )
        if task.level == "graph":
            return [replace(f, nodes=_nodes_of(graph, f.examples)) for f in self.divide(items)]
        folds = []
        for fold in self.divide(_as_graphs(dataset, items, task)):
            nodes = _nodes_of(graph, fold.examples)
            examples = self._examples_within(nodes, dataset, items, task)
            if timed := self.is_by_time(items, task):
                examples = self._without_overlap(examples, items)
            folds.append(Fold(examples, fold.by, nodes, timed=timed))
        return folds

    def _without_overlap(self, examples: Split, items: SplitItems) -> Split:
        """If graphs overlap in time, keep of each part only the examples of that part's period."""
        if follows_time(examples, items.time):
            return examples
        (periods,) = self._by_time(items)
        return Split(*(np.intersect1d(examples[stage], periods[stage]) for stage in STAGES))


def _nodes_of(graph: Graph, graphs: Split) -> Split:
    return Split(*(graph.nodes_of(graphs[stage]) for stage in STAGES))


def _as_graphs(dataset: Data, items: SplitItems, task: Task) -> SplitItems:
    """Return the graphs that hold examples, each with the time and columns of its first example."""
    count = len(dataset.graph.sizes)
    owner = dataset.graph.graph_of[task.anchors(dataset, items.ids)[:, 0]]
    graphs, first = np.unique(owner, return_index=True)
    first_example = np.zeros(count, np.int64)
    first_example[graphs] = items.ids[first]
    public = [
        Split.merged(*(owner[np.isin(items.ids, split[stage])] for stage in STAGES))
        for split in items.public
    ]
    # Published masks that divide the nodes within every graph cannot split whole graphs.
    usable = all(len(split.train) and len(split.test) for split in public)
    return SplitItems(
        graphs,
        ties=dataset.graph_ties,
        time=rows(items.time, first_example),
        columns={name: column[first_example] for name, column in items.columns.items()},
        public=public if usable else [],
        find=lambda entries: np.arange(count)[np.array(entries, np.int64)],
    )
