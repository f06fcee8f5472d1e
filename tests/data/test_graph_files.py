"""GraphML, GEXF, GML and Matrix Market, against their specifications."""

from pathlib import Path
from xml.sax.saxutils import escape

import networkx as nx
import pytest

from gnnpipe.errors import UserError
from tests.support import pair_set, pipeline

NODES = '<node id="0"/><node id="1"/><node id="2"/>'
BANNER = "%%MatrixMarket matrix coordinate"


def load(name, content, *overrides):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return pipeline("task=link", "dataset=file", f"dataset.path={name}", *overrides).load()


def graphml(body, default="undirected", keys=""):
    return f'<graphml>{keys}<graph edgedefault="{default}">{body}</graph></graphml>'


def gexf(first="/>", second="/>", head="", nodes=NODES):
    edges = f'<edge source="0" target="1" {first}<edge source="1" target="2" {second}'
    return (
        f'<gexf><graph defaultedgetype="directed">{head}<nodes>{nodes}</nodes>'
        f"<edges>{edges}</edges></graph></gexf>"
    )


def two_edges(first, second):
    return f'{NODES}<edge source="0" target="1" {first}/><edge source="1" target="2" {second}/>'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.graphml", graphml(two_edges('directed="true"', ""))),
        ("g.graphml", graphml(two_edges("", 'directed="false"'), "directed")),
        ("g.gexf", gexf(second='type="mutual"/>')),
        ("g.gexf", gexf(second='type="undirected"/>')),
    ],
)
def test_an_edge_without_direction_runs_both_ways_and_is_hidden_whole(name, content):
    graph = load(name, content).graph
    assert pair_set(graph.edges, directed=True) == {(0, 1), (1, 2), (2, 1)}
    assert graph.directed
    assert graph.guessed_direction
    assert load(name, content, "dataset.directed=false").graph.num_edges == 2


def test_edges_can_all_override_the_default():
    graph = load("g.graphml", graphml(two_edges('directed="true"', 'directed="1"'))).graph
    assert (graph.directed, graph.guessed_direction, graph.num_edges) == (True, False, 2)


def test_attributes_may_hold_any_characters_and_have_any_name():
    texts = ['a,"b\nc', "d\re\\", "é😀;'" + "x" * 3_000_000]
    cells = [escape(text, {"\r": "&#13;"}) for text in texts]
    nodes = "".join(f'<node id="{k}"><data key="d">{c}</data></node>' for k, c in enumerate(cells))
    keys = '<key id="d" for="node" attr.name="id"/>'
    content = graphml(nodes + '<edge source="0" target="1"/>', keys=keys)
    (column,) = load("g.graphml", content, "dataset.features=[node_id]").node_columns
    assert column.categories == tuple(texts)


def test_gexf_starts_are_times_and_the_rest_is_named(capsys):
    spells = '><spells><spell start="10"/><spell start="9" end="9.5"/></spells></edge>'
    dataset = load("g.gexf", gexf('start="3" end="20"/>', spells))
    assert dataset.time.tolist() == [3, 9]
    assert dataset.graph.edge_x is None
    assert "edges' end times, edges' later spells" in capsys.readouterr().out
    assert load("g.gexf", gexf('timestamp="2020-01-01"/>', 'timestamp="2020-01-02"/>')).has_dates
    assert load("g.gexf", gexf('start="3"/>')).time is None
    assert "start times (some have none)" in capsys.readouterr().out


def test_gexf_values_that_change_are_refused_unless_ignored():
    values = '<attvalue for="0" value="1" end="1"/><attvalue for="0" value="2" start="1"/>'
    head = '<attributes class="edge"><attribute id="0" title="Cost"/></attributes>'
    content = gexf(f"><attvalues>{values}</attvalues></edge>", head=head)
    with pytest.raises(UserError, match="'Cost' change over time"):
        load("g.gexf", content)
    assert load("g.gexf", content, "dataset.ignore=[cost]").graph.edge_x is None


def test_gexf_lists():
    head = '<attributes class="node"><attribute id="v" type="listfloat"/></attributes>'
    value = '<node id="{0}"><attvalues><attvalue for="v" value="[{0}, -{0}]"/></attvalues></node>'
    content = gexf(head=head, nodes="".join(map(value.format, range(3))))
    assert load("g.gexf", content).graph.x.tolist() == [[0, 0], [1, -1], [2, -2]]


def test_gml_lists(capsys):
    network = nx.path_graph(3)
    for k, tags in enumerate([["a"], ["a", "b"], ["b", "c"]]):
        network.add_node(k, tags=tags, v=[k, -k], home={"floor": 5 * k}, graphics={"x": k})
    nx.write_gml(network, "g.gml")
    dataset = load("g.gml", None, "dataset.ignore=[label]")
    assert [column.name for column in dataset.node_columns] == ["home_floor", "tags", "v_0", "v_1"]
    assert dataset.graph.x[[2]].toarray().tolist() == [[10, 0, 1, 1, 2, -2]]
    assert "left out: nodes' graphics" in capsys.readouterr().out


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_gml_encodings(encoding):
    text = 'graph [ node [ id 0 a "é" ] node [ id 1 a "&ouml;" ] edge [ source 0 target 1 ] ]'
    assert load("g.gml", text.encode(encoding)).node_columns[0].categories == ("é", "ö")


def test_a_skew_symmetric_matrix_has_both_signs():
    graph = load("g.mtx", f"{BANNER} real skew-symmetric\n3 3 2\n2 1 5\n3 2 -7\n").graph
    found = dict(zip(map(tuple, graph.edges.tolist()), graph.edge_x[:, 0], strict=True))
    assert found == {(1, 0): 5, (0, 1): -5, (2, 1): -7, (1, 2): 7}
    assert graph.guessed_direction


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.graphml", graphml(f"{NODES}<hyperedge/>"), "hyperedges"),
        ("g.graphml", "<graphml><graph/><graph/></graphml>", "holds 2 graphs"),
        ("g.gml", "graph [ ] graph [ ]", "holds 2 graphs"),
        ("g.mtx", f"{BANNER} complex hermitian\n2 2 1\n2 1 1 1\n", "complex"),
        ("g.mtx", f"{BANNER} pattern symmetric\n% 3 3 2\n2 1\n3 2\n", "size line"),
        ("g.mtx", f"{BANNER} integer general\n% 3 3 2\n2 1 4\n3 2 4\n", "size line"),
    ],
)
def test_what_is_not_supported_is_named(name, content, message):
    with pytest.raises(UserError, match=message):
        load(name, content)


@pytest.mark.parametrize("option", ["dataset.label=a", "dataset.directed=true"])
def test_a_tu_folder_refuses_options_that_it_would_ignore(option):
    with pytest.raises(UserError, match="TU folder's files settle"):
        load(".", None, "task=graph", option)
