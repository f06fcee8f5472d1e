"""A run's models applied to one dataset: the run's own, or new data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Rows
from gnnpipe.data.encoding import encode
from gnnpipe.data.tables.pairs import read_pairs
from gnnpipe.errors import UserError
from gnnpipe.graph import Level, incidence, rows
from gnnpipe.hints import Array
from gnnpipe.inference import output
from gnnpipe.inference.calibration import Calibration
from gnnpipe.inference.ensemble import Ensemble
from gnnpipe.inference.estimate import Estimate
from gnnpipe.inference.fitted import FittedModel
from gnnpipe.inference.own_labels import estimate_unseen
from gnnpipe.inference.pair_head import pair_head
from gnnpipe.inference.reranking import num_proposed, reranked
from gnnpipe.inference.threshold import Threshold
from gnnpipe.splits.split import STAGES, Stage
from gnnpipe.tasks.view import Examples, View
from gnnpipe.tasks.visibility import Visibility
from gnnpipe.training.encoding import encoded
from gnnpipe.training.top_links import top_links


class Predictor:
    """Makes tables of predictions. The first fold says which part each row belongs to.

    Args:
        fitted: The model that reads the data, and gives embeddings and top links.
        is_own: Whether the dataset is the one that the models were trained on.
        ensembles: The models to average, for each fold from that of `fitted` on. By default it is
            `fitted` alone, uncalibrated.
    """

    def __init__(
        self,
        fitted: FittedModel,
        dataset: Dataset,
        is_own: bool,
        ensembles: Sequence[Ensemble] = (),
        threshold: Threshold | None = None,
    ) -> None:
        self.fitted, self.dataset, self.is_own, self.threshold = fitted, dataset, is_own, threshold
        self.ensemble, *others = ensembles or [Ensemble(fitted, [(fitted, 1)])]
        self.other_folds = [
            Predictor(one.first, dataset, is_own, [one], threshold)
            for one in others
            # A fold that never met a rare class has other outputs.
            if one.first.schema.labels.classes == fitted.schema.labels.classes
        ]
        self.task, self.labels = fitted.task, fitted.schema.labels
        self.visibility = Visibility(
            self.task, self._with_labels(dataset), fitted.pipeline.setting, fitted.fold, not is_own
        )

    def examples(self) -> pd.DataFrame:
        """Return a row for each of the user's, in their order, and then any evaluation negatives."""
        dataset = self.dataset
        scored_as = self.task.scored_as(dataset, self.visibility.keeps_repeats)
        tables, ids, negatives = [], [], []
        parts = list(self._parts(np.unique(scored_as)))
        for (part, view), estimate in zip(parts, self._over_folds(parts), strict=True):
            table, is_real = self._table(view, part, estimate), view.examples.ids >= 0
            tables.append(table[is_real])
            ids.append(view.examples.ids[is_real])
            negatives += [] if is_real.all() else [self._negative_rows(table[~is_real], view)]
        position = np.empty(len(scored_as), np.int64)
        position[np.concatenate(ids)] = np.arange(sum(map(len, ids)))
        table = pd.concat(tables, ignore_index=True).iloc[position[scored_as]]
        # A row that shares another's prediction may still be written the other way round.
        anchors = self.task.anchors(dataset, np.arange(len(table)))
        table = table.reset_index(drop=True).assign(
            **output.id_columns(dataset, anchors, self.task.level)
        )
        table = output.stacked([output.in_row_order(table, dataset.rows), *negatives])
        return output.without_blank_columns(table)

    def given_pairs(self, source: Any) -> pd.DataFrame:
        """Return a row for each pair of a file or DataFrame. One without a time comes after all."""
        if not self.task.scores_pairs:
            raise UserError(
                f"pairs= is for task=edge and task=link; this run has task={self.task.level}."
            )
        fitted, is_timed = self.fitted, self.visibility.is_timed
        settings = fitted.pipeline.config["dataset"]
        pairs = read_pairs(source, self.dataset, settings, fitted.request, is_timed)
        count = len(pairs.ends)
        time = np.full(count, np.inf) if pairs.time is None and is_timed else pairs.time

        def view_of(fold: Predictor) -> View:
            x = encode(pairs.x, pairs.columns, fold.fitted.schema.edge_columns)
            examples = Examples(np.full(count, -1), pairs.ends, np.zeros(count), x, time)
            return replace(fold._view(), examples=examples)

        estimate = self._estimate(view := view_of(self))
        for number, fold in enumerate(self.other_folds, 2):
            other = fold._estimate(view_of(fold)).converted(fold.labels, self.labels)
            estimate = estimate.mixed(other, 1 / number, self.labels)
        table = self._table(view, None, estimate)
        return output.without_blank_columns(
            output.in_row_order(table, Rows(np.arange(count), pairs.ids))
        )

    def embeddings(self) -> pd.DataFrame:
        """Return those of the nodes or, for task=graph, the mean of each graph's."""
        if self.dataset.nodes is not None and self.visibility.is_timed:
            view = self._view(np.arange(len(self.dataset.nodes)))
            ids = output.id_columns(self.dataset, view.examples.anchors, "node")
            values = pd.DataFrame(self.fitted.example_embeddings(view)).add_prefix("embedding_")
            return output.in_row_order(pd.concat([ids, values], axis=1), self.dataset.rows)
        view = self._view()
        h, graph = self.fitted.node_embeddings(view).cpu().numpy(), view.graph
        level: Level = "graph" if self.task.level == "graph" else "node"
        if level == "graph":
            totals = incidence(graph.graph_of, len(graph.sizes)) @ h
            h = (totals / graph.sizes.clip(min=1)[:, None]).astype(np.float32)
        shown = np.arange(len(h)) if self.dataset.nodes is None else self.dataset.nodes
        ids = output.id_columns(self.dataset, shown[:, None], level)
        table = pd.concat([ids, pd.DataFrame(h[shown]).add_prefix("embedding_")], axis=1)
        return output.in_row_order(table, None if self.task.scores_pairs else self.dataset.rows)

    def top_links(self, count: int, part: Stage | None = None) -> pd.DataFrame:
        """Return each source's best new links, given all edges or those that `part` saw."""
        if self.task.level != "link":
            raise UserError(f"top_k= is for task=link; this run has task={self.task.level}.")
        if part and (not self.is_own or self.visibility.is_timed):
            raise UserError(
                "part= needs the run's own data, and a split that is not by time. Remove it."
            )
        view = self._encoded(self.task.views(self.visibility)[part]) if part else self._view()
        h = self.fitted.node_embeddings(view)
        head = pair_head(self.fitted.model, self.fitted.chain, view)
        is_alone = len(self.ensemble.members) == 1 and self.ensemble.members[0][0] is self.fitted
        with self.fitted.pipeline.runtime.computing():
            pairs, rank, scores = top_links(
                head, h, view, count if is_alone else num_proposed(count)
            )
        calibration = self.ensemble.calibration
        if not is_alone:
            (pairs, rank, scores), calibration = (
                reranked(self.ensemble, view, pairs, count),
                Calibration(),
            )
        estimate = calibration.estimate(scores[:, None])
        values = {"rank": rank} | output.predictions(estimate, self.labels, ())
        return output.id_columns(self.dataset, view.in_dataset(pairs), "link").assign(**values)

    def test_view(self) -> View:
        if not self.is_own:
            raise UserError("The data has changed since this run was trained.")
        return self._encoded(self.task.views(self.visibility)["test"])

    def _estimate(self, view: View) -> Estimate:
        return estimate_unseen(self.ensemble, view, self.threshold)

    def _over_folds(self, parts: list[tuple[str, View]]) -> list[Estimate]:
        """Return each part's estimate, averaged over the folds that hold an example in that part.

        So no model that learned from a row has a say in that row as a held-out one.
        """
        estimates = [self._estimate(view) for _, view in parts]
        if not self.other_folds:
            return estimates
        # So that every part has a spread, also one that a single model scores.
        estimates = [estimate.mixed(estimate, 0, self.labels) for estimate in estimates]
        counts = [np.ones((len(view.examples), 1)) for _, view in parts]
        scored = np.unique(np.concatenate([view.examples.ids for _, view in parts]))
        for fold in self.other_folds:
            for their_part, theirs in fold._parts(scored[scored >= 0]):
                position = np.full(self.dataset.num_examples(self.task.level) + 1, -1)
                position[theirs.examples.ids] = np.arange(len(theirs.examples))
                position[-1] = -1  # negatives have the id -1, and belong to one fold
                for index, (part, view) in enumerate(parts):
                    at = position[view.examples.ids]
                    if part == their_part and (is_shared := at[:, None] >= 0).any():
                        other = fold._estimate(theirs).converted(fold.labels, self.labels)[at]
                        counts[index] += is_shared
                        share = is_shared / counts[index]
                        estimates[index] = estimates[index].mixed(other, share, self.labels)
        return estimates

    def _parts(self, examples: Array) -> Iterator[tuple[str, View]]:
        """On the run's own data, each part is scored from the graph that its stage saw."""
        if not self.is_own:
            if self.task.level == "link" and self.dataset.labels is None:
                raise UserError(
                    "Which links of the new graph should be scored? Give pairs=FILE or top_k=10."
                )
            yield "new", self._view(examples)
            return
        for stage, view in self.task.views(self.visibility).items():
            examples = examples[~np.isin(examples, view.examples.ids)]
            yield stage, self._encoded(view)
        parts = self.fitted.fold.examples.parts(self.dataset.num_examples(self.task.level))[
            examples
        ]
        for index in np.unique(parts).tolist():
            yield "none" if index < 0 else STAGES[index], self._view(examples[parts == index])

    def _view(self, ids: Array | None = None) -> View:
        """Return the view for examples of no stage."""
        examples = self.task.examples(self.visibility.dataset, np.arange(0) if ids is None else ids)
        view = self.visibility.of_predictions(examples)
        if self.ensemble.reads_labels and not len(view.known):
            say(
                "This model reads the labels nearby (known_labels), and this data has none, so it "
                "will do worse than on its test part. Give the labels that are known, or train "
                "with split=inductive."
            )
        return self._encoded(view)

    def _encoded(self, view: View) -> View:
        return encoded(view, self.dataset, self.fitted.schema, self.fitted.objective)

    def _with_labels(self, dataset: Dataset) -> Dataset:
        """Return the dataset with blank labels of the model's kind, if it has none."""
        classes, labels = self.labels.classes, dataset.labels
        is_text = bool(classes) and isinstance(classes[0], str)
        if self.task.level == "link" or (
            labels is not None and (labels.dtype.kind == "U") == is_text
        ):
            return dataset
        if len(dataset.labelled):
            raise UserError(
                "The labels here are of another kind (text or numbers) than in training."
            )
        shape = dataset.num_examples(self.task.level), *(() if classes else (self.labels.outputs,))
        return replace(dataset, labels=np.full(shape, "" if is_text else np.nan))

    def _table(self, view: View, part: str | None, estimate: Estimate) -> pd.DataFrame:
        examples, targets = view.examples, tuple(self.fitted.trained_on["labels"])
        anchors = examples.anchors if view.level == "graph" else view.in_dataset(examples.anchors)
        values = output.predictions(estimate, self.labels, targets, self.threshold)
        if part is not None:
            is_real, ids = examples.ids >= 0, examples.ids.clip(min=0)
            truth = rows(self.dataset.labels, ids)
            if view.level == "link":
                truth = np.where(is_real, self.task.labels(self.dataset, ids), 0)
            values |= output.true_labels(truth, self.labels, targets) | {"part": part}
        values["saw_own_label"] = self._saw_own_label(view)
        ids = output.id_columns(self.dataset, anchors, view.level)
        return pd.concat([ids, pd.DataFrame(values)], axis=1)

    def _negative_rows(self, table: pd.DataFrame, view: View) -> pd.DataFrame:
        """Give timed negatives the time of their link, as the user wrote it."""
        dataset, title = self.dataset, self.dataset.names.title("time")
        if view.history is None or dataset.rows is None or title not in dataset.rows.ids:
            return table
        assert dataset.time is not None and view.examples.time is not None  # noqa: PT018
        used = np.flatnonzero(dataset.rows.example >= 0)
        times, first = np.unique(dataset.time[dataset.rows.example[used]], return_index=True)
        row = used[first][times.searchsorted(view.examples.time[view.examples.ids < 0])]
        return table.assign(**{title: dataset.rows.ids[title].array[row]})

    def _saw_own_label(self, view: View) -> Array:
        anchors = view.examples.anchors
        if view.history is not None or view.level != "link":
            return np.zeros(len(anchors), bool)
        return np.isin(view.graph.twin_keys(anchors), view.graph.twin_keys(view.graph.edges))
