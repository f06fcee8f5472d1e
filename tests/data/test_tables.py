import gzip
import json
import os
import re
from dataclasses import replace
from pathlib import Path

import duckdb
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

import gnnpipe
from gnnpipe.errors import UserError
from tests.support import ROOT, pair_set, pipeline, prepare, random_dataset

EDGES, NODES = ((ROOT / "examples" / name).read_text() for name in ("edges.csv", "nodes.csv"))


def load(*overrides, **tables):
    files = []
    for role, content in tables.items():
        Path(f"{role}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        files.append(f"dataset.{role}={role}.csv")
    return pipeline("dataset=table", *files, *overrides).load()


def example(*overrides, edges=EDGES, nodes=NODES):
    return load("dataset.label=churned", *overrides, edges=edges, nodes=nodes)


def shuffled(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *np.random.default_rng(0).permutation(rows)])


def dates(form):
    return lambda text: re.sub(
        r"\d{4}-\d\d-\d\d", lambda m: pd.Timestamp(m[0]).strftime(form), text
    )


SAVED_AS = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "excel hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "bare cr": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Export of 3 May\n\n" + text,
    "title with a comma": lambda text: "Customers, May\n" + text,
    "padded title": lambda text: "Export" + "," * text.split("\n")[0].count(",") + "\n" + text,
    "empty rows": lambda text: text.replace("\nC1", "\n\n,\n  \nC1") + "\n\n",
    "upper header": lambda text: text.split("\n")[0].upper() + text[text.index("\n") :],
    "upper values": lambda text: text.replace("true", "TRUE").replace("basic", "Basic", 9),
    "padded": lambda text: text.replace(",", " , "),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "missing markers": lambda text: text.replace(",,", ",N/A,"),
    "currency": lambda text: re.sub(r"\d+\.\d\d", r"$\g<0>", text),
    "shuffled": shuffled,
    "day first": dates("%d/%m/%Y"),
    "month first": dates("%m/%d/%y"),
    "dotted": dates("%d.%m.%Y"),
    "month names": dates("%d %b %Y"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them(form):
    saved = example(edges=SAVED_AS[form](EDGES), nodes=SAVED_AS[form](NODES))
    assert saved.fingerprint == example().fingerprint


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named_and_then_read(encoding):
    edges, nodes = (text.replace("C001", "Zoë").encode(encoding) for text in (EDGES, NODES))
    with pytest.raises(UserError, match=f"dataset.encoding={encoding}"):
        example(edges=edges, nodes=nodes)
    assert "Zoë" in example(f"dataset.encoding={encoding}", edges=edges, nodes=nodes).names.nodes


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv.gz"])
def test_other_formats(suffix):
    frame = pd.read_csv(ROOT / "examples/nodes.csv")
    Path("n[1].csv.gz").write_bytes(gzip.compress(NODES.encode()))
    frame.to_json("n[1].jsonl", orient="records", lines=True)
    duckdb.from_df(frame).write_parquet("n[1].parquet")
    dataset = load("dataset.label=churned", f"dataset.nodes='n[1].{suffix}'", edges=EDGES)
    assert dataset.fingerprint == example().fingerprint


def test_ids_stay_as_written():
    ids = [
        "007",
        "7",
        "NA",
        "NAN",
        "null",
        "1234567890123456789",
        "1234567890123456788",
        "a'; DROP TABLE x",
        "1.0",
    ]
    dataset = load("task=link", edges="from,to\n" + "".join(f"{name},7\n" for name in ids))
    assert sorted(dataset.names.nodes) == sorted(ids)


def test_columns_are_typed_and_reported(capsys):
    frame = pd.read_csv(ROOT / "examples/nodes.csv")
    frame = frame.assign(
        note=[f"note {k}" for k in range(240)],
        account_id=range(9000, 9240),
        tags=["a|b", "b|c", "c"] * 80,
    )
    dataset = example(nodes=frame.to_csv())
    kinds = {
        "autopay": "boolean",
        "joined": "date",
        "monthly_fee": "number",
        "plan": "category",
        "tags": "tags",
    }
    assert {column.name: column.kind for column in dataset.node_columns} == kinds
    assert re.search(
        r"left out \(ids\): , note, account_id",
        capsys.readouterr().out,
        re.S,
    )
    x = prepare(dataset, "augment=[]")[1].views["train"][0].graph.x.toarray()
    fee = frame.monthly_fee
    np.testing.assert_allclose(x[:, 2], ((fee - fee.mean()) / fee.std(ddof=0)).fillna(0), atol=1e-5)
    np.testing.assert_array_equal(x[:, 3], fee.isna())
    np.testing.assert_array_equal(x[:, 4:7], pd.get_dummies(frame.plan))


def test_vocabularies_and_scales_come_from_the_training_graph():
    line, frame = pipeline("split=inductive"), pd.read_csv(ROOT / "examples/nodes.csv")
    fold = line.split(example())[0]
    frame.loc[fold.examples.test, ["plan", "monthly_fee"]] = "another", 1e6
    before, after = (
        line.prepare(data, fold) for data in (example(), example(nodes=frame.to_csv(index=False)))
    )
    assert before.schema == after.schema
    np.testing.assert_array_equal(*(p.views["train"][0].inputs.x for p in (before, after)))


@pytest.mark.parametrize("recode", [{"yes": "gone", "no": "here"}, {"yes": 3.5, "no": -1}])
def test_a_copy_of_the_label_stops_the_run_until_it_is_listed(recode):
    frame = pd.read_csv(ROOT / "examples/nodes.csv")
    nodes = frame.assign(status=frame.churned.map(recode)).to_csv(index=False)
    with pytest.raises(UserError, match="'status' is the label in another form"):
        prepare(example(nodes=nodes))
    for listing, count in (("ignore", 4), ("features", 1)):
        assert (
            len(prepare(example(f"dataset.{listing}=[status]", nodes=nodes))[1].schema.node_columns)
            == count
        )


@pytest.mark.parametrize(
    ("rows", "overrides", "directed", "count"),
    [
        ("1 2\n2 3\n3 3", "", False, 3),
        ("1 2\n2 1\n2 3\n3 2\n1 2", "", False, 2),
        ("1 2\n2 1\n2 3\n2 3", "", True, 3),
        ("1 2\n2 1\n2 3", "dataset.directed=false", False, 2),
        ("1 2 5\n2 1 6\n1 2 7\n1 2 5", "", False, 3),
        ("1  2\n 2\t3 ", "dataset.directed=true", True, 2),
    ],
)
def test_direction_repeats_and_loops(rows, overrides, directed, count):
    graph = load("task=link", *overrides.split(), edges=rows).graph
    assert (graph.directed, graph.num_edges) == (directed, count)


def test_nodes_from_either_table_are_kept_and_counted(capsys):
    dataset = load(edges="u,v\na,b\nb,c\nc,\n", nodes="node,label\nb,x\nd,y\nd,y\na,\n,x\n")
    assert dataset.names.nodes.tolist() == ["a", "b", "c", "d"]
    assert dataset.labels.tolist() == ["", "x", "", "y"]
    said = capsys.readouterr().out
    assert all(
        text in said
        for text in (
            "1 node(s) only in the edge table; 1 with no edge",
            "1 edge(s) with an end missing",
            "1 row(s) with no id",
        )
    )


def test_two_id_spaces():
    ratings = "user,film,stars\n1,1,0.5\n1,2,4\n2,1,3\n"
    with pytest.raises(UserError, match="2 ids occur in both 'user' and 'film'"):
        load("task=edge", "dataset.src=user", "dataset.dst=film", edges=ratings)
    dataset = load(
        "task=edge",
        "dataset.label=stars",
        "dataset.bipartite=true",
        edges=ratings,
        nodes="film,year\n1,1980\n2,1990\n",
    )
    assert dataset.graph.node_type.tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(dataset.graph.x[:, 0], [np.nan, np.nan, 1980, 1990])
    assert dataset.graph.edges.tolist() == [[0, 2], [0, 3], [1, 2]]


@pytest.mark.parametrize(("offset", "chosen"), [(0, "id"), (2_000, "code")])
def test_the_name_id_counts_only_where_the_edges_agree(offset, chosen):
    pairs = np.sort(np.random.default_rng(0).integers(4_000, size=(30_000, 2)), axis=0) + offset
    edges = pd.DataFrame(pairs, columns=["src", "dst"])
    nodes = pd.DataFrame({"id": range(4_000), "code": np.arange(4_000) + offset})
    tables = {"edges": edges.to_csv(index=False), "nodes": nodes.to_csv(index=False)}
    assert load("task=link", **tables).read_options["id"] == chosen


def test_ends_are_found_in_a_long_table_whose_edges_are_local():
    steps = np.arange(400_000)
    edges = pd.DataFrame({"km": steps % 7 + 0.5, "here": steps, "there": steps + 1})
    settled = load(
        "task=link", "dataset.bipartite=false", edges=edges.to_csv(index=False)
    ).read_options
    assert (settled["src"], settled["dst"]) == ("here", "there")


def test_columns_aligned_by_tabs():
    edges = "".join(str(k) + "\t" * (1 + k % 3) + f"{k + 1}\n" for k in range(30))
    assert load("task=link", edges=edges).graph.edges.tolist() == [[k, k + 1] for k in range(30)]


def test_many_graphs_each_with_its_own_ids():
    edges = "graph,src,dst\nb,1,2\na,1,2\na,2,3\n"
    dataset = load(
        "task=graph",
        edges=edges,
        nodes="graph,id,size\nc,1,5\na,1,7\n",
        graphs="graph,y\na,0.5\nc,2\n",
    )
    assert dataset.graph.node_ptr.tolist() == [0, 3, 5, 6]
    np.testing.assert_array_equal(dataset.labels, [0.5, np.nan, 2])


@pytest.mark.parametrize("name", ["x.json", "x.npy", "x.npz"])
def test_node_features_follow_the_node_table(name):
    x = np.float32([[1, 0], [1, 1], [0, 1]])
    Path("x.json").write_text(json.dumps({"c": [0], "a": [0, 1], "b": [1]}))
    np.save("x.npy", x)
    sp.save_npz("x.npz", sp.csr_array(x))
    dataset = load(
        f"dataset.node_features={name}", edges="u,v\na,b\n", nodes="id,y\nc,0\na,1\nb,0\n"
    )
    np.testing.assert_array_equal(sp.csr_array(dataset.graph.x).toarray(), x[[1, 2, 0]])


@pytest.mark.parametrize(
    ("tables", "overrides", "message"),
    [
        ({"edges": "cat,dog\nowl,bee\n"}, "task=link", "may be a header or data"),
        (
            {"edges": "a,b,c\nx1,y1,3\n"},
            "task=link dataset.header=[edges] dataset.src=a dataset.dst=bb",
            "Did you mean 'b'",
        ),
        ({"edges": "p,q,r\n1,4,7\n2,5,8\n"}, "task=link", "'p', 'q', 'r'\\? Set dataset.src"),
        ({"edges": "u,v\n1,2\n3,4,5\n4,5\n5,6\n"}, "task=link", "Line: 3"),
        ({"edges": "u,v,weight\n1,2,1\n2,3,-4\n"}, "task=link", r"row 2, column 'weight' \('-4'\)"),
        ({"edges": "u,v,date\n1,2,01/02/2024\n2,3,03/04/2024\n"}, "task=link", "dataset.day_first"),
        ({"edges": "u;v;amount\n1;2;1,250\n2;3;7\n"}, "task=link", "may be 1250 or 1.25"),
        ({"edges": ""}, "task=link", "has no rows"),
        ({"edges": "u,v\n1,\n2,\n"}, "task=link", "Most edges lack an end"),
        (
            {"edges": EDGES, "nodes": NODES + "Total,,4000,,,\n"},
            "dataset.label=churned",
            "row of totals",
        ),
        ({"edges": EDGES}, "", "set dataset.nodes"),
        (
            {"edges": "u,v\n0,1\n1,2\n", "nodes": "id,new_id,y\n0,2,0\n1,1,0\n2,0,1\n"},
            "",
            "'id', 'new_id'\\? Set dataset.id",
        ),
        (
            {"edges": "u,v\n0,1\n", "nodes": "id,y\n0,a\n1,b\n0,c\n"},
            "",
            "other values in data row 3",
        ),
        ({"edges": "u,v\n0,1\n", "nodes": "id,y\n0,NA\n1,EU\n"}, "", r"dataset.missing=\[NA\]"),
        ({"edges": "u,v\n0,1\n", "nodes": "id,y\nn0,a\nn1,b\n"}, "", "occurs among the edges"),
        ({"edges": EDGES, "nodes": NODES}, "", "is the label: 'plan', 'monthly_fee'"),
        (
            {"edges": EDGES, "nodes": NODES},
            "dataset.label=churned dataset.features=[churned]",
            "cannot also be",
        ),
        (
            {"edges": EDGES, "nodes": NODES + "C999,plus,12.x,2022-01-01,true,no\n"},
            "dataset.label=churned",
            "row 241, column 'monthly_fee'",
        ),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(tables, overrides, message):
    with pytest.raises(UserError, match=message):
        load(*overrides.split(), **tables)


def test_a_split_column_is_no_feature_and_a_split_file_uses_the_ids():
    frame = pd.read_csv(ROOT / "examples/nodes.csv").assign(part=["train", "val", "test"] * 80)
    by_column = "split.by=column", "split.column=part"
    dataset = example(*by_column, nodes=frame.to_csv(index=False))
    Path("split.json").write_text(json.dumps(frame.groupby("part").customer.apply(list).to_dict()))
    first, second = (
        pipeline(*by).split(dataset)[0].examples.test
        for by in (by_column, ["split.path=split.json"])
    )
    assert len(dataset.node_columns) == 4
    assert first.tolist() == second.tolist() == list(range(2, 240, 3))


@pytest.mark.parametrize("suffix", ["graphml", "gexf", "gml", "mtx"])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_graph_files_written_by_networkx_and_scipy(suffix, kind):
    network = kind(nx.karate_club_graph().edges(data=True))
    network.add_nodes_from(nx.karate_club_graph().nodes(data=True))
    network = nx.convert_node_labels_to_integers(network)
    if suffix == "mtx":
        scipy.io.mmwrite("g.mtx", nx.to_scipy_sparse_array(network), symmetry=None)
    else:
        getattr(nx, f"write_{suffix}")(network, f"g.{suffix}")
    task = ["task=link"] if suffix == "mtx" else ["dataset.label=club"]
    dataset = pipeline("dataset=file", f"dataset.path=g.{suffix}", *task).load()
    assert dataset.graph.directed == network.is_directed()
    assert pair_set(dataset.graph.edges, network.is_directed()) == pair_set(
        network.edges, network.is_directed()
    )
    assert dataset.graph.weight.sum() == network.size("weight")
    assert suffix == "mtx" or dataset.labels.tolist() == [
        club for _, club in network.nodes(data="club")
    ]


def test_molecules(capsys):
    Path("m.csv").write_text(
        "SMILES,a,b\nc1ccccc1O ,1,\nnot one,0,0\nCCO,,1\nOCC,0,1\n[Fe+6],1,1\n"
    )
    dataset = pipeline(
        "task=graph",
        "dataset=molecules",
        "dataset.path=m.csv",
        "dataset.label=[a,b]",
        "split.by=scaffold",
    ).load()
    assert "1 invalid SMILES, in data rows 2" in capsys.readouterr().out
    assert dataset.names.graphs.tolist() == ["CCO", "OCC", "[Fe+6]", "c1ccccc1O"]
    assert (dataset.graph.sizes.tolist(), dataset.graph.num_edges) == ([3, 3, 1, 7], 11)
    assert dataset.columns["scaffold"].tolist() == ["", "", "", "c1ccccc1"]
    assert dataset.ties[0] == dataset.ties[1]
    np.testing.assert_array_equal(dataset.labels, [[np.nan, 1], [0, 1], [1, 1], [1, np.nan]])


def test_scaffolds_stay_together():
    scaffold = np.repeat(list("abcdefgh"), [15, 5, 3, 2, 2, 1, 1, 1])
    dataset = replace(random_dataset("graph", "graph"), columns={"scaffold": scaffold})
    parts = pipeline("task=graph", "split.by=scaffold").split(dataset)[0].examples
    assert set(scaffold[parts.train]) == set("abc")
    assert not set(scaffold[parts.val]) & set(scaffold[parts.test])


@pytest.mark.data
@pytest.mark.parametrize(
    ("overrides", "nodes", "edges"),
    [
        (
            "edges=@lastfm_asia/lastfm_asia_edges.csv nodes=@lastfm_asia/lastfm_asia_target.csv",
            7624,
            27_806,
        ),
        (
            "edges=@twitch_engb/ENGB_edges.csv nodes=@twitch_engb/ENGB_target.csv"
            " label=mature node_features=@twitch_engb/ENGB.json",
            7126,
            35_324,
        ),
        (
            "edges=@wikipedia_chameleon/chameleon_edges.csv nodes=@wikipedia_chameleon/chameleon_target.csv",
            2277,
            31_421,
        ),
        (
            "edge edges=@bitcoin_otc/soc-sign-bitcoinotc.csv label=2 time=3 :objective=regression",
            5881,
            35_592,
        ),
        ("edge edges=@epinions_signed/soc-sign-epinions.txt.gz", 131_828, 841_372),
        (
            "edges=@email_eu_core/email-Eu-core.txt nodes=@email_eu_core/email-Eu-core-department-labels.txt"
            " directed=true",
            1005,
            25_571,
        ),
        ("link edges=@facebook_combined/facebook_combined.txt", 4039, 88_234),
        (
            "edge edges=@movielens_latest_small/ratings.csv nodes=@movielens_latest_small/movies.csv"
            " bipartite=true ignore=[timestamp]",
            610 + 9742,
            100_836,
        ),
        ("link edges=@openflights/routes.dat src=2 dst=4 features=[] directed=true", 3425, 37_595),
        (
            "link edges=@game_of_thrones/asoiaf-all-edges.csv nodes=@game_of_thrones/asoiaf-all-nodes.csv",
            796,
            2823,
        ),
        ("edge edges=@umls/train.txt label=1", 135, 5216),
        ("link path=@graph_formats/airlines.graphml", 235, 1297),
        ("link path=@graph_formats/celegansneural.gml", 297, 2352),
        ("path=@graph_formats/diseasome.gexf label=type ignore=[disclass]", 1419, 2738),
        ("path=@graph_formats/football.gml label=value", 115, 613),
        ("link path='@graph_formats/Les?Miserables.gexf'", 77, 254),
        ("link path=@graph_formats/netscience.mtx", 1589, 2742),
        ("link path=@graph_formats/opcendo_network.graphml", 23, 29),
        ("path=@graph_formats/polbooks.gml label=value", 105, 441),
        ("link path=@graph_formats/political-books-network.graphml", 105, 441),
        ("path=@graph_formats/quakers.gexf label=gender", 119, 174),
    ],
)
def test_published_tables(overrides, nodes, edges):
    """One MovieLens timestamp has stray text in it, so that column is left out."""
    folder = Path(os.environ["GNNPIPE_DATA"]).parent / "tables"
    if not folder.is_dir():
        pytest.skip("no tables folder beside GNNPIPE_DATA")
    words = [word.replace("@", f"{folder}/").replace("?", " ") for word in overrides.split()]
    arguments = [
        w[1:] if w[0] == ":" else f"dataset.{w}" if "=" in w else f"task={w}" for w in words
    ]
    source = "file" if "path=" in overrides else "table"
    result = gnnpipe.train(*arguments, "trainer.epochs=2", dataset=source).result
    assert (result["data"]["nodes"], result["data"]["edges"]) == (nodes, edges)


def test_a_product_that_nobody_bought_is_a_product():
    bought = pd.DataFrame({"source": ["ann", "bob", "bob"], "target": ["tea", "tea", "jam"]})
    bought.to_csv("bought.csv", index=False)
    pd.DataFrame({"id": ["tea", "jam", "salt"], "price": [3, 4, 1]}).to_csv("shop.csv", index=False)
    tables = "dataset=table", "dataset.edges=bought.csv", "dataset.nodes=shop.csv"
    dataset = pipeline("task=link", *tables, "dataset.bipartite=true").load()
    assert dataset.graph.node_type.tolist() == [0, 0, 1, 1, 1]
