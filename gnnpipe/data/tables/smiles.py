"""`dataset=molecules`: a table with a column of SMILES."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Names, Rows
from gnnpipe.data.molecules import from_smiles
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.columns import read_labels
from gnnpipe.data.tables.options import TableOptions
from gnnpipe.data.tables.reader import reading
from gnnpipe.data.tables.row_ids import id_columns, read_ids, text_columns
from gnnpipe.data.tables.table import ColumnName

_ROWS_NAMED = 20


@dataclass(frozen=True, kw_only=True)
class Molecules(TableOptions):
    path: Path
    smiles: ColumnName | None

    def load(self) -> Dataset:
        with reading() as reader:
            table = self.open(reader, self.path, "graphs")
            self.refuse_unused({"graphs": table})
            free = list(range(len(table.names)))
            column = 0 if len(free) == 1 else roles.find(table, "smiles", self.smiles, free)
            if column is None:
                raise roles.ambiguous(table, "smiles", free)
            label_columns = self.label_columns(table, [c for c in free if c != column])
            labels = (
                read_labels(table, label_columns, self.spelling, self.missing)
                if label_columns
                else None
            )
            smiles, columns = table.fetch(table.text(column), ""), self.split_columns(table)
            others = id_columns(table, [column, *label_columns])
            ids = read_ids(table, {column: table.names[column]}, others, self.request)
            text_ids = text_columns(table, others)

        # Sorted, so that the order of the rows has no effect.
        ties = [] if labels is None else list(np.atleast_2d(labels.T))
        order = np.lexsort([*ties, np.unique(smiles, return_inverse=True)[1]])
        dataset, valid = from_smiles(smiles[order].tolist(), self.request.scaffolds)
        names = [table.names[c] for c in label_columns]
        say(f"Columns: smiles: {table.names[column]}; label: {', '.join(names)}")
        if len(invalid := np.sort(np.delete(order, valid)) + 1):
            shown = ", ".join(map(str, invalid[:_ROWS_NAMED])) + ", ..." * (
                len(invalid) > _ROWS_NAMED
            )
            say(f"  {table.title}: left out {len(invalid):,} invalid SMILES, in data rows {shown}")
        kept, example = order[valid], np.full(len(smiles), -1)
        example[kept] = np.arange(len(kept))
        return replace(
            dataset,
            labels=None if labels is None else labels[kept],
            columns=dataset.columns | {name: values[kept] for name, values in columns.items()},
            names=Names(None, smiles[kept], {"graph_id": table.names[column]}, tuple(names)),
            rows=Rows(example, ids),
            read_options={"smiles": table.names[column], "label": names, "text_ids": text_ids},
        )
