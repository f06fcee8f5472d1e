import io
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.io

import gnnpipe
from gnnpipe.data.tables.layout import HeaderClues
from gnnpipe.data.tables.reader import reading
from gnnpipe.errors import UserError
from tests.support import ROOT, pipeline

EDGES, NODES = (pd.read_csv(ROOT / "examples" / name) for name in ("edges.csv", "nodes.csv"))
RING = "".join(f"{k},{(k + 1) % 60}\n" for k in range(60))
FLOAT_RING = RING.replace("\n", ".0\n")


def load(options="", **tables):
    """Load a link task. `options` are keys of the dataset, and `tables` the contents of files."""
    for role, text in tables.items():
        Path(f"{role}.csv").write_text(text)
    keys = [*(f"{role}={role}.csv" for role in tables), *options.split()]
    task = "node" if "label=" in options else "link"
    return pipeline(f"task={task}", "dataset=table", *(f"dataset.{key}" for key in keys)).load()


def links(dataset):
    return {"-".join(sorted(map(str, pair))) for pair in dataset.names.nodes[dataset.graph.edges]}


def train(**dataset):
    run = gnnpipe.train(
        "trainer.epochs=1", "augment=[constant]", task="link", dataset=dataset, quiet=True
    )
    return gnnpipe.load(run.run_dir)


@pytest.fixture(scope="module")
def example():
    files = (f"dataset.{role}={ROOT}/examples/{role}.csv" for role in ("edges", "nodes"))
    return pipeline("dataset=table", "dataset.label=churned", *files).load().fingerprint


@pytest.mark.parametrize("edges", [FLOAT_RING, FLOAT_RING.replace(",", ".0,")])
def test_ids_written_as_floats_are_whole_numbers(edges):
    dataset = load(edges="u,v\n" + edges)
    assert dataset.names.nodes.tolist() == list(map(str, range(60)))
    assert dataset.graph.node_type is None


def test_exact_ids_keep_their_decimals():
    assert load("ids=exact", edges="u,v\n" + FLOAT_RING).graph.num_nodes == 120


@pytest.mark.parametrize(("first", "second"), [("Ann", "ANN"), ("007", "7"), ("7.0", "7")])
def test_spellings_that_differ_between_columns_are_asked_about(first, second):
    edges = f"u,v\n{first},1.5\n1.5,{second}\n"
    with pytest.raises(UserError, match=rf"'{second}'.*dataset.ids=loose|'{first}'.*ids=loose"):
        load(edges=edges)
    assert load("ids=loose", edges=edges).graph.num_nodes == 2
    assert load("ids=strict", edges=edges).graph.num_nodes == 3
    within = load(edges=f"u,v\n{first},1.5\n{second},1.5\n")
    assert within.graph.num_nodes == 3
    assert within.read_options["ids"] in ("strict", "exact")


def test_loose_ids_take_the_spelling_of_the_node_table():
    tables = {"edges": "u,v\nann,7\n7,bo\n", "nodes": "size,who\n1,Ann\n5,007\n2,Bo\n"}
    with pytest.raises(UserError, match=r"3 id\(s\) differ"):
        load(**tables)
    dataset = load("ids=loose", **tables)
    assert links(dataset) == {"007-Ann", "007-Bo"}
    assert dataset.graph.x[:, 0].tolist() == [5, 1, 2]


def test_predicting_reads_as_training_did():
    Path("e.csv").write_text(RING + "1,Zoë\n", encoding="cp1252")
    run = train(edges="e.csv", encoding={"edges": "cp1252"})
    Path("pairs.csv").write_text("src,dst\n1,7.0\n2,9.0\n")
    expected = run.predict(pairs=pl.DataFrame({"src": [1, 2], "dst": [7, 9]})).iloc[:, -1]
    assert run.predict(pairs="pairs.csv").iloc[:, -1].tolist() == expected.tolist()
    padded = pa.table({"src": ["01", "2"], "dst": ["007", "9"]})
    with pytest.raises(UserError, match="ids=loose if it is '1'"):
        run.predict(pairs=padded)
    assert run.predict("dataset.ids=loose", pairs=padded).iloc[:, -1].tolist() == expected.tolist()
    Path("e.csv").write_text("source,target\n" + RING)
    with pytest.raises(UserError, match="begins with a header"):
        run.predict(pairs="pairs.csv")


def test_a_sif_links_its_first_and_third_columns():
    Path("g.sif").write_text("a pp x\nb pd y\nb pp z\n")
    assert links(load("edges=g.sif")) == {"a-x", "b-y", "b-z"}


@pytest.mark.parametrize(
    ("kind", "nodes", "directed"), [("bip", 4, False), ("sym", 2, False), ("asym", 2, True)]
)
def test_konect_declares_its_kind(kind, nodes, directed):
    dataset = load(edges=f"% {kind} unweighted\n% 3 2 2\n1 1\n1 2\n2 2\n")
    assert (dataset.graph.num_nodes, dataset.graph.directed) == (nodes, directed)


