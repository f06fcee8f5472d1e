"""GraphML, GEXF, GML and Matrix Market, as records of nodes and edges.

NetworkX refuses files that Gephi and Newman's collection publish, such as for a repeated edge.
"""

import html
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import scipy.io
import scipy.sparse as sp

Record = dict[str, str]

# Each becomes a dict, and a header of one line can claim any number.
_MOST_RECORDS = 50_000_000


class Records(NamedTuple):
    """Nodes have an `id`, and edges a `source` and a `target`."""

    nodes: list[Record]
    edges: list[Record]
    directed: bool


def _children(element: ElementTree.Element, path: str) -> list[ElementTree.Element]:
    return element.findall(
        "/".join(f"{{*}}{tag}" if tag not in (".", "") else tag for tag in path.split("/"))
    )


def graphml(path: Path) -> Records:
    root = ElementTree.parse(path).getroot()
    keys = _children(root, "key")
    names = {key.get("id"): key.get("attr.name", key.get("id", "")) for key in keys}

    def records(tag: str, *own: str) -> list[Record]:
        mine = [key for key in keys if key.get("for", "all") in (tag, "all")]
        defaults = {
            names[key.get("id")]: d.text or "" for key in mine for d in _children(key, "default")
        }
        return [
            defaults
            | {names[data.get("key")]: data.text or "" for data in _children(element, "data")}
            | {name: element.attrib[name] for name in own}
            for element in _children(root, f".//{tag}")
        ]

    directed = _children(root, "graph")[0].get("edgedefault") != "undirected"
    return Records(records("node", "id"), records("edge", "source", "target"), directed)


def gexf(path: Path) -> Records:
    graph = _children(ElementTree.parse(path).getroot(), "graph")[0]

    def records(tag: str, *own: str) -> list[Record]:
        groups = [group for group in _children(graph, "attributes") if group.get("class") == tag]
        declared = [attribute for group in groups for attribute in _children(group, "attribute")]
        names = {a.get("id"): a.get("title", a.get("id", "")) for a in declared}
        defaults = {
            names[a.get("id")]: d.text or "" for a in declared for d in _children(a, "default")
        }
        return [
            defaults
            | {
                names.get(key := value.get("for", value.get("id", "")), key): value.get("value", "")
                for value in _children(element, "attvalues/attvalue")
            }
            | {name: element.attrib[name] for name in own if name in element.attrib}
            for element in _children(graph, f".//{tag}")
        ]

    types = {edge.get("type", graph.get("defaultedgetype")) for edge in _children(graph, ".//edge")}
    edges = records("edge", "source", "target", "weight", "label")
    if "weight" in {name for edge in edges for name in edge}:
        edges = [{"weight": "1"} | edge for edge in edges]
    return Records(records("node", "id", "label"), edges, "directed" in types)


def gml(path: Path) -> Records:
    tokens = iter(
        re.findall(r'"[^"]*"|#.*|[\[\]]|[^\s\[\]]+', path.read_text(encoding="utf-8-sig"))
    )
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
    graph = dict(stack[0])["graph"]

    def records(tag: str) -> list[Record]:
        return [
            {k: v for k, v in items if isinstance(v, str)} for key, items in graph if key == tag
        ]

    return Records(records("node"), records("edge"), dict(graph).get("directed") == "1")


def matrix_market(path: Path) -> Records:
    """Nodes count from 1, as in the file."""
    height, width, entries, _, kind, symmetry = scipy.io.mminfo(path)
    if height != width:
        raise ValueError(f"the matrix is {height} x {width}, not square")
    if max(height, entries) > _MOST_RECORDS:
        raise ValueError(
            f"it has {height:,} rows and {entries:,} entries, and the limit is {_MOST_RECORDS:,} of "
            "each. Save a larger graph as .npz"
        )
    matrix = sp.coo_array(scipy.io.mmread(path, spmatrix=False))
    matrix = matrix if symmetry == "general" else sp.triu(matrix)
    name = "weight" if (matrix.data >= 0).all() else "value"
    edges = [
        {"source": str(u + 1), "target": str(v + 1)}
        | ({} if kind == "pattern" else {name: str(value)})
        for u, v, value in zip(
            matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist(), strict=True
        )
    ]
    return Records([{"id": str(k + 1)} for k in range(height)], edges, symmetry == "general")


READERS = {".graphml": graphml, ".gexf": gexf, ".gml": gml, ".mtx": matrix_market}
