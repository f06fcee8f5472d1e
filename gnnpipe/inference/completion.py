"""Applies a model of triples: ranks whole triples, and completes those that lack an end."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, id_texts
from gnnpipe.data.tables.queries import Queries, read_queries
from gnnpipe.errors import UserError
from gnnpipe.hints import Array
from gnnpipe.inference import output
from gnnpipe.inference.fitted import FittedModel
from gnnpipe.splits.split import STAGES, Stage
from gnnpipe.tasks.triple import TripleTask
from gnnpipe.training.encoding import encoded
from gnnpipe.training.top_links import top_columns
from gnnpipe.training.triple_ranking import Ranker, Ranking, Scorer, scorer_of

_ANSWERS = 10


class Completer:
    """Makes tables of predictions from one model and the triples that it was trained on."""

    def __init__(self, fitted: FittedModel, dataset: Dataset) -> None:
        assert isinstance(fitted.task, TripleTask)
        self.fitted, self.dataset = fitted, dataset
        self.views = fitted.task.triple_views(dataset, fitted.fold)
        # Its facts are those of all parts.
        self.view = self.views["test"]
        self.titles = [dataset.names.title(part) for part in ("src", "relation", "dst")]

    def table(self, source: Any, count: int | None, embeds: bool) -> pd.DataFrame:
        """Return what `predict` asks for. `source` is a file or DataFrame of queries, or None."""
        if embeds:
            if count:
                raise UserError("Ask for one of top_k and embeddings at a time.")
            return self.embeddings()
        if source is None:
            if count:
                raise UserError(
                    "top_k= needs the queries to complete. Add pairs=FILE, with rows of "
                    "(head, relation, ?) or (?, relation, tail)."
                )
            return self.examples()
        settings, known = self.fitted.pipeline.config["dataset"], {*self._names[0], *self._names[1]}
        queries = read_queries(source, self.dataset.names, settings, known)
        is_whole = (queries.texts != "").all(axis=1)
        if not is_whole.any():
            return self._completions(queries, count or _ANSWERS)
        if count or not is_whole.all():
            raise UserError(
                f"Data row {is_whole.argmax() + 1} of the pairs is a whole triple, so there is nothing "
                "to complete. Put ? for its head or tail; or give only whole triples, and no top_k."
            )
        triples, is_known = self._numbered(queries)
        ranks = _rank_columns(Ranker(self.view).rank(self._scorer, triples[is_known]))
        return self._with_queries(queries, ranks.set_index(np.flatnonzero(is_known)))

    def examples(self) -> pd.DataFrame:
        """Return a row for each of the user's, with its part and, if it is held out, its ranks."""
        dataset, task = self.dataset, self.fitted.task
        assert dataset.rows is not None and dataset.graph.types is not None  # noqa: PT018
        ids = task.scored_as(dataset, keeps_repeats=False)[dataset.rows.example]
        ends = output.id_columns(dataset, dataset.ends[ids], "triple")
        relations = np.array([relation.name for relation in dataset.graph.types.relations])
        columns = ends.iloc[:, 0], relations[task.labels(dataset, ids)], ends.iloc[:, 1]
        ranks = pd.concat(
            _rank_columns(self.ranking(stage)).set_index(self.views[stage].examples.ids)
            for stage in STAGES[1:]
        )
        results = ranks.reindex(ids).reset_index(drop=True)
        parts = self.fitted.fold.examples.parts(len(ids))[ids]
        results.insert(0, "part", np.array([*STAGES, "none"])[parts])
        return _joined(pd.DataFrame(dict(zip(self.titles, columns, strict=True))), results)

    def ranking(self, stage: Stage) -> Ranking:
        """Return the ranking that earned a held-out part's score."""
        return Ranker(self.views[stage]).rank(self._scorer, self.views[stage].triples)

    def embeddings(self) -> pd.DataFrame:
        """Return a row for each entity of training."""
        names = self._entities(np.arange(len(self._embeddings)))
        values = pd.DataFrame(self._embeddings.cpu().numpy()).add_prefix("embedding_")
        return pd.concat([pd.DataFrame({"entity": names}), values], axis=1)

    def _completions(self, queries: Queries, count: int) -> pd.DataFrame:
        """Return each query's best answers among those that the data does not have.

        An entity answers its own query only under a relation that has such a triple.
        """
        triples, is_known = self._numbered(queries)
        ranker, rows = Ranker(self.view), np.flatnonzero(is_known)
        heads, relations, tails = triples[rows].T
        asked = np.column_stack(
            [np.maximum(heads, tails), relations + (heads < 0) * ranker.num_relations, rows]
        )
        facts, tables = self.view.facts, []
        reflexive = facts[facts[:, 0] == facts[:, 2], 1]
        for some, scores in ranker.chunks(self._scorer, asked):
            scores[*ranker.known.of(some)] = -torch.inf
            barred = np.flatnonzero(~np.isin(some[:, 1] % ranker.num_relations, reflexive))
            scores[barred, some[barred, 0]] = -torch.inf
            best, answers = top_columns(scores, count)
            query, place = np.nonzero(best > -np.inf)
            found = {"answer": self._entities(answers[query, place]), "rank": place + 1}
            tables.append(pd.DataFrame(found | {"score": best[query, place]}, some[query, 2]))
        return self._with_queries(queries, pd.concat(tables))

    def _with_queries(self, queries: Queries, results: pd.DataFrame) -> pd.DataFrame:
        asked = pd.DataFrame(np.where(queries.texts == "", "?", queries.texts), columns=self.titles)
        return _joined(pd.concat([queries.others, asked], axis=1), results)

    def _numbered(self, queries: Queries) -> tuple[Array, Array]:
        """Return [rows, 3] numbers, with -1 for a missing end, and which rows the model can read."""
        entities, relations = self._names
        triples = np.column_stack(
            [
                names.get_indexer(pd.Index(texts))
                for names, texts in zip(
                    (entities, relations, entities), queries.texts.T, strict=True
                )
            ]
        )
        is_unknown = (triples < 0) & (queries.texts != "")
        is_known = ~is_unknown.any(axis=1)
        if is_unknown.any():
            problem = (
                f"{np.sum(~is_known):,} of the {len(triples):,} rows name an entity or a relation that "
                f"is in no training triple, such as '{queries.texts[is_unknown][0]}'"
            )
            if not is_known.any():
                raise UserError(f"{problem}. Write the names as the training triples do.")
            say(f"{problem}. They get no prediction.")
        return triples, is_known

    def _entities(self, numbers: Array) -> Any:
        """Return the names of the view's entities, in the type that the user gave them."""
        nodes = self.view.in_dataset(numbers)[:, None]
        return output.id_columns(self.dataset, nodes, "triple").iloc[:, 0].array

    @cached_property
    def _names(self) -> tuple[pd.Index, pd.Index]:
        """The entities and the relations of training, as text."""
        assert self.dataset.names.nodes is not None
        entities = id_texts(self.dataset.names.nodes[self.view.nodes])
        return pd.Index(entities), pd.Index(self.view.relations)

    @cached_property
    def _embeddings(self) -> torch.Tensor:
        fitted = self.fitted
        view = replace(self.view, examples=self.view.examples[np.arange(1)])
        return fitted.node_embeddings(encoded(view, self.dataset, fitted.schema, fitted.objective))

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_of(self.fitted.model.head, self._embeddings)


def _joined(given: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Put each given row before its results, which have its number as their index. It may have none."""
    given = given.rename(columns={name: f"{name}_given" for name in results})
    # Whole numbers stay so beside the rows without a result.
    whole = results.select_dtypes("integer").convert_dtypes()
    return given.join(results.assign(**whole)).reset_index(drop=True)


def _rank_columns(ranking: Ranking) -> pd.DataFrame:
    tails, heads = ranking.ranks.reshape(2, -1)
    return pd.DataFrame({"head_rank": heads, "tail_rank": tails})
