"""Proposes the keys, links and times that a database does not declare, from names and values."""

import re
from itertools import combinations

from gnnpipe.data.database.keys import Key
from gnnpipe.data.database.opening import Tables
from gnnpipe.data.database.schema import UNDECIDED, DatabaseSchema, Link, TableSchema, spelled
from gnnpipe.data.database.times import glance, holds_dates
from gnnpipe.data.tables.layout import simplified
from gnnpipe.data.tables.roles import looks_like_id
from gnnpipe.data.tables.table import Table
from gnnpipe.errors import listing

# The share of a column's values that a table must have: with a fitting name, and without.
_NAMED_MATCH, _UNNAMED_MATCH = 0.5, 0.9
# Small whole numbers fit any table's key, so they must also name many of its rows.
_NAMED_ROWS, _FEWEST_NAMED = 0.5, 50
_MOST_KEY_COLUMNS = 6
_KEY_WORD = "(id|key|code|no|number|ref)"
_WHEN = "(date|time|timestamp|datetime|ts|at|on)"
# YYYYMMDD, or Unix time in seconds or milliseconds
_NUMBERED_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d|1\d{9}(\d{3})?"
_CREATED = "creat(ed|ion)|signup|signedup|join(ed)?|regist(ered|ration)|opened|placed|added|event"
# Dates that describe a row, or that change after it was made.
_NOT_A_TIME = re.compile(
    r"birth|dob|born|death|last|final|updated|modified|deleted|expir|^due|^end"
)


def propose(tables: Tables, declared: DatabaseSchema) -> DatabaseSchema:
    """Return a schema for all tables. An undated table gets no `time_from`: see `propose_time_from`."""
    schema = {name: declared.get(name, TableSchema()).model_copy(deep=True) for name in tables}
    has_links = {name for name in tables if schema[name].links}
    for name, table in tables.items():
        schema[name].key = schema[name].key or _single_key(name, table)
    for name in tables:
        for link in schema[name].links:
            link.key = [] if link.key == schema[link.table].key else link.key
        if name not in has_links:
            _add_single_links(name, tables, schema)
    for name, table in tables.items():
        _set_time(name, table, schema[name])
        schema[name].key = schema[name].key or _paired_key(table, schema[name])
    for name in (name for name in tables if name not in has_links):
        _add_paired_links(name, tables, schema)
    for name, table in tables.items():
        _note_unused_ids(table, schema[name])
    return schema


def propose_time_from(tables: Tables, schema: DatabaseSchema) -> None:
    """Give each undated table the time of a dated one that it points to, or else leave a note.

    If only some of the dated rows have such a row, as with returns, its mere existence may tell
    their future. The user must then decide.
    """
    asked: set[str] = set()
    while found := [
        (name, links)
        for name, own in schema.items()
        if name not in asked and not own.is_dated and (links := dated_links(name, schema))
    ]:
        for name, (link, *others) in found:
            asked.add(name)
            parent = Key.of(tables[link.table], link.key or schema[link.table].key)
            share = Key.of(tables[name], link.column).matches(parent)[1] / max(parent.table.rows, 1)
            notes = schema[name].notes
            # Items are made with their order, but orders are not made with their customer.
            is_event = any(each.table != link.table for each in schema[link.table].links)
            if share >= _UNNAMED_MATCH and is_event and not others:
                schema[name].time_from = link.column
                notes.append(
                    f"Check that these rows are made together with their row of {link.table}."
                )
                continue
            notes.append(
                f"Left out: the rows have no time, and {share:.0%} of {link.table} have some."
            )
            notes.append(
                "Name their time or, if they are made together with the row they point to, add:"
            )
            notes += [f"time_from: {spelled(each.column)}" for each in (link, *others)]


def dated_links(name: str, schema: DatabaseSchema) -> list[Link]:
    """Return a table's links to other tables that are dated."""
    return [
        link for link in schema[name].links if link.table != name and schema[link.table].is_dated
    ]


def _stems(name: str) -> str:
    """Return a pattern for a table's name in the plural or the singular."""
    plain = simplified(name)
    forms = plain, plain.removesuffix("s"), plain.removesuffix("es"), re.sub("ies$", "y", plain)
    return f"({'|'.join(dict.fromkeys(forms))})"


def _is_named_after(column: str, table: str) -> bool:
    return bool(re.fullmatch(f"{_stems(table)}{_KEY_WORD}", simplified(column)))


def _looks_like_key(name: str) -> bool:
    return looks_like_id(name) or simplified(name).endswith(("id", "key"))


def _is_text(table: Table, column: int) -> bool:
    cells = [] if table.is_numeric(column) else glance(table, column)
    return any(map(str.isalpha, "".join(cells))) and not holds_dates(table, column)


def _single_key(name: str, table: Table) -> list[str]:
    def rank(column: int) -> int:
        title = table.names[column]
        if simplified(title) == "id" or _is_named_after(title, name):
            return 0
        if _looks_like_key(title) and title and not title.startswith("Unnamed"):
            return 1
        return 2 if column == 0 and _is_text(table, column) else 3

    ranks = sorted((rank(column), column) for column in range(len(table.names)))
    found = (c for order, c in ranks if order < 3 and Key(table, (c,)).is_unique())
    column = next(found, None)
    # A key that repeats is a fault to report, and no reason to lose the table's links in silence.
    if column is None and ranks[0][0] == 0:
        filled, different = Key(table, (ranks[0][1],)).counts()
        column = ranks[0][1] if different > _UNNAMED_MATCH * filled else None
    return [] if column is None else [table.names[column]]


