"""The loaders give what a search written out in Python gives, and sample uniformly."""

import pytest
import torch
from scipy.stats import chisquare
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import k_hop_subgraph

import gnnpipe

NODES, EDGES = 40, 120


@pytest.fixture
def data():
    torch.manual_seed(0)
    return Data(
        x=torch.randn(NODES, 3),
        edge_index=torch.randint(NODES, (2, EDGES)),
        edge_attr=torch.randn(EDGES, 2),
        born=torch.randint(10, (NODES,)),
        sent=torch.randint(10, (EDGES,)),
    )


def edges_within(data, seed, hops, allowed):
    """Return the ids of the allowed edges that lead to `seed` in at most `hops` steps."""
    seen, frontier, found = {seed}, {seed}, []
    for _ in range(hops):
        new = [e for e in range(EDGES) if allowed[e] and int(data.edge_index[1, e]) in frontier]
        frontier = set(data.edge_index[0, new].tolist()) - seen
        seen, found = seen | frontier, found + new
    return sorted(found)


def test_all_neighbours_are_pygs_k_hop_subgraph(data):
    for batch in gnnpipe.NeighborLoader(data, [-1, -1], batch_size=7, shuffle=True):
        seeds = batch.n_id[: batch.batch_size]
        nodes, _, _, is_in = k_hop_subgraph(seeds, 2, data.edge_index, directed=True)
        assert seeds.equal(batch.input_id)
        assert batch.n_id.sort().values.equal(nodes)
        assert batch.e_id.sort().values.equal(is_in.nonzero()[:, 0])
        assert batch.n_id[batch.edge_index].equal(data.edge_index[:, batch.e_id])
        assert batch.x.equal(data.x[batch.n_id])
        assert batch.edge_attr.equal(data.edge_attr[batch.e_id])
        assert (sum(batch.num_sampled_nodes), len(batch.num_sampled_edges)) == (len(nodes), 2)


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("time_attr", ["born", "sent"])
def test_each_seed_sees_only_up_to_its_time(data, time_attr, is_typed):
    given, inputs = data, None
    if is_typed:
        given, inputs = HeteroData(a={"x": data.x, "born": data.born}), "a"
        given["a", "to", "a"].update({"edge_index": data.edge_index, "sent": data.sent})
    input_time = None if time_attr == "born" else data.born
    (batch,) = gnnpipe.NeighborLoader(
        given, [-1, -1], inputs, input_time, time_attr=time_attr, batch_size=NODES
    )
    (nodes,), (edges,) = batch.node_stores, batch.edge_stores
    time = data.sent if time_attr == "sent" else data.born[data.edge_index[0]]
    owner = nodes.batch[edges.edge_index]
    assert owner[0].equal(owner[1])
    for seed in range(NODES):
        expected = edges_within(data, seed, 2, time <= data.born[seed])
        assert sorted(edges.e_id[owner[0] == seed].tolist()) == expected


def star(leaves):
    edge_index = torch.stack([torch.arange(1, leaves + 1), torch.zeros(leaves, dtype=torch.long)])
    return Data(edge_index=edge_index, num_nodes=leaves + 1, time=torch.arange(leaves + 1))


def test_samples_are_uniform_distinct_and_follow_torchs_seed():
    def drawn():
        torch.manual_seed(0)
        loader = gnnpipe.NeighborLoader(star(20), [5], torch.zeros(200, dtype=torch.long))
        return torch.stack([batch.n_id[1:] for batch in loader])

    assert drawn().equal(drawn())
    assert chisquare(drawn().flatten().bincount()[1:]).pvalue > 0.01


def test_the_latest_neighbours():
    seed, time = torch.tensor([0]), torch.tensor([12])
    options = {"time_attr": "time", "temporal_strategy": "last"}
    (batch,) = gnnpipe.NeighborLoader(star(20), [3], seed, time, **options)
    assert sorted(batch.n_id.tolist()) == [0, 10, 11, 12]


@pytest.mark.parametrize("disjoint", [False, True])
def test_typed_links_with_negatives_and_fanouts_by_relation(data, disjoint):
    buys, bought = ("user", "buys", "item"), ("item", "bought_by", "user")
    typed = HeteroData(user={"x": data.x}, item={"x": -data.x}, shop={"num_nodes": 2})
    typed[buys].edge_index, typed[bought].edge_index = data.edge_index, data.edge_index.flip(0)
    options = {"neg_sampling": "binary", "disjoint": disjoint, "batch_size": 16}
    for batch in gnnpipe.LinkNeighborLoader(typed, {buys: [2, 1], bought: [0, 0]}, buys, **options):
        links = batch[buys]
        for pairs, ids in (
            (links.edge_label_index[:, links.edge_label == 1], links.input_id),
            (links.edge_index, links.e_id),
        ):
            found = torch.stack([batch["user"].n_id[pairs[0]], batch["item"].n_id[pairs[1]]])
            assert found.equal(data.edge_index[:, ids])
        assert links.edge_index[1].bincount().max() == 2
        assert batch[bought].num_edges == batch["shop"].num_nodes == 0


@pytest.mark.parametrize(
    "option", [{"replace": True}, {"weight_attr": "sent"}, {"subgraph_type": "induced"}]
)
def test_what_is_not_offered_is_refused(data, option):
    with pytest.raises(gnnpipe.UserError, match=next(iter(option))):
        gnnpipe.NeighborLoader(data, [2], **option)


def test_tensors_may_move_to_shared_memory_as_they_do_for_workers(data):
    loader = gnnpipe.NeighborLoader(data, [-1], None, data.born, time_attr="sent", batch_size=NODES)
    (before,) = loader
    moved = [v for v in vars(loader.node_sampler).values() if isinstance(v, torch.Tensor)]
    for tensor in moved:
        tensor.share_memory_()
    overwriting = [torch.zeros_like(tensor) for tensor in moved * 20]
    (after,) = loader
    assert after.e_id.equal(before.e_id)
    assert after.n_id.equal(before.n_id)
    del overwriting
