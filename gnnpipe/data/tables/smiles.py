"""`dataset=molecules`: a table with a column of SMILES, or an SDF file."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Names, Rows
from gnnpipe.data.molecules import from_smiles, is_sdf, read_sdf
from gnnpipe.data.processed import processed_once
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.columns import Feature, FeatureReader, as_one_array, say_columns
from gnnpipe.data.tables.labels import read_labels
from gnnpipe.data.tables.options import TableOptions, listed
from gnnpipe.data.tables.reader import reading
from gnnpipe.data.tables.row_ids import id_columns, read_ids, text_columns
from gnnpipe.data.tables.table import ColumnName, Table
from gnnpipe.data.tables.text import TextModel
from gnnpipe.data.tables.values import Spelling
from gnnpipe.data.tables.weights import with_sample_weights
from gnnpipe.errors import UserError
from gnnpipe.graph import rows
from gnnpipe.hints import Array

_ROWS_NAMED = 20


@dataclass(frozen=True, kw_only=True)
class Molecules(TableOptions):
    """Other columns are features only if `features` lists them, since most are other measurements."""

    path: Path
    smiles: ColumnName | None

    def load(self) -> Dataset:
        with reading() as reader:
            if is_sdf(self.path):
                records = read_sdf(self.path.expanduser())
                title = f"the SDF file {self.path.name}"
                return self._read(reader.from_records(records, title, ["smiles"]))
            return self._read(self.open(reader, self.path, "graphs"))

    def _read(self, table: Table) -> Dataset:
        self.refuse_unused({"graphs": table})
        free, spelling = list(range(len(table.names))), self.spelling("graphs")
        column = 0 if len(free) == 1 else roles.find(table, "smiles", self.smiles, free)
        if column is None:
            raise roles.ambiguous(table, "smiles", free)
        named = self.features, self.text, self.sample_weight, self.request.split_column
        taken = {column, *(table.position(name) for names in named for name in listed(names))}
        label_columns = self.label_columns(
            table, [c for c in free if c not in taken and table.names[c] != "molecule_id"]
        )
        names = [table.names[c] for c in label_columns]
        say(f"Columns: smiles: {table.names[column]}; label: {', '.join(names)}")
        labels = None
        if label_columns:
            labels = read_labels(table, label_columns, spelling, self.missing, self.request.classes)
        features = self._features(table, spelling, label_columns)
        unused = [table.names[c] for c in free if c not in {*taken, *label_columns}]
        say_columns(table, "left out (not in dataset.features)", unused)

        smiles, x = table.fetch(table.text(column), ""), as_one_array(features)
        dataset, kept = self._valid_molecules(table, smiles, [x, labels])
        example = np.full(len(smiles), -1)
        example[kept] = np.arange(len(kept))
        others = id_columns(
            table, [column, *label_columns, *(table.require(c.name) for c, _ in features)]
        )
        columns = {name: values[kept] for name, values in self.split_columns(table).items()}
        dataset = replace(
            dataset,
            labels=rows(labels, kept),
            graph_x=rows(x, kept),
            graph_columns=tuple(found for found, _ in features),
            columns=dataset.columns | columns,
            names=Names(None, smiles[kept], {"graph_id": table.names[column]}, tuple(names)),
            rows=Rows(
                example, read_ids(table, {column: table.names[column]}, others, self.request)
            ),
            read_options={
                "smiles": table.names[column],
                "label": names,
                "text_ids": text_columns(table, others),
                "formats": {"graphs": spelling.formats},
            },
        )
        if self.sample_weight is None:
            return dataset
        return with_sample_weights(dataset, self, table, kept, spelling)

    def _features(self, table: Table, spelling: Spelling, labels: list[int]) -> list[Feature]:
        text_model = TextModel.named(self.text_model, self.request.cache)
        reader = FeatureReader(table, spelling, dense=True, text_model=text_model)
        if self.request.kinds is not None:
            return reader.replay(self.request.kinds["graphs"])
        columns, text = (list(map(table.require, listed(n))) for n in (self.features, self.text))
        if both := set(labels) & {*columns, *text}:
            raise UserError(f"The label '{table.names[min(both)]}' cannot also be a feature.")
        features = reader.choose(columns, asked_for=True, text=text)
        if text_model is not None:
            text_model.check_used()
        return features

    def _valid_molecules(
        self, table: Table, smiles: Array, values: list[Array | None]
    ) -> tuple[Dataset, Array]:
        """Return the molecules and their rows, sorted so that the order of the rows has no effect."""
        ties = [column for a in values[::-1] if a is not None for column in np.atleast_2d(a.T)]
        order = np.lexsort([*ties, np.unique(smiles, return_inverse=True)[1]])
        given = smiles[order].tolist(), self.request.scaffolds
        dataset, valid = processed_once(self.request.cache, given, lambda: from_smiles(*given))
        if len(invalid := np.sort(np.delete(order, valid)) + 1):
            shown = ", ".join(map(str, invalid[:_ROWS_NAMED])) + ", ..." * (
                len(invalid) > _ROWS_NAMED
            )
            say(f"  {table.title}: left out {len(invalid):,} invalid SMILES, in data rows {shown}")
        return dataset, order[valid]
