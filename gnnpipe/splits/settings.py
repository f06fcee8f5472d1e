"""`split=`: which nodes each stage sees."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, Level, rows
from gnnpipe.hints import Array
from gnnpipe.splits.methods import SplitItems, SplitMethod
from gnnpipe.splits.regions import grow_regions
from gnnpipe.splits.split import STAGES, Fold, Split


class Examples(Protocol):
    """What a setting needs to know of a task."""

    @property
    def level(self) -> Level: ...

    def anchors(self, graph: Graph, ids: Array) -> Array: ...

    def scored(self, ids: Array, rng: np.random.Generator) -> Array: ...


@dataclass(frozen=True)
class SplitSetting(SplitMethod, ABC):
    @abstractmethod
    def make_folds(self, graph: Graph, units: SplitItems, task: Examples) -> list[Fold]: ...

    def _examples_within(
        self, nodes: Split, graph: Graph, units: SplitItems, task: Examples
    ) -> Split:
        part = np.full(graph.num_nodes, -1, np.int8)
        for index, stage in enumerate(STAGES):
            part[nodes[stage]] = index
        ends = part[task.anchors(graph, units.ids)]
        inside = Split.from_parts(units.ids, np.where(ends[:, 0] == ends[:, -1], ends[:, 0], -1))
        rng = np.random.default_rng(self.seed)
        return Split(inside.train, task.scored(inside.val, rng), task.scored(inside.test, rng))


@dataclass(frozen=True)
class Transductive(SplitSetting):
    """Every stage sees all the nodes."""

    def make_folds(self, graph: Graph, units: SplitItems, task: Examples) -> list[Fold]:
        by, splits = self.divide(units)
        return [Fold(split, by) for split in splits]


@dataclass(frozen=True)
class Inductive(SplitSetting):
    """The nodes are divided, and the edges between the parts are cut."""

    attach: bool

    def make_folds(self, graph: Graph, units: SplitItems, task: Examples) -> list[Fold]:
        everyone = np.arange(graph.num_nodes)
        if task.level == "node":
            by, splits = self.divide(units)
            rests = (np.delete(everyone, np.append(split.val, split.test)) for split in splits)
            return [
                Fold(split, by, replace(split, train=rest), self.attach)
                for split, rest in zip(splits, rests, strict=True)
            ]
        return [
            Fold(self._examples_within(nodes, graph, units, task), "regions", nodes, self.attach)
            for nodes in (Split.from_parts(everyone, part) for part in self._regions(graph))
        ]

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

    def make_folds(self, graph: Graph, units: SplitItems, task: Examples) -> list[Fold]:
        if graph.num_graphs < len(STAGES):
            others = (
                "another dataset" if task.level == "graph" else "split=transductive or inductive"
            )
            raise UserError(
                f"split=graph holds out whole graphs, and this data has {graph.num_graphs}. Use {others}."
            )
        if task.level == "graph":
            by, splits = self.divide(units)
            return [Fold(split, by, _nodes_of(graph, split)) for split in splits]
        by, splits = self.divide(_as_graphs(graph, units, task))
        node_splits = [_nodes_of(graph, split) for split in splits]
        return [Fold(self._examples_within(n, graph, units, task), by, n) for n in node_splits]


def _nodes_of(graph: Graph, graphs: Split) -> Split:
    return Split(*(graph.nodes_of(graphs[stage]) for stage in STAGES))


def _as_graphs(graph: Graph, units: SplitItems, task: Examples) -> SplitItems:
    """The graphs that hold examples, each described by its first example."""
    owner = graph.graph_of[task.anchors(graph, units.ids)[:, 0]]
    graphs, first = np.unique(owner, return_index=True)
    speaker = np.zeros(len(graph.sizes), np.int64)
    speaker[graphs] = units.ids[first]
    columns = {name: column[speaker] for name, column in units.columns.items()}
    return SplitItems(graphs, time=rows(units.time, speaker), columns=columns)
