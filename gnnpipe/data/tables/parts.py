"""The role that each column of the tables plays."""

from typing import Any

from gnnpipe.console import say
from gnnpipe.data.dataset import Names
from gnnpipe.data.tables import roles
from gnnpipe.data.tables.columns import Feature, FeatureReader, say_columns
from gnnpipe.data.tables.labels import read_labels, read_link_labels
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.nodes import Numbering
from gnnpipe.data.tables.options import GraphOptions, Role, listed
from gnnpipe.data.tables.table import ColumnName, Table
from gnnpipe.data.tables.text import TextModel
from gnnpipe.errors import UserError, unknown
from gnnpipe.hints import Array

_LINK_LABELS = (*roles.USUAL["label"], "link", "linked", "islink", "exists")


class ColumnRoles:
    """A column that plays no role is a feature."""

    def __init__(self, options: GraphOptions, tables: dict[Role, Table], own: Role) -> None:
        self.options, self.tables, self.own = options, tables, own
        self.free = {role: list(range(len(table.names))) for role, table in tables.items()}
        self.asked_for = self._anywhere(options.features or [])
        self.ignored = self._anywhere(options.ignore)
        self.text = self._anywhere(listed(options.text))
        self.spellings = {role: options.spelling(role) for role in tables}
        self.text_model = TextModel.named(options.text_model, options.request.cache)
        predicting, table = options.request.kinds is not None, tables.get(own)

        def named(role: Role, part: str, guess: bool = True) -> int | None:
            given = getattr(options, part)
            if given is None and (predicting or not guess):
                return None
            return self._take(role, roles.find(tables[role], part, given, self.free[role]))

        # What the user names goes first, so that no guess can take it.
        if table is not None:
            for name in (
                *listed(options.label),
                *listed(options.request.split_column),
                *listed(options.sample_weight),
            ):
                self._take(own, table.position(name))
        self.types = self._type_columns()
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
        self.time = self._times(predicting)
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
        self.labels: list[int] = []
        self._link_labels: Array | None = None
        if table is not None and options.request.level == "link":
            self._find_link_labels(table)
        elif table is not None:
            self.labels = options.label_columns(table, self.free[own])
        inputs = (
            {"nodes": [self.id], "edges": [*self.ends, self.weight]}.get(own, [])
            + self.asked_for.get(own, [])
            + self.text.get(own, [])
            + [self.types.get(own)]
        )
        for column in self.labels:
            if self._take(own, column) in inputs:
                raise UserError(
                    f"The label '{tables[own].names[column]}' cannot also be an id, a weight or a feature."
                    + " Nor can it be a type." * (column == self.types.get(own))
                )

    def _type_columns(self) -> dict[Role, int]:
        """Return the column of node types and that of edge types, where they are named."""
        named: dict[Role, Any] = {"nodes": self.options.node_type, "edges": self.options.edge_type}
        if named["nodes"] is not None and "nodes" not in self.tables:
            raise UserError(
                "dataset.node_type names a column of the node table. Set dataset.nodes."
            )
        if named["nodes"] is not None and self.options.bipartite:
            raise UserError(
                "With dataset.node_type, an id names one node whatever its type, and with "
                "dataset.bipartite=true one on each side. Set only one of them."
            )
        found = {role: self.tables[role].require(n) for role, n in named.items() if n is not None}
        for role, column in found.items():
            self._take(role, column)
        return found

    def _find_link_labels(self, table: Table) -> None:
        """Find a column of 0 and 1, which tells known non-links from links."""
        options, is_named = self.options, bool(listed(self.options.label))
        if is_named or options.request.kinds is not None:
            columns = options.label_columns(table, [])
        else:
            columns = [c for c in self.free["edges"] if simplified(table.names[c]) in _LINK_LABELS]
        if len(columns) > 1 and is_named:
            raise UserError(
                "task=link takes one dataset.label: a column of 1 for a link and 0 for none."
            )
        for column in columns[:1]:
            self._link_labels = read_link_labels(table, column, self.spellings["edges"], is_named)
            self.labels = [] if self._link_labels is None else [column]

    def read_labels(self) -> Array | None:
        """Return the label of each row of the task's own table."""
        options = self.options
        if not self.labels or options.request.level == "link":
            return self._link_labels
        table, spelling = self.tables[self.own], self.spellings[self.own]
        return read_labels(table, self.labels, spelling, options.missing, options.request.classes)

    def _times(self, predicting: bool) -> dict[Role, int]:
        """Return each table's time column. Those of the graph count only if the examples have one."""
        options, own = self.options, self.own
        named: dict[Role, ColumnName | None] = {
            "nodes": options.node_time,
            "edges": options.edge_time,
        }
        given = named.get(own) if options.time is None else options.time
        table, column = self.tables.get(own), None
        if table is not None and predicting:
            column = None if given is None else table.position(given)
        elif table is not None and (given is not None or own == "edges"):
            column = roles.find(table, "time", given, self.free[own])
        for role in (role for role, name in named.items() if name is not None and not predicting):
            if role not in self.tables or column is None:
                lacking = f"dataset.{role}" if role not in self.tables else "dataset.time"
                raise UserError(
                    f"dataset.{role[:-1]}_time has no use without {lacking}. Set that too."
                )
        if column is None:
            return {}
        found, same_name = {own: column}, self.tables[own].names[column]
        self._take(own, column)
        # The other tables' times stay features as well: an age can say much.
        for role in (role for role in named if role != own and role in self.tables):
            name, other = named[role], self.tables[role]
            usable = [c for c in range(len(other.names)) if c not in self.ignored[role]]
            if name is None and other.has_header and other.position(same_name) in usable:
                name = same_name
            if (column := roles.find(other, "time", name, usable, f"{role[:-1]}_time")) is not None:
                found[role] = column
        return found

    def features(self, role: Role) -> list[Feature]:
        options, replayed = self.options, self.options.request.kinds
        kinds = None
        if replayed is not None:
            # The node types of a typed graph share one table.
            own = [found for key, found in replayed.items() if key.partition(":")[0] == role]
            kinds = {k: v for found in own for k, v in found.items() if k != "node_features"}
        if role not in self.tables:
            if kinds:
                raise UserError(
                    f"The model was trained with the columns {list(kinds)}. Set dataset.{role}."
                )
            return []
        table, asked_for = self.tables[role], options.features is not None
        reader = FeatureReader(table, self.spellings[role], role != "nodes", self.text_model)
        if kinds is not None:
            return reader.replay(kinds)
        if role == "graphs" and self.own != role:
            unused = [*self.free[role], *self.asked_for[role], *self.text[role]]
            say_columns(
                table, "left out (only task=graph reads them)", [table.names[c] for c in unused]
            )
            return []
        if asked_for:
            names = [table.names[column] for column in self.free[role]]
            say_columns(table, "left out (not in dataset.features)", names)
        return reader.choose(
            self.asked_for[role] if asked_for else self.free[role], asked_for, self.text[role]
        )

    def read_options(self) -> dict[str, Any]:
        edges = self.tables["edges"].names
        own = self.tables[self.own].names if self.own in self.tables else []
        times = {role: self.tables[role].names[column] for role, column in self.time.items()}
        return {
            "src": edges[self.ends[0]],
            "dst": edges[self.ends[1]],
            "id": None if self.id is None else self.tables["nodes"].names[self.id],
            "graph_id": edges[self.graph_id["edges"]] if self.graph_id else None,
            "label": [own[column] for column in self.labels],
            "time": times.pop(self.own, None),
            **{f"{role[:-1]}_time": name for role, name in times.items()},
            "weight": None if self.weight is None else edges[self.weight],
        }

    def names(self, numbering: Numbering) -> Names:
        options = self.read_options()
        titles = {
            k: v
            for k in ("src", "dst", "id", "graph_id", "time")
            if (v := options[k]) and not v.isdigit()
        }
        request, types = self.options.request, {}
        for role in self.tables if request.row_ids else ():
            for part, column in self.keys(role).items():
                types[part] = self.tables[role].as_given(column, request.text_ids).dtype
        return Names(numbering.ids, numbering.graph_ids, titles, tuple(options["label"]), types)

    def keys(self, role: Role) -> dict[str, int]:
        """Return the columns of a table that name graphs and nodes."""
        own = {"edges": {"src": self.ends[0], "dst": self.ends[1]}, "nodes": {"id": self.id}}
        found = {"graph_id": self.graph_id.get(role)} | own.get(role, {})  # type: ignore[operator]
        return {part: column for part, column in found.items() if column is not None}

    def hint_at_dates(self, features: dict[Role, list[Feature]]) -> None:
        """Point out dates that could be the time, since without one nothing keeps the future out."""
        wanted: list[Role] = ["nodes", "edges"] if self.own in self.time else [self.own]
        for role in (role for role in wanted if role not in self.time and role in features):
            for column, _ in features[role]:
                if column.kind == "date" or simplified(column.name) in roles.USUAL["time"]:
                    key = "time" if role == self.own else f"{role[:-1]}_time"
                    say(
                        f"  Hint: '{column.name}' is a feature, not the time. If it says when a row "
                        f"came to be, set dataset.{key}={column.name} to keep later rows out of sight."
                    )

    def report(self) -> None:
        parts = {
            part: ", ".join(listed(names)) for part, names in self.read_options().items() if names
        }
        say("Columns: " + "; ".join(f"{part}: {names}" for part, names in parts.items()))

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