@pytest.mark.parametrize(
    ("header", "options"),
    [("origin,dest", ""), ("a,b", "header=[edges] src=0 dst=1 bipartite=false")],
)
def test_a_word_in_the_first_data_row_leaves_it_data(header, options):
    edges = f"{header},km\nAMS,BER,TBD\nCDG,DUB,5\nDUB,EDI,7\n"
    assert links(load(f"{options} ignore=[2]", edges=edges)) == {"AMS-BER", "CDG-DUB", "DUB-EDI"}


def test_ids_are_told_by_name_and_values():
    distinct = np.arange(60) ** 2 + 9
    nodes = pd.DataFrame({"id": range(60), "osmid": distinct, "row_index": distinct})
    nodes = nodes.assign(paid=distinct, body_mass_index=distinct / 8, druid=distinct % 3)
    dataset = load(edges=RING, nodes=nodes.to_csv(index=False))
    assert [column.name for column in dataset.node_columns] == ["body_mass_index", "druid", "paid"]


MATRIX = np.zeros((5, 5))
MATRIX[[0, 1, 1, 3], [1, 0, 3, 1]] = 2, 2, 0.5, 0.5


@pytest.mark.parametrize(
    ("ids", "sides"),
    [
        ("01234", {"index": False, "header": False}),
        ("01234", {"index": False}),
        ("01234", {}),
        ("56789", {}),
        ("abcde", {}),
        ("abcde", {"index": False}),
        ("abcde", {"sep": ";", "decimal": ","}),
    ],
)
def test_adjacency_matrices(ids, sides):
    dataset = load(edges=pd.DataFrame(MATRIX, list(ids), list(ids)).to_csv(**sides))
    assert dataset.names.nodes.tolist() == list(ids)
    assert dataset.graph.edges.tolist() == [[0, 1], [1, 3]]
    assert dataset.graph.weight.tolist() == [2, 0.5]


def test_a_matrix_in_parquet_has_its_ids_last():
    pd.DataFrame(MATRIX, list("abcde"), list("abcde")).to_parquet("m.parquet")
    assert links(load("edges=m.parquet")) == {"a-b", "b-d"}


def test_a_matrix_of_two_kinds_of_node():
    dataset = load("matrix=true", edges=",x,y,z\nann,1,0,0\nbo,1,1,0\n")
    assert links(dataset) == {"ann-x", "bo-x", "bo-y"}
    assert dataset.graph.node_type.tolist() == [0, 0, 1, 1, 1]
    assert dataset.graph.weight is None


def test_a_matrix_in_a_dataframe_keeps_its_ids():
    ids = [f"n{k}" for k in range(60)]
    run = train(edges=pd.DataFrame(np.roll(np.eye(60), 1, axis=1), ids, ids))
    assert (run.result["data"]["nodes"], run.result["data"]["edges"]) == (60, 60)


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ("a pp x\nb pd y\nb pp z\n", "", "an edge's ends"),
        ("1,2,TBD\n3,4,5\n4,5,6\n6,7,8\n", "", "may be a header or data"),
        ("u,v\n1.23457E+11,5\n", "", "has lost digits"),
        ("1,2,3,4\n2,3,4,5\n3,1,5,6\n4,1,6,7\n", "", "dataset.matrix=true if"),
        ("1,0,1\n0,1,1\n", "matrix=true", "dataset.bipartite=true"),
        ("u,v\n1,2\n", "matrix=true", "dataset.matrix=false"),
        (RING, "matrix=true src=0 dst=1", "A matrix has no columns"),
        (RING, "sheet=one", "is for a workbook"),
        (RING, "encoding={nodes:cp1252}", "names nodes"),
        (RING, "header=[nodes]", "no such table"),
    ],
    ids=lambda value: value[:20],
)
def test_what_is_ambiguous_or_unused_is_named(edges, options, message):
    with pytest.raises(UserError, match=message):
        load(options, edges=edges)


