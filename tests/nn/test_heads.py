from dataclasses import replace

import numpy as np
import pytest
import torch
from torch_geometric.nn import dense_diff_pool
from torch_geometric.utils import to_dense_adj

from gnnpipe.augment.structure import VirtualNode
from gnnpipe.data.arrays import with_labels
from gnnpipe.data.dataset import Dataset
from gnnpipe.nn.heads.diffpool import pool_dense, pool_sparse
from gnnpipe.nn.heads.pool import nested_sum
from gnnpipe.ops import Adjacency
from gnnpipe.ops.derive import group_by
from gnnpipe.sampling.batch import send
from gnnpipe.tasks.view import BatchPlan, Examples, View
from tests.support import (
    HEADS,
    PAIR_HEADS,
    first_batch,
    is_interpreted,
    random_dataset,
    random_graph,
    setup,
    whole_block,
)


def predict(learner, loaders, graph, anchors, level):
    """The trained model's outputs on any graph."""
    examples = Examples(np.arange(len(anchors)), np.asarray(anchors), np.zeros(len(anchors)))
    (view,) = loaders["val"].chain.apply(View(level, graph, graph, examples, examples))
    with torch.no_grad():
        batch = loaders["val"].batcher(BatchPlan(view, examples, False))
        return learner.model.eval()(batch)[0]


def trained(dataset, *overrides):
    learner, loaders = setup(dataset, *overrides)
    for seed in range(3):
        learner.step(first_batch(loaders["train"], seed), None)
    return learner, loaders


def test_linear_is_w_h():
    learner, loaders = setup(random_dataset("node", classes=3))
    model, batch = learner.model.eval(), first_batch(loaders["val"])
    (weight,) = model.head.parameters()
    torch.testing.assert_close(model(batch)[0], model.encoder(batch.x, batch.blocks) @ weight.T)


@pytest.mark.parametrize("head", ["concat", "dot", "bilinear"])
def test_pair_formulas(head):
    dataset = random_dataset("edge", directed=True, classes=2 if head == "dot" else 4)
    learner, loaders = setup(dataset, "task=edge", f"head={head}", "augment=[]")
    model, batch = learner.model.eval(), first_batch(loaders["val"])
    u, v = model.encoder(batch.x, batch.blocks)[batch.anchors.T]
    expected = {
        "concat": lambda: model.head.lin(torch.cat([u, v], dim=1)),
        "dot": lambda: (u * v).sum(1, keepdim=True),
        "bilinear": lambda: torch.einsum("ni,kij,nj->nk", u, model.head.weight, v),
    }
    torch.testing.assert_close(model(batch)[0], expected[head]())


@pytest.mark.parametrize("head", PAIR_HEADS)
@pytest.mark.parametrize("directed", [False, True])
def test_order_matters_only_on_a_directed_graph(head, directed):
    dataset = random_dataset("link", directed=directed)
    model, pairs = trained(dataset, "task=link", f"head={head}"), dataset.graph.edges[:50]
    there, back = (predict(*model, dataset.graph, p, "link") for p in (pairs, pairs[:, ::-1]))
    assert torch.allclose(there, back, atol=1e-5) == (not directed or head == "dot")


def test_hierarchical_worked_example():
    values = torch.tensor([-2.0, -1, 0, 1, 2, -20, -10, 0, 10, 20])[:, None]
    graphs = Adjacency.from_arrays(np.array([0, 5, 10]), np.arange(10), 10)
    groups = Adjacency.from_arrays(*group_by(np.int32([0, 0, 2, 2, 2, 5, 5, 7, 7, 7]), 10), 10)
    assert nested_sum(values, groups, graphs).tolist() == [
        [3],
        [30],
    ]


@pytest.mark.parametrize("head", HEADS["graph"])
@pytest.mark.parametrize("augment", ["[]", "[virtual_node]"])
def test_a_graph_is_scored_alike_in_any_order_and_company(device, head, augment):
    if is_interpreted(device):
        pytest.skip("whole models take minutes in Triton's interpreter")
    graph = random_graph([1, 6, 14, 9, 3] * 6, simple=False, edge_width=2)
    graph = graph.keep_edges(graph.graph_of[graph.edges[:, 0]] % 5 != 1)  # edgeless graphs
    dataset = with_labels(Dataset(graph), np.arange(30) % 3, "graph")
    # 24 training graphs leave a last batch of one.
    settings = "task=graph", f"head={head}", f"augment={augment}", "trainer.batch_size=23"
    learner, loaders = setup(dataset, *settings, f"device={device}")
    losses = [
        learner.step(batch, 1.0) for batch in loaders["train"].batches(np.random.default_rng(0))
    ]
    assert len(losses) == 2
    assert torch.stack(losses).isfinite().all()

    ids = np.arange(5)[:, None]
    together = predict(learner, loaders, graph, ids, "graph")
    alone = torch.cat([predict(learner, loaders, graph, one[None], "graph") for one in ids])
    order = np.lexsort([np.random.default_rng(0).random(graph.num_nodes), graph.graph_of])
    shuffled = replace(graph, x=graph.x[order], edges=order.argsort()[graph.edges].astype(np.int32))
    torch.testing.assert_close(alone, together, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        predict(learner, loaders, shuffled, ids, "graph"), together, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("options", [{}, {"directed": True, "simple": False, "weighted": True}])
@pytest.mark.parametrize("virtual", [False, True])
def test_diffpool_agrees_with_pyg(device, options, virtual):
    graph = random_graph([25], **options)
    block = whole_block(graph, device)
    adjacency = to_dense_adj(block.edge_index.flip(0), edge_attr=block.values, max_num_nodes=25)
    z, logits = (torch.randn(26, width, device=device, requires_grad=True) for width in (8, 4))
    count = 25 + virtual
    block = whole_block(VirtualNode().apply(graph, {}), device) if virtual else block
    members = send(Adjacency.from_arrays(np.array([0, 25]), np.arange(25), count), device)

    def with_gradients(pooled):
        total = sum(part.square().sum() for part in pooled)
        return [part.flatten() for part in pooled], torch.autograd.grad(total, (z, logits))

    theirs = with_gradients(dense_diff_pool(z[:25], adjacency, logits[:25]))
    sparse = pool_sparse(z[:count], block, logits[:count], members, [count])
    for ours in (sparse, pool_dense(z[None, :25], adjacency, logits[None, :25])):
        torch.testing.assert_close(with_gradients(ours), theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("head", PAIR_HEADS)
@pytest.mark.parametrize("pair", [(200, 0), (0, -1)])
def test_a_pair_outside_the_embeddings_is_refused(head, pair):
    learner, loaders = setup(random_dataset("link"), "task=link", f"head={head}")
    batch = first_batch(loaders["val"])
    batch.anchors[0] = torch.tensor(pair)
    with pytest.raises(IndexError, match="out of range"):
        learner.model(batch)
