"""Tables as joins, spreadsheets, R and NetworkX leave them, in training and in new data."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import gnnpipe
from gnnpipe.errors import UserError
from tests.support import pipeline

COUNT = 120
RNG = np.random.default_rng(0)
NODES = pd.DataFrame(
    {"id": range(COUNT), "size": RNG.normal(size=COUNT), "label": RNG.choice(["a", "b"], COUNT)}
)
EDGES = pd.DataFrame(RNG.integers(COUNT, size=(400, 2)), columns=["source", "target"])
WEIGHTED = EDGES.assign(weight=RNG.integers(1, 100, len(EDGES)) ** 2)


def train(*arguments, **options):
    run = gnnpipe.train("trainer.epochs=3", "baseline=false", *arguments, quiet=True, **options)
    return gnnpipe.load(run.run_dir)


def scores(run, **options):
    return run.predict(**options).set_index("id")["probability_a"].sort_index().to_numpy()


def load(text, *arguments, name="e.csv"):
    Path(name).write_text(text)
    return pipeline("task=link", "dataset=table", f"dataset.edges={name}", *arguments).load()


@pytest.mark.parametrize("more", [{}, {"directed": True}])
def test_naming_the_source_again_keeps_what_training_settled(more):
    tables = {"nodes": NODES, "edges": WEIGHTED}
    run = train("augment=[known_labels]", dataset=tables | more)
    np.testing.assert_array_equal(
        scores(run, dataset={"name": "table"} | tables), scores(run, dataset=tables)
    )


def test_a_graph_file_is_read_as_the_networkx_graph_of_training_was():
    graph = nx.from_pandas_edgelist(WEIGHTED, edge_attr="weight")
    graph.add_nodes_from(NODES.set_index("id").to_dict("index").items())
    nx.write_graphml(graph, "g.graphml")
    run = train(dataset=graph)
    from_file = scores(run, dataset={"name": "file", "path": "g.graphml"})
    np.testing.assert_allclose(from_file, scores(run, dataset=graph), atol=1e-6)


@pytest.mark.parametrize("end", ["source", "target"])
def test_a_node_label_that_was_joined_to_the_edges_is_refused(end):
    edges = EDGES.assign(kind=NODES["label"].to_numpy()[EDGES[end]])
    with pytest.raises(UserError, match="'kind' is the label in another form"):
        train(dataset={"nodes": NODES, "edges": edges})
    train(dataset={"nodes": NODES, "edges": edges.assign(kind=RNG.permutation(edges["kind"]))})


@pytest.mark.parametrize("role", ["nodes", "edges"])
def test_a_graph_label_that_was_joined_to_another_table_is_refused(role):
    graphs = NODES.rename(columns={"id": "graph_id"})
    rows = [(graph, k, (k + 1) % 4) for graph in range(COUNT) for k in range(4)]
    edges = pd.DataFrame(rows, columns=["graph_id", "source", "target"])
    nodes = edges[["graph_id", "source"]].rename(columns={"source": "id"})
    tables = {"graphs": graphs, "nodes": nodes, "edges": edges}
    with pytest.raises(UserError, match="'label' is the label in another form"):
        train(task="graph", dataset=tables | {role: tables[role].merge(graphs)})


SHARES, FLAGS = RNG.integers(100, size=COUNT), RNG.random(COUNT) < 0.5
DAYS = pd.Timestamp("1960-01-01") + pd.to_timedelta(RNG.integers(20_000, size=COUNT), "D")
TAGS = [list(RNG.choice(["dark blue", "green", "it's, say, red"], 2)) for _ in range(COUNT)]
TAGS = [list(map(str, tags)) for tags in TAGS]


@pytest.mark.parametrize(
    ("trained", "written"),
    [
        (SHARES / 100, [f"{share}%" for share in SHARES]),
        (FLAGS, np.where(FLAGS, "Y", "N")),
        (DAYS, (DAYS - pd.Timestamp(0)) // pd.Timedelta("1ms")),
        (TAGS, [str(np.array(tags, object)) for tags in TAGS]),
    ],
    ids=["percentages", "initials", "milliseconds", "tags with spaces"],
)
def test_another_notation_gives_the_same_predictions(trained, written):
    tables = {"nodes": NODES.assign(more=trained), "edges": EDGES}
    run = train(dataset=tables)
    NODES.assign(more=written).to_csv("n.csv", index=False)
    np.testing.assert_allclose(
        scores(run, dataset=tables | {"nodes": "n.csv"}), scores(run, dataset=tables), atol=1e-6
    )


def test_utf_8_is_not_garbled_by_the_encoding_of_training():
    nodes = NODES.assign(town=np.where(FLAGS, "Orléans", "Köln"))
    for name, encoding in (("old.csv", "cp1252"), ("same.csv", "cp1252"), ("new.csv", "utf-8")):
        nodes.to_csv(name, index=False, encoding=encoding)
    EDGES.to_csv("e.csv", index=False)
    run = train(dataset={"nodes": "old.csv", "edges": "e.csv", "encoding": "cp1252"})
    with pytest.raises(UserError, match=r"new\.csv looks like UTF-8"):
        run.predict(dataset={"nodes": "new.csv"})
    for new in ({"nodes": "same.csv"}, {"nodes": "new.csv", "encoding": "utf-8"}):
        np.testing.assert_array_equal(scores(run, dataset=new), scores(run))


def test_a_bare_number_among_percentages_is_asked_about():
    nodes = NODES.assign(share=["45", *(f"{share}%" for share in SHARES[1:])])
    with pytest.raises(UserError, match=r"row 1, column 'share'.*may be a percentage"):
        train(dataset={"nodes": nodes, "edges": EDGES})


def test_numbers_in_the_place_of_free_text_are_refused():
    notes = [f"took {share} days and {k} hours" for k, share in enumerate(SHARES)]
    run = train(dataset={"nodes": NODES.assign(note=notes), "edges": EDGES})
    with pytest.raises(UserError, match="read 'note' as free text"):
        run.predict(dataset={"nodes": NODES.assign(note=SHARES), "edges": EDGES})


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_files_joined_end_to_end_give_their_rows(mark):
    halves = [mark + half.to_csv(index=False) for half in (WEIGHTED[:200], WEIGHTED[200:])]
    assert load("".join(halves)).fingerprint == load(WEIGHTED.to_csv(index=False)).fingerprint


def test_a_frame_that_repeats_its_header_is_refused():
    edges = pd.concat([EDGES.astype(str), pd.DataFrame([list(EDGES)], columns=list(EDGES))])
    with pytest.raises(UserError, match="repeats its header"):
        train(task="link", dataset={"edges": edges})


def test_a_node_table_with_only_a_header_is_named():
    Path("n.csv").write_text("id,size,note,label\n")
    with pytest.raises(UserError, match=r"n\.csv has no rows"):
        train(dataset={"nodes": "n.csv", "edges": EDGES})


def test_a_stray_quote_that_swallows_rows_is_named():
    lines = ["source\ttarget\tnote", *(f"{k}\t{k + 1}\tplain" for k in range(60))]
    lines[5], lines[30] = '4\t5\t"Big deal', '29\t30\t15"'
    with pytest.raises(UserError, match="data row 5, the cell of column 'note' opens a quote"):
        load("\n".join(lines), name="e.tsv")
    lines[5], lines[30] = '4\t5\t"two\nlines"', "29\t30\tplain"
    assert load("\n".join(lines), name="e.tsv").graph.num_edges == 60


def test_columns_that_describe_the_ends_are_not_taken_for_them():
    typed = EDGES.assign(source_type="u", target_type="v")
    found = load(typed.to_csv(index=False)).graph.edges
    np.testing.assert_array_equal(found, load(EDGES.to_csv(index=False)).graph.edges)


def test_r_writes_a_header_that_is_one_cell_short():
    lines = [f'"{k + 1}" {a} {b}' for k, (a, b) in enumerate(EDGES.to_numpy())]
    found = load("\n".join(['"source" "target"', *lines]), name="e.txt").graph.edges
    np.testing.assert_array_equal(found, load(EDGES.to_csv(index=False)).graph.edges)


@pytest.mark.parametrize("letter", "XV")
def test_r_puts_a_letter_before_a_matrix_s_column_numbers(letter):
    graph = nx.cycle_graph(40)
    ids = pd.RangeIndex(1, 41)
    matrix = pd.DataFrame(nx.to_numpy_array(graph, dtype=int), ids, ids).add_prefix(letter)
    found = load(matrix.to_csv()).graph
    assert (found.num_nodes, found.num_edges) == (40, 40)


def test_networkx_s_edge_list_with_attributes_is_named():
    nx.write_edgelist(nx.from_pandas_edgelist(WEIGHTED, edge_attr="weight"), "g.edgelist")
    with pytest.raises(UserError, match="NetworkX edge list"):
        load(Path("g.edgelist").read_text())