def _add_single_links(name: str, tables: Tables, schema: DatabaseSchema) -> None:
    table, own = tables[name], schema[name]
    parents = {
        other: Key.of(tables[other], schema[other].key)
        for other in tables
        if len(schema[other].key) == 1
    }
    text_keys = {other for other, key in parents.items() if _is_text(key.table, key.columns[0])}
    for column, title in enumerate(table.names):
        child, is_own_key = Key(table, (column,)), own.key == [title]
        named = [other for other in parents if _names(title, other, schema[other].key[0])]
        # Of two tables with one key, the one that extends the other points to it.
        if is_own_key:
            named = [
                other
                for other in named
                if _claim(title, other, tables) > _claim(title, name, tables)
            ]
        found = [other for other in named if child.matches(parents[other])[0] >= _NAMED_MATCH]
        if len(found) > 1:
            best = max(_claim(title, other, tables)[:2] for other in found)
            found = [other for other in found if _claim(title, other, tables)[:2] == best]
        if not found and not is_own_key:
            is_text = _is_text(table, column)
            alike = [
                o
                for o in parents
                if (o in text_keys) == is_text and (is_text or looks_like_id(title))
            ]
            found = [other for other in alike if _fits_by_values(child, parents[other], is_text)]
        if found:
            own.links.append(Link(column=[title], table=UNDECIDED if found[1:] else found[0]))
        if found[1:]:
            own.notes.append(f"Which table does '{title}' point to: {listing(found)}?")


def _names(column: str, table: str, key: str) -> bool:
    """Return whether a column's name says that it holds a table's key."""
    plain, key = simplified(column), simplified(key)
    is_specific = not re.fullmatch(f"{_KEY_WORD}|name", key)
    return (is_specific and plain.endswith(key)) or bool(
        re.fullmatch(f".*{_stems(table)}{_KEY_WORD}|{_stems(table)}", plain)
    )


def _claim(column: str, table: str, tables: Tables) -> tuple[bool, int, str]:
    """Return how strong a table's claim is to be the one that a column identifies."""
    return _is_named_after(column, table), tables[table].rows, table


def _fits_by_values(child: Key, parent: Key, is_text: bool) -> bool:
    share, named = child.matches(parent)
    if child.table is parent.table and named > _UNNAMED_MATCH * share * child.counts()[0]:
        return False  # a second id of the same row
    is_telling = (
        named > 1 if is_text else named >= max(_FEWEST_NAMED, _NAMED_ROWS * parent.table.rows)
    )
    return share >= _UNNAMED_MATCH and is_telling


def _set_time(name: str, table: Table, own: TableSchema) -> None:
    plain = {c: simplified(title) for c, title in enumerate(table.names)}
    plain = {c: title for c, title in plain.items() if not _NOT_A_TIME.search(title)}
    usual = f"({_CREATED}|{_stems(name)})?{_WHEN}+(hour|utc)?|{_CREATED}"
    dates = [column for column in plain if holds_dates(table, column)]
    named = [column for column in plain if re.fullmatch(usual, plain[column])]
    timely = [
        c for c in plain if c not in dates and (c in named or re.search(f"{_WHEN}$", plain[c]))
    ]
    dates += [column for column in timely if _holds_numbers(table, column, _NUMBERED_DATE)]
    found = [column for column in named if column in dates]
    found = found or [c for c in named if _holds_numbers(table, c, r"\d{9,10}(\d{3}|\.\d+)?")]
    # Reading such a column explains what is wrong with it, which beats a table with no time.
    found = found or [c for c in named if "date" in plain[c] and glance(table, c)]
    # Only a row that points to another is an event, whose one date or year is when it happened.
    if not found and any(link.table != name for link in own.links):
        years = [c for c in plain if re.fullmatch(f"(year|season){_KEY_WORD}?", plain[c])]
        found = [column for column in years if _holds_numbers(table, column, r"[12]\d{3}")] or dates
    elif not found and not own.key:
        found = [c for c in plain if re.fullmatch(f"year{_KEY_WORD}?", plain[c])] or dates
    titles = [table.names[column] for column in found]
    if titles:
        own.time = UNDECIDED if titles[1:] else titles[0]
    if titles[1:]:
        own.notes.append(f"Which column says when a row was known: {listing(titles)}?")


def _holds_numbers(table: Table, column: int, pattern: str) -> bool:
    cells = glance(table, column)
    return bool(cells) and all(re.fullmatch(pattern, cell) for cell in cells)


def _paired_key(table: Table, own: TableSchema) -> list[str]:
    """Return the one pair among the ids, links and time that tells the rows apart, if there is one."""
    used = {own.time, *(column for link in own.links for column in link.column)}
    titles = [title for title in table.names if title in used or _looks_like_key(title)]
    pairs = map(list, combinations(titles[:_MOST_KEY_COLUMNS], 2))
    return next((pair for pair in pairs if Key.of(table, pair).is_unique()), [])


def _add_paired_links(name: str, tables: Tables, schema: DatabaseSchema) -> None:
    table = tables[name]
    for other, parent in schema.items():
        if other == name or len(parent.key) < 2 or None in map(table.position, parent.key):
            continue
        columns = [table.names[table.require(column)] for column in parent.key]
        is_twin = sorted(columns) == sorted(schema[name].key)
        if is_twin and (table.rows, name) > (tables[other].rows, other):
            continue
        if Key.of(table, columns).matches(Key.of(tables[other], parent.key))[0] >= _UNNAMED_MATCH:
            schema[name].links.append(Link(column=columns, table=other))


def _note_unused_ids(table: Table, own: TableSchema) -> None:
    used = {own.time, *own.key, *(column for link in own.links for column in link.column)}
    if ids := [
        title for title in table.names if title and looks_like_id(title) and title not in used
    ]:
        own.notes.append(f"No table was found for {listing(ids)}. Add a link if there is one.")
