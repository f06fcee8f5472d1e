"""GraphML, GEXF, GML and Matrix Market, as records of nodes and edges.

NetworkX refuses files that Gephi and Newman's collection publish, such as for a repeated edge.
"""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import scipy.io
import scipy.sparse as sp

Record = dict[str, str]

# Each becomes a dict, and a header of one line can claim any number.
_MOST_RECORDS = 50_000_000
# A drawing's layout comes from all edges, so as a feature it would reveal the held-out ones.
_GML_DRAWING = ("graphics", "LabelGraphics")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)


class Records(NamedTuple):
    """Nodes have an `id`, and edges a `source` and a `target`.

    Attributes:
        directed: Whether any edge has a direction.
        two_way: Those edges of a directed graph that have none.
        has_twins: Whether each edge follows from its reverse.
        changing: The attributes that have several values over time.
        unused: What else the file holds.
    """

    nodes: list[Record]
    edges: list[Record]
    directed: bool
    two_way: Sequence[Record] = ()
    has_twins: bool = False
    changing: Sequence[str] = ()
    unused: Sequence[str] = ()


def with_keys(attributes: dict[str, Any], noun: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Return attributes and keys as one record. An attribute named like a key gets `noun` in front."""
    if attributes.keys().isdisjoint(keys):
        return attributes | keys
    renamed = {n: f"{noun}_{n}" for n in keys if n in attributes and attributes[n] != keys[n]}
    return {renamed.get(name, name): value for name, value in attributes.items()} | keys


def _children(element: Element, path: str) -> list[Element]:
    return element.findall(
        "/".join(f"{{*}}{tag}" if tag not in (".", "") else tag for tag in path.split("/"))
    )


def _only(graphs: list[Any]) -> Any:
    if len(graphs) != 1:
        raise ValueError(
            f"it holds {len(graphs)} graphs, and must hold one. Give several as a list of NetworkX "
            "graphs, or as tables with a graph_id"
        )
    return graphs[0]


def _with_directions(nodes: list[Record], edges: list[Record], one_way: list[bool]) -> Records:
    two_way = [edge for edge, directed in zip(edges, one_way, strict=True) if not directed]
    return Records(nodes, edges, any(one_way), two_way if any(one_way) else ())


def graphml(path: Path) -> Records:
    root = ElementTree.parse(path).getroot()
    graph, keys = _only(_children(root, "graph")), _children(root, "key")
    if _children(graph, ".//hyperedge"):
        raise ValueError(
            "it has hyperedges, which are not supported. Make each a node that is joined to its ends"
        )
    names = {key.get("id", ""): key.get("attr.name", key.get("id", "")) for key in keys}

    def records(elements: list[Element], tag: str, *own: str) -> list[Record]:
        mine = [key for key in keys if key.get("for", "all") in (tag, "all")]
        defaults = {
            names[key.attrib["id"]]: d.text or "" for key in mine for d in _children(key, "default")
        }
        return [
            with_keys(
                defaults
                | {names[d.attrib["key"]]: d.text or "" for d in _children(element, "data")},
                tag,
                {name: element.attrib[name] for name in own},
            )
            for element in elements
        ]

    nested = _children(graph, ".//graph")
    edges, one_way = [], []
    for part in (graph, *nested):
        default = "false" if part.get("edgedefault") == "undirected" else "true"
        edges += (own := _children(part, "edge"))
        one_way += [edge.get("directed", default).strip().lower() in ("true", "1") for edge in own]
    unused = [f"the graph's own '{names[d.attrib['key']]}'" for d in _children(graph, "data")]
    unused += ["the nesting of nodes"] * bool(nested) + ["ports"] * bool(
        _children(graph, ".//port")
    )
    nodes = records(_children(graph, ".//node"), "node", "id")
    found = _with_directions(nodes, records(edges, "edge", "source", "target"), one_way)
    return found._replace(unused=unused)


def gexf(path: Path) -> Records:
    graph = _only(_children(ElementTree.parse(path).getroot(), "graph"))
    changing, unused = set[str](), set[str]()

    def records(tag: str, keys: tuple[str, ...], own: tuple[str, ...]) -> list[Record]:
        groups = [group for group in _children(graph, "attributes") if group.get("class") == tag]
        declared = [attribute for group in groups for attribute in _children(group, "attribute")]
        names = {a.get("id"): a.get("title", a.get("id", "")) for a in declared}
        defaults = {
            names[a.get("id")]: d.text or "" for a in declared for d in _children(a, "default")
        }
        elements, found = _children(graph, f".//{tag}"), []
        for element in elements:
            values: Record = {}
            for value in _children(element, "attvalues/attvalue"):
                name = names.get(key := value.get("for", value.get("id", "")), key)
                if values.get(name, text := value.get("value", "")) != text:
                    changing.add(name)
                values[name] = text
            values |= {name: element.attrib[name] for name in own if name in element.attrib}
            found.append(with_keys(defaults | values, tag, {k: element.attrib[k] for k in keys}))
            unused.update(f"{tag}s' {extra}" for extra in _gexf_extras(element))
        lists = [names[a.get("id")] for a in declared if a.get("type", "").startswith("list")]
        for name in lists:
            _spread(name, found, [_gexf_list(record.pop(name, "")) for record in found])
        starts = list(map(_gexf_start, elements))
        if all(starts) and len(set(starts)) > 1:
            name = "start" if any("time" in record for record in found) else "time"
            return [r | {name: start} for r, start in zip(found, starts, strict=True)]
        if any(starts):
            unused.add(f"{tag}s' start times ({'all equal' if all(starts) else 'some have none'})")
        return found

    nodes = records("node", ("id",), ("label",))
    edges = records("edge", ("source", "target"), ("weight", "label", "kind"))
    if "weight" in {name for edge in edges for name in edge}:
        edges = [{"weight": "1"} | edge for edge in edges]
    types = [edge.get("type", graph.get("defaultedgetype")) for edge in _children(graph, ".//edge")]
    found = _with_directions(nodes, edges, [kind == "directed" for kind in types])
    return found._replace(changing=sorted(changing), unused=sorted(unused))


def _gexf_spans(element: Element) -> list[Element]:
    return [*_children(element, "spells/spell"), *_children(element, "slices/slice")] or [element]


def _gexf_start(element: Element) -> str:
    """Return when a node or edge first exists, or "" if it always has."""
    keys = "start", "startopen", "timestamp"
    starts = [next(filter(None, map(span.get, keys)), "") for span in _gexf_spans(element)]
    if listed := element.get("timestamps"):
        starts = _gexf_list(listed.strip("<>"))
    elif listed := element.get("intervals"):
        starts = re.findall(r"[\[(]\s*([^,]+),", listed)
    # Dates are written year first, so they sort as text.
    numeric = all(_NUMBER.fullmatch(start) for start in starts)
    return min(starts, key=float if numeric else str, default="")


def _gexf_extras(element: Element) -> Iterator[str]:
    """Yield what a node or edge has beside its values and its start."""
    spans, tags = _gexf_spans(element), {child.tag.rpartition("}")[2] for child in element}
    if any(key in span.attrib for span in spans for key in ("end", "endopen", "intervals")):
        yield "end times"
    if len(spans) > 1 or "," in element.get("timestamps", ""):
        yield "later spells"
    if "pid" in element.attrib or tags & {"parents", "nodes"}:
        yield "hierarchy"
    yield from tags & {"color", "position", "size", "shape", "thickness"}


def _gexf_list(text: str) -> list[str]:
    """GEXF 1.3 writes [a, b], and earlier versions a|b."""
    items = text.strip("[]").split(",") if text.startswith("[") else text.split("|")
    return [item.strip().strip("'\"") for item in items if item.strip()]


def _spread(name: str, records: list[Record], lists: list[list[str]]) -> None:
    """Add a list to each record: as a column for each place if it is a vector, and else as tags."""
    is_vector = len({len(items) for items in lists if items}) == 1 and all(
        _NUMBER.fullmatch(item) for items in lists for item in items
    )
    for record, items in zip(records, lists, strict=True):
        places = {f"{name}_{place}": item for place, item in enumerate(items)}
        record.update(places if is_vector else {name: "|".join(items)})


def gml(path: Path) -> Records:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        # The format's own encoding, though most programs now write UTF-8.
        text = path.read_text(encoding="latin-1")
    tokens = iter(re.findall(r'"[^"]*"|#.*|[\[\]]|[^\s\[\]]+', text))
    tokens = (token for token in tokens if not token.startswith("#"))
    stack: list[list[tuple[str, Any]]] = [[]]
    for key in tokens:
        if key == "]":
            stack.pop()
        elif (value := next(tokens, "")) == "[":
            stack.append([])
            stack[-2].append((key, stack[-1]))
        else:
            stack[-1].append((key, html.unescape(value.strip('"'))))
    if len(stack) != 1:
        raise ValueError("its brackets do not match")
    graph = _only([items for key, items in stack[0] if key == "graph"])
    read = "node", "edge", "directed", "multigraph"
    unused = {f"the graph's own '{key}'" for key, _ in graph if key not in read}

    def records(tag: str) -> list[Record]:
        elements = [items for key, items in graph if key == tag]
        unused.update(f"{tag}s' {k}" for items in elements for k, _ in items if k in _GML_DRAWING)
        found: list[Record] = []
        lists = set[str]()
        for items in elements:
            found.append({})
            for name, value in _gml_values(items):
                lists.update([name] if name in found[-1] else [])
                found[-1][name] = value
        for name in sorted(lists):
            for record in found:
                record.pop(name, None)
            # NetworkX marks a list of one item by writing this before it.
            mark = "_networkx_list_start"
            values = [[v for k, v in _gml_values(e) if k == name and v != mark] for e in elements]
            _spread(name, found, values)
        return found

    nodes, edges = records("node"), records("edge")
    return Records(nodes, edges, dict(graph).get("directed") == "1", unused=sorted(unused))


def _gml_values(items: list[tuple[str, Any]], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield each value with its name. Those of a nested list are named as in `address_city`."""
    for key, value in items:
        if isinstance(value, str):
            yield prefix + key, value
        elif key not in _GML_DRAWING:
            yield from _gml_values(value, f"{prefix}{key}_")


def matrix_market(path: Path) -> Records:
    """Nodes count from 1, as in the file."""
    try:
        matrix, kind, symmetry = _read_matrix(path)
    except ValueError as error:
        with path.open(encoding="latin-1") as file:
            comments = list(takewhile(lambda line: line.startswith("%"), file))
        if comments and re.fullmatch(r"%+(\s*\d+\s+){2}\d+\s*", comments[-1]):
            raise ValueError(
                f"its size line seems to be a comment ('{comments[-1].strip()}'). Write it as "
                "'rows columns entries' with no %, or read the file as an edge list with dataset=table"
            ) from error
        raise
    # A skew-symmetric matrix has the opposite value in each direction.
    directed = symmetry in ("general", "skew-symmetric")
    matrix = matrix if directed else sp.triu(matrix)
    name = "weight" if (matrix.data >= 0).all() else "value"
    edges = [
        {"source": str(u + 1), "target": str(v + 1)}
        | ({} if kind == "pattern" else {name: str(value)})
        for u, v, value in zip(
            matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist(), strict=True
        )
    ]
    nodes = [{"id": str(k + 1)} for k in range(matrix.shape[0])]
    return Records(nodes, edges, directed, has_twins=symmetry == "skew-symmetric")


def _read_matrix(path: Path) -> tuple[sp.coo_array, str, str]:
    """Return the matrix, the kind of its entries and its symmetry."""
    height, width, entries, _, kind, symmetry = scipy.io.mminfo(path)
    if height != width:
        raise ValueError(f"the matrix is {height} x {width}, not square")
    if kind == "complex":
        raise ValueError("its entries are complex numbers. Save their real parts or magnitudes")
    if max(height, entries) > _MOST_RECORDS:
        raise ValueError(
            f"it has {height:,} rows and {entries:,} entries, and the limit is {_MOST_RECORDS:,} of "
            "each. Save a larger graph as .npz"
        )
    return sp.coo_array(scipy.io.mmread(path, spmatrix=False)), kind, symmetry


READERS = {".graphml": graphml, ".gexf": gexf, ".gml": gml, ".mtx": matrix_market}
