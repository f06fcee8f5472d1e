"""Complete the triples of a knowledge graph: (head, relation, ?) and (?, relation, tail)."""

from dataclasses import dataclass, field, replace

import numpy as np

from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.graph import Graph, distinct, rows
from gnnpipe.hints import Array
from gnnpipe.splits.methods import SplitItems
from gnnpipe.splits.settings import SplitSetting
from gnnpipe.splits.split import STAGES, Fold, Stage
from gnnpipe.tasks.edge import PairTask
from gnnpipe.tasks.view import Examples, View
from gnnpipe.tasks.visibility import Visibility

# A step supervises at most this share of the triples, so that an encoder still sees most of them.
_STEP_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class TripleView(View):
    """The graph of the training triples, and a part's triples, labelled with their relations.

    It has only the entities and relations of training, so held-out triples cannot shape the model.

    Attributes:
        facts: [triples, 3]: those of this part and the earlier ones. They are left out of rankings,
            and are never inputs.
        unseen: How many more triples the part has, whose entity or relation is not in training.
    """

    facts: Array = field(kw_only=True)
    unseen: int = field(kw_only=True)

    @property
    def triples(self) -> Array:
        """[examples, 3]: head, relation and tail."""
        return _as_triples(self.examples)

    @property
    def relations(self) -> list[str]:
        assert self.graph.types is not None
        return [relation.name for relation in self.graph.types.relations]


@dataclass(frozen=True)
class TripleTask(PairTask):
    """An example is a triple. Its direction is stated, so its reverse is another example."""

    level = "triple"

    def split_items(self, dataset: Dataset, setting: SplitSetting) -> SplitItems:
        same_as = self.scored_as(dataset, keeps_repeats=False)
        return replace(self._items(dataset, distinct(same_as), None), same_as=same_as)

    def scored_as(self, dataset: Dataset, keeps_repeats: bool) -> Array:
        assert dataset.edge_of is not None
        return dataset.edge_of.searchsorted(dataset.edge_of)

    def count_parted_twins(self, dataset: Dataset, fold: Fold) -> int:
        return fold.moved

    def labels(self, dataset: Dataset, ids: Array) -> Array:
        assert dataset.graph.edge_type is not None
        return dataset.graph.edge_type[dataset.edges_of(ids)].astype(np.int64)

    def views(self, visibility: Visibility) -> dict[Stage, View]:
        views: dict[Stage, View] = dict(self.triple_views(visibility.dataset, visibility.fold))
        return views | {"train": replace(views["train"], hide_share=_STEP_SHARE)}

    def triple_views(self, dataset: Dataset, fold: Fold) -> dict[Stage, TripleView]:
        """Return each stage's view. All have the same graph."""
        training = dataset.graph.keep_edges(dataset.edges_of(fold.examples.train))
        entities = distinct(training.edges.ravel())
        graph, new_entity = training.subgraph(entities)
        graph, new_relation = _without_empty_relations(graph)
        views, facts = {}, np.empty((0, 3), np.int64)
        for stage in STAGES:
            listed = self.examples(dataset, fold.examples[stage])
            seen = replace(listed, labels=new_relation[listed.labels]).renumbered(new_entity)
            seen = seen[np.flatnonzero(seen.labels >= 0)]
            if not len(seen):
                raise UserError(
                    f"Every {stage} triple has an entity or a relation that is in no training "
                    "triple. The model learns an embedding for each, so the parts must share them."
                )
            facts = np.concatenate([facts, _as_triples(seen)])
            views[stage] = TripleView(
                self.level,
                graph,
                graph,
                seen,
                known=seen[np.arange(0)],
                nodes=entities,
                facts=facts,
                unseen=len(listed) - len(seen),
            )
        return views


def both_ways(triples: Array, num_relations: int) -> Array:
    """Return [2 x triples, 3] rows of (entity, relation, answer): all tails, then all heads.

    A query for a head uses the reverse relation, whose number is `num_relations` higher.
    """
    return np.concatenate([triples, triples[:, ::-1] + [0, num_relations, 0]])


def _as_triples(examples: Examples) -> Array:
    heads, tails = examples.anchors.T
    return np.column_stack([heads, examples.labels, tails])


def _without_empty_relations(graph: Graph) -> tuple[Graph, Array]:
    """Return the graph with only the relations that have edges, and each one's new number or -1."""
    assert graph.types is not None and graph.edge_type is not None  # noqa: PT018
    used = distinct(graph.edge_type)
    number = np.full(len(graph.types.relations), -1)
    number[used] = np.arange(len(used))
    types = replace(graph.types, relations=tuple(graph.types.relations[k] for k in used))
    edge_type = rows(number, graph.edge_type).astype(graph.edge_type.dtype)
    return replace(graph, types=types, edge_type=edge_type), number