@pytest.mark.parametrize("options", ["", "label=nope"])
def test_a_refusal_lists_few_columns(options):
    Path("n.csv").write_text("".join(f"{k}" + ",0" * 300 + "\n" for k in range(60)))
    Path("e.csv").write_text(RING)
    keys = f"edges=e.csv nodes=n.csv id=0 {options}".split()
    with pytest.raises(UserError, match="more") as refusal:
        pipeline("dataset=table", *(f"dataset.{key}" for key in keys)).load()
    assert len(str(refusal.value)) < 200


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_folder_name_changes_no_cell(suffix):
    Path("label=3").mkdir()
    nodes, path = pd.DataFrame({"id": [0, 1], "label": [0, 1]}), f"label=3/n.{suffix}"
    if suffix == "jsonl":
        nodes.to_json(path, orient="records", lines=True)
    else:
        getattr(nodes, f"to_{suffix}")(path, index=False)
    assert load(f"nodes='{path}' label=label", edges="u,v\n0,1\n").labels.tolist() == [0, 1]


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
def test_wide_tables(form):
    frame = pd.DataFrame(np.arange(3 * 1100).reshape(3, -1) / 2).add_prefix("f")
    frame["f600"], frame.loc[1, "f601"] = list("abc"), np.nan
    source = frame if form == "frame" else Path(f"wide.{form}")
    if form != "frame":
        getattr(frame, f"to_{form}")(source, index=False)
    with reading() as reader:
        table = reader.read(source, "nodes", HeaderClues(), "utf-8")
        found = [table.plain_numbers(table.require(name), True) for name in frame]
        assert not table.holds_whole_numbers(600)
    assert found.pop(600) is None
    np.testing.assert_array_equal(np.column_stack(found), frame.drop(columns="f600"))


def test_workbooks(example):
    nodes = NODES.assign(joined=pd.to_datetime(NODES.joined))
    with pd.ExcelWriter("shop.xlsx") as book:
        EDGES.to_excel(book, sheet_name="Edges", index=False)
        nodes.to_excel(book, sheet_name="People", index=False, startrow=2)
        book.sheets["People"].write(0, 0, "Export of 3 May")
    files = "edges=shop.xlsx nodes=shop.xlsx label=churned"
    with pytest.raises(UserError, match="holds the nodes: 'Edges', 'People'"):
        load(files)
    assert load(files + " sheet={nodes:people} decimal=','").fingerprint == example


def test_zip_files(example):
    with zipfile.ZipFile("shop.zip", "w") as archive:
        archive.writestr("../edges.csv", EDGES.to_csv(index=False))
        archive.writestr("data/people.parquet", NODES.to_parquet())
    with pytest.raises(UserError, match="holds the nodes"):
        load("edges=shop.zip nodes=shop.zip label=churned")
    dataset = load("edges=shop.zip nodes=shop.zip/data/people.parquet label=churned")
    assert dataset.fingerprint == example
    assert not Path("../edges.csv").exists()


def test_parquet_parts(example):
    Path("plan=old").mkdir()
    NODES.to_parquet("plan=old/nodes", partition_cols=["plan"])
    Path("plan=old/nodes/_SUCCESS").touch()
    EDGES[:300].to_parquet("part-1.parquet")
    EDGES[300:].to_parquet("part-2.parquet")
    files = "edges=part-*.parquet nodes='plan=old/nodes' label=churned"
    assert load(files).fingerprint == example
    NODES.to_parquet("part-3.parquet")
    with pytest.raises(UserError, match="not parts of one table"):
        load(files)


def test_an_encoding_for_each_file():
    Path("n.csv").write_text("id,size\nZoë,1\nAl,2\n", encoding="utf-16")
    Path("e.csv").write_text("u,v\nZoë,Al\n", encoding="cp1252")
    dataset = load("edges=e.csv nodes=n.csv encoding={edges:cp1252,nodes:utf-16}")
    assert dataset.names.nodes.tolist() == ["Al", "Zoë"]


@pytest.mark.parametrize("make", [pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch])
def test_polars_and_arrow_frames(make, monkeypatch):
    frame = make({"id": [1.0, np.nan], "ID": [" a", None], "vector": [[1.0, 2.0], None]})
    if make is pl.DataFrame:
        monkeypatch.setitem(sys.modules, "pyarrow", None)
    with reading() as reader:
        table = reader.read(frame, "nodes", HeaderClues(), "utf-8")
        assert (table.names, table.types[2]) == (["id", "ID", "vector"], "DOUBLE[]")
        assert [table.fetch(table.text(c), "").tolist() for c in (0, 1)] == [["1", ""], ["a", ""]]


def matlab():
    scipy.io.savemat(file := io.BytesIO(), {"A": np.eye(2)})
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.net", b"*Vertices 2\n*Edges\n1 2\n", "Pajek.*read_pajek"),
        ("g.txt", b"digraph{\n a -> b;\n}", "Graphviz"),
        ("g.csv", b"nodedef>name VARCHAR\na\n", "GDF"),
        ("g.json", json.dumps({"nodes": [{"id": 1}], "links": []}).encode(), "node-link"),
        ("g.xml", b"<?xml version='1.0'?>\n<graphml>", "GraphML.*dataset=file"),
        ("g.mtx", b"%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2", "Matrix Market"),
        ("g.mat", matlab(), "MATLAB"),
        ("g.sif", b"a pp b c\n", "several targets"),
        ("g.xlsx", b"u,v\n", "as a workbook"),
        ("g.zip", b"u,v\n", "Cannot unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        load(f"edges={name}")
