"""A fitted model applied to one dataset: the run's own, or new data."""

from collections.abc import Iterator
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
from gnnpipe.inference.fitted import FittedModel
from gnnpipe.inference.pair_head import pair_head
from gnnpipe.inference.top_links import top_links
from gnnpipe.splits.split import STAGES
from gnnpipe.tasks.view import Examples, View
from gnnpipe.tasks.visibility import Visibility
from gnnpipe.training.encoding import encoded


class Predictor:
    """`is_own` says whether the dataset is the one that the model was trained on."""

    def __init__(self, fitted: FittedModel, dataset: Dataset, is_own: bool) -> None:
        self.fitted, self.dataset, self.is_own = fitted, dataset, is_own
        self.task, self.labels = fitted.task, fitted.schema.labels
        self.visibility = Visibility(
            self.task, self._with_labels(dataset), fitted.pipeline.setting, fitted.fold, not is_own
        )

    def examples(self) -> pd.DataFrame:
        """Return a row for each of the user's, in their order, and then any evaluation negatives."""
        dataset = self.dataset
        scored_as = self.task.scored_as(dataset, self.visibility.keeps_repeats)
        tables, ids, negatives = [], [], []
        for part, view in self._parts(np.unique(scored_as)):
            table, is_real = self._table(view, part), view.examples.ids >= 0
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
        x = encode(pairs.x, pairs.columns, fitted.schema.edge_columns)
        examples = Examples(np.full(count, -1), pairs.ends, np.zeros(count), x, time)
        table = self._table(replace(self._view(), examples=examples), None)
        return output.without_blank_columns(
            output.in_row_order(table, Rows(np.arange(count), pairs.ids))
        )

    def embeddings(self) -> pd.DataFrame:
        """Return those of the nodes or, for task=graph, the mean of each graph's."""
        view = self._view()
        h, graph = self.fitted.node_embeddings(view).cpu().numpy(), view.graph
        level: Level = "graph" if self.task.level == "graph" else "node"
        if level == "graph":
            totals = incidence(graph.graph_of, len(graph.sizes)) @ h
            h = (totals / graph.sizes.clip(min=1)[:, None]).astype(np.float32)
        ids = output.id_columns(self.dataset, np.arange(len(h))[:, None], level)
        table = pd.concat([ids, pd.DataFrame(h).add_prefix("embedding_")], axis=1)
        return output.in_row_order(table, None if self.task.scores_pairs else self.dataset.rows)

    def top_links(self, count: int) -> pd.DataFrame:
        if self.task.level != "link":
            raise UserError(f"top_k= is for task=link; this run has task={self.task.level}.")
        view = self._view()
        h = self.fitted.node_embeddings(view)
        head = pair_head(self.fitted.model, self.fitted.chain, view)
        with self.fitted.pipeline.runtime.computing():
            pairs, rank, scores = top_links(head, h, view, count)
        values = {"rank": rank} | output.predictions(scores[:, None], self.labels, ())
        return output.id_columns(self.dataset, pairs, "link").assign(**values)

    def test_view(self) -> View:
        if not self.is_own:
            raise UserError("The data has changed since this run was trained.")
        return self._encoded(self.task.views(self.visibility)["test"])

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
        if self.fitted.chain.reads_labels and not len(view.known):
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

    def _table(self, view: View, part: str | None) -> pd.DataFrame:
        examples, targets = view.examples, tuple(self.fitted.trained_on["labels"])
        anchors = examples.anchors if view.level == "graph" else view.in_dataset(examples.anchors)
        values = output.predictions(self.fitted.outputs(view), self.labels, targets)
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
        if view.history is not None:
            return np.zeros(len(anchors), bool)
        if view.level == "link":
            shown = view.graph.edges
        else:
            shown = view.known.anchors[: None if self.fitted.chain.reads_labels else 0]
        if self.task.scores_pairs:
            return np.isin(view.graph.twin_keys(anchors), view.graph.twin_keys(shown))
        return np.isin(anchors[:, 0], shown[:, 0])
