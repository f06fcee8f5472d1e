"""`dataset=triples`: a knowledge graph, as rows of (head, relation, tail)."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gnnpipe.console import say
from gnnpipe.data.dataset import Dataset, Request, Rows, Source, id_texts
from gnnpipe.data.tables.reader import Reader, reading
from gnnpipe.data.tables.table import ColumnName, Table, number_values
from gnnpipe.data.tables.triple_tables import ROLES, TripleColumns
from gnnpipe.data.typed import EdgeSet, NodeSet, typed_dataset
from gnnpipe.errors import UserError, listing
from gnnpipe.graph import offsets
from gnnpipe.graph.types import Relation
from gnnpipe.hints import Array
from gnnpipe.splits.split import STAGES, Split

_ENTITY = "entity"
_FILE_NAMES = ("train",), ("valid", "val", "validation", "dev"), ("test",)
_MOST_RELATIONS = np.iinfo(np.int16).max


@dataclass(frozen=True, kw_only=True)
class Triples(Source):
    """A folder with a file for each part of the split, or one table.

    Each row is an example. Repeated rows share one edge, and names are matched exactly.
    """

    request: Request
    path: Path
    head: ColumnName | None = None
    relation: ColumnName | None = None
    tail: ColumnName | None = None
    # A list, because messages about unclear headers suggest `dataset.header=[]`.
    header: bool | list[str] | None = None
    encoding: str = "utf-8"

    def load(self) -> Dataset:
        finder, sources = TripleColumns((self.head, self.relation, self.tail)), _parts(self.path)
        with reading() as reader:
            tables = self._open(reader, finder, list(sources.values()))
            first, columns = tables[0], finder.find(tables[0])
            (entities, ends), (relations, kinds) = (
                _codes(tables, chosen) for chosen in (columns[::2], columns[1:2])
            )
            split_columns = self._split_columns(tables)
            types = {"src": first.as_given(columns[0]).dtype} if first.frame is not None else {}
        self._say_columns(first, columns)
        triples = np.column_stack([ends[:, 0], kinds[:, 0], ends[:, 1]])
        dataset, order = _as_dataset(triples, entities, relations)
        stage = np.repeat(list(sources), [table.rows for table in tables])[order]
        titles = [first.names[c] for c in columns] if first.has_header else ROLES
        names = dict(zip(("src", "relation", "dst"), titles, strict=True))
        return replace(
            dataset,
            columns={name: values[order] for name, values in split_columns.items()},
            public=[Split.from_parts(np.arange(len(order)), stage)] if len(tables) > 1 else [],
            names=replace(dataset.names, titles=names, types=types),
        )

    def _open(self, reader: Reader, finder: TripleColumns, sources: list[Any]) -> list[Table]:
        """Read the tables. The first, which is the largest, settles whether they have headers."""
        header = None if self.header is None else bool(self.header)
        first = finder.open(reader, sources[0], "triples", header, self.encoding)
        others = [
            finder.open(reader, source, "triples", first.has_header, self.encoding)
            for source in sources[1:]
        ]
        for table in others:
            if table.names != first.names:
                raise UserError(
                    f"{table.title} has the columns {listing(table.names)}, and {first.title} has "
                    f"{listing(first.names)}. Give all parts the same columns."
                )
        return [first, *others]

    def _split_columns(self, tables: list[Table]) -> dict[str, Array]:
        if (name := self.request.split_column) is None:
            return {}
        column = tables[0].require(int(name) if name.isdigit() else name)
        return {name: np.concatenate([t.fetch(t.text(column), "").astype(str) for t in tables])}

    def _say_columns(self, table: Table, columns: list[int]) -> None:
        used = (
            f"head, relation and tail are the columns {listing([table.names[c] for c in columns])}"
        )
        others = [name for k, name in enumerate(table.names) if k not in columns]
        unused = [name for name in others if name != self.request.split_column]
        say(f"  {table.title}: {used}" + (f"; not used: {listing(unused)}" if unused else ""))


def _parts(source: Any) -> dict[int, Any]:
    """Return the source of each part that there is, by its position in `STAGES`."""
    if not isinstance(source, Path) or not source.is_dir():
        return {0: source}
    files = sorted(path for path in source.iterdir() if path.is_file())
    found: dict[int, Path] = {}
    for index, names in enumerate(_FILE_NAMES):
        own = [path for path in files if path.name.lower().partition(".")[0] in names]
        if len(own) > 1:
            raise UserError(
                f"{source} has several files for the {STAGES[index]} part: "
                f"{listing([path.name for path in own])}. Keep one."
            )
        found |= {index: own[0]} if own else {}
    if 0 not in found:
        raise UserError(
            f"{source} has no train.txt. Give a folder with train.txt, valid.txt and test.txt, or "
            "one file of triples."
        )
    return found


def _codes(tables: list[Table], columns: list[int]) -> tuple[Array, Array]:
    """Return the sorted names in some columns, and [rows, columns]: each cell's index there."""
    cells = [(table, column) for column in columns for table in tables]
    names, codes = number_values(cells)
    for (table, column), found in zip(cells, codes, strict=True):
        if (found < 0).any():
            raise UserError(
                f"{table.where(int(found.argmin()), column)} is empty. Each row needs a head, a "
                "relation and a tail: complete it or remove it."
            )
    return names, np.concatenate(codes).reshape(len(columns), -1).T


def _as_dataset(triples: Array, entities: Array, relations: Array) -> tuple[Dataset, Array]:
    """Return a dataset whose examples are the sorted triples, and the row that each came from."""
    if len(relations) > _MOST_RELATIONS:
        raise UserError(
            f"The triples have {len(relations):,} relations, and the limit is {_MOST_RELATIONS:,}. "
            "Check that dataset.relation names the right column."
        )
    order = np.lexsort(triples.T[[2, 0, 1]])
    triples = triples[order]
    is_new = np.append(True, np.diff(triples, axis=0).any(axis=1))
    edges = triples[is_new]
    by_relation = np.split(edges[:, ::2], offsets(np.bincount(edges[:, 1]))[1:-1])
    dataset = typed_dataset(
        [NodeSet(_ENTITY, len(entities), ids=entities)],
        [
            EdgeSet(Relation(_ENTITY, name, _ENTITY), pairs)
            for name, pairs in zip(id_texts(relations).tolist(), by_relation, strict=True)
        ],
    )
    pairs, edge_of = np.ascontiguousarray(triples[:, ::2]), is_new.cumsum() - 1
    return replace(dataset, pairs=pairs, edge_of=edge_of, rows=Rows(order.argsort())), order
