"""The part that each column of the tables plays."""

from typing import Any

from gnnpipe.console import say
from gnnpipe.data.dataset import Names
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.columns import Feature, read_features
from gnnpipe.data.tables.nodes import Numbering
from gnnpipe.data.tables.options import GraphOptions, Role, listed
from gnnpipe.data.tables.table import ColumnName, Table
from gnnpipe.errors import UserError, unknown


class ColumnRoles:
    """A column that plays no part is a feature."""

    def __init__(self, options: GraphOptions, tables: dict[Role, Table], own: Role) -> None:
        self.options, self.tables, self.own = options, tables, own
        self.free = {role: list(range(len(table.names))) for role, table in tables.items()}
        self.asked_for = self._anywhere(options.features or [])
        self._anywhere(options.ignore)
        predicting, table = options.request.kinds is not None, tables.get(own)

        def named(role: Role, part: str, guess: bool = True) -> int | None:
            given = getattr(options, part)
            if given is None and (predicting or not guess):
                return None
            return self._take(role, roles.find(tables[role], part, given, self.free[role]))

        # What the user names goes first, so that no guess can take it.
        if table is not None:
            for name in (*listed(options.label), *listed(options.request.split_column)):
                self._take(own, table.position(name))
        many = options.graph_id is not None or own == "graphs" or "graphs" in tables
        graph_id = {role: named(role, "graph_id") for role in tables}
        if lacking := [
            role
            for role in tables
            if graph_id[role] is None and (many or graph_id["edges"] is not None)
        ]:
            raise roles.ambiguous(tables[lacking[0]], "graph_id", self.free[lacking[0]])
        self.graph_id = {
            role: c
            for role, c in graph_id.items()
            if c is not None and graph_id["edges"] is not None
        }
        self.weight = named("edges", "weight")
        absent = table is None or (
            predicting and table.position(options.time or "") is None and options.time != 0
        )
        self.time = None if absent else named(own, "time", guess=own == "edges")
        self.ends = roles.ends(tables["edges"], options.src, options.dst, self.free["edges"])
        for end in self.ends:
            self._take("edges", end)
        self.id = None
        if (nodes := tables.get("nodes")) is not None:
            found = (
                roles.id_column(nodes, self.free["nodes"], tables["edges"], self.ends)
                if options.id is None
                else nodes.require(options.id)
            )
            self.id = self._take("nodes", found)
        self.labels = (
            []
            if table is None or options.request.level == "link"
            else options.label_columns(table, self.free[own])
        )
        inputs = {"nodes": [self.id], "edges": [*self.ends, self.weight]}.get(
            own, []
        ) + self.asked_for.get(own, [])
        for column in self.labels:
            if self._take(own, column) in inputs:
                raise UserError(
                    f"The label '{tables[own].names[column]}' cannot also be an id, a weight or a feature."
                )

    def features(self, role: Role) -> list[Feature]:
        options, replayed = self.options, self.options.request.kinds
        kinds = (
            None
            if replayed is None
            else {k: v for k, v in replayed[role].items() if k != "node_features"}
        )
        if role not in self.tables:
            if kinds:
                raise UserError(
                    f"The model was trained with the columns {list(kinds)}. Set dataset.{role}."
                )
            return []
        asked_for = options.features is not None
        columns = self.asked_for[role] if asked_for else self.free[role]
        return read_features(
            self.tables[role], columns, options.spelling, asked_for, kinds, dense=role == "edges"
        )

    def settled(self) -> dict[str, Any]:
        edges = self.tables["edges"].names
        own = self.tables[self.own].names if self.own in self.tables else []
        return {
            "src": edges[self.ends[0]],
            "dst": edges[self.ends[1]],
            "id": None if self.id is None else self.tables["nodes"].names[self.id],
            "graph_id": edges[self.graph_id["edges"]] if self.graph_id else None,
            "label": [own[column] for column in self.labels],
            "time": None if self.time is None else own[self.time],
            "weight": None if self.weight is None else edges[self.weight],
        }

    def names(self, numbering: Numbering) -> Names:
        settled = self.settled()
        titles = {
            k: v for k in ("src", "dst", "id", "graph_id") if (v := settled[k]) and not v.isdigit()
        }
        return Names(numbering.ids, numbering.graph_ids, titles, tuple(settled["label"]))

    def report(self) -> None:
        parts = {part: ", ".join(listed(names)) for part, names in self.settled().items() if names}
        say("Columns: " + "; ".join(f"{part}: {names}" for part, names in parts.items()))
        if unused := [
            self.tables["graphs"].names[column] for column in self.free.get("graphs", ())
        ]:
            title = self.tables["graphs"].title
            say(f"  {title}: left out (whole graphs take no features): {', '.join(unused)}")

    def _take(self, role: Role, column: int | None) -> int | None:
        if column in self.free[role]:
            self.free[role].remove(column)
        return column

    def _anywhere(self, names: list[ColumnName]) -> dict[Role, list[int]]:
        """A name counts in every table that has it, and a position in the task's own table."""
        found: dict[Role, list[int]] = {role: [] for role in self.tables}
        for name in names:
            searched = {
                r: t for r, t in self.tables.items() if isinstance(name, str) or r == self.own
            }
            hits = {
                role: c
                for role, table in searched.items()
                if (c := table.position(name)) is not None
            }
            if not hits and self.options.request.kinds is None:
                raise unknown(
                    "column", name, (n for table in searched.values() for n in table.names)
                )
            for role, column in hits.items():
                self._take(role, column)
                found[role].append(column)
        return found
