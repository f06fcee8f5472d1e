"""However a batch is cut, the examples get the outputs that the whole graph would give them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from gnnpipe.data.dataset import make_graph
from gnnpipe.sampling import batcher
from gnnpipe.sampling.batch import ChunkedBlock
from gnnpipe.sampling.neighbor_sampler import EdgeFilter, NeighborSampler
from tests.support import ENCODERS, first_batch, random_dataset, setup

OPTIONS = {"simple": False, "weighted": True, "edge_width": 2, "degree": 2, "scale": 3}


def whole_graph_outputs(model, step):
    """With every node computed, as for a conv that is not known to be local."""
    needs = replace(model.needs, local=False)
    whole = batcher.BatchBuilder(step.view.inputs, needs, torch.device("cpu"), tiled=False)
    return model(whole(replace(step, fanouts=None)))[0]


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("task", ["node", "edge", "link"])
@pytest.mark.parametrize(
    "sampling", ["augment=[]", "augment=[neighbor_sampling] augment.neighbor_sampling.fanouts=[99]"]
)
def test_pruned_and_fully_sampled_batches_equal_the_whole(encoder, task, sampling):
    chosen = (
        f"task={task}",
        f"encoder={encoder}",
        "trainer.batch_size=8",
        "encoder.jk=cat",
        "encoder.residual=true",
    )
    learner, loaders = setup(
        random_dataset(task, directed=task == "edge", **OPTIONS), *chosen, *sampling.split()
    )
    rng, model = np.random.default_rng(0), learner.model.eval()
    step = next(loaders["train"].steps(rng))
    batch = loaders["train"].batcher(step)
    assert batch.x.shape[0] < 600
    torch.testing.assert_close(
        model(batch)[0], whole_graph_outputs(model, step), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(("task", "first"), [("node", "node_id"), ("link", "virtual_node")])
def test_evaluation_in_tiles_equals_the_whole(encoder, task, first, monkeypatch):
    monkeypatch.setattr(batcher, "TILE_ENTRIES", 300)
    chosen = (
        f"task={task}",
        f"encoder={encoder}",
        "encoder.jk=max",
        f"augment=[{first},neighbor_sampling]",
    )
    learner, loaders = setup(random_dataset(task, **OPTIONS), *chosen)
    model, batch = learner.model.eval(), first_batch(loaders["val"])
    assert all(isinstance(block, ChunkedBlock) for block in batch.blocks)
    expected = whole_graph_outputs(model, next(loaders["val"].steps(None)))
    torch.testing.assert_close(model(batch)[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("hide", [False, True])
def test_samples_are_uniform_distinct_and_weighted_up(hide):
    star = make_graph([0, 21], [[leaf, 0] for leaf in range(1, 21)], directed=True)
    edge_filter, visible = EdgeFilter(np.arange(20) < 4 if hide else None), 16 if hide else 20
    cutter, counts = NeighborSampler(star), np.zeros(21)
    for seed in np.random.default_rng(0).integers(1 << 62, size=2000).tolist():
        block, sources = cutter.around(np.array([0]), edge_filter, 5, seed)
        assert len(sources) == 6
        counts[sources[1:]] += 1
    assert block.weight.sum() == pytest.approx(visible)
    assert block.degree[0] == visible + 1
    assert not counts[:-visible].any()
    assert chisquare(counts[-visible:]).pvalue > 0.001


@pytest.mark.parametrize(
    ("task", "setting", "overrides"),
    [
        ("node", "transductive", "trainer.batch_size=7"),
        ("edge", "graph", "trainer.batch_size=5"),
        ("graph", "graph", "trainer.batch_size=5"),
        (
            "node",
            "transductive",
            "augment=[subgraph_sampling] augment.subgraph_sampling.method=cluster "
            "augment.subgraph_sampling.nodes=50",
        ),
    ],
)
def test_an_epoch_has_each_example_once(task, setting, overrides):
    _, loaders = setup(
        random_dataset(task, setting), f"task={task}", f"split={setting}", *overrides.split()
    )
    steps = list(loaders["train"].steps(np.random.default_rng(0)))
    assert len(steps) > 3
    assert (
        sorted(np.concatenate([step.examples.ids for step in steps]))
        == loaders["train"].views[0].examples.ids.tolist()
    )
