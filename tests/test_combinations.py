"""Every task, split, head and encoder together."""

from itertools import product

import pytest
import torch

from gnnpipe import config
from gnnpipe.errors import UserError
from gnnpipe.sampling.padding import padded
from tests.support import (
    ENCODERS,
    HEADS,
    SETTINGS,
    TASKS_AND_SETTINGS,
    first_batch,
    random_dataset,
    setup,
)

ALL_HEADS = sorted(set(config.groups()["head"]) - {"custom"})
TASKS_AND_HEADS = [(task, head) for task in HEADS for head in HEADS[task]]


def test_no_shipped_encoder_is_left_out():
    # tests/typed has the two that need relations.
    assert {*ENCODERS, "custom", "rgcn", "hgt"} == set(config.groups()["encoder"])


@pytest.mark.parametrize(
    ("task", "setting", "head"), list(product(SETTINGS, config.groups()["split"], ALL_HEADS))
)
def test_trains_or_is_refused_with_what_fits(task, setting, head):
    chosen = f"task={task}", f"split={setting}", f"head={head}"
    if setting not in SETTINGS[task] or head not in HEADS[task]:
        with pytest.raises(UserError, match="does not fit") as refusal:
            config.compose(chosen)
        offered = set(str(refusal.value).split("These do: ")[1].rstrip(".").split(", "))
        assert offered == set(SETTINGS[task] if setting not in SETTINGS[task] else HEADS[task])
        return
    dataset = random_dataset(task, setting, edge_width=2, weighted=True)
    for encoder in ENCODERS:
        learner, loaders = setup(dataset, *chosen, f"encoder={encoder}")
        before = [p.clone() for p in learner.model.encoder.parameters()]
        assert learner.step(first_batch(loaders["train"]), None).isfinite()
        assert not all(map(torch.equal, before, learner.model.encoder.parameters()))
        assert learner.evaluate(loaders["test"], [])["loss"] > 0


@pytest.mark.parametrize(("task", "head"), TASKS_AND_HEADS)
@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_step_never_touches_the_host(task, head, encoder):
    """The meta device raises on a stray CPU tensor, and on reading any value."""
    dataset = random_dataset(
        task, SETTINGS[task][0], edge_width=2 * (task != "link"), weighted=True
    )
    augment = "augment=[node_id]" if task == "link" else "augment=[]"
    chosen = f"task={task}", f"head={head}", f"encoder={encoder}", "encoder.input_dropout=0.1"
    learner, loaders = setup(dataset, *chosen, augment, "device=meta", "encoder.norm=batch")
    assert learner.step(first_batch(loaders["train"]), 1.0).is_meta


@pytest.mark.parametrize(
    "settings",
    [
        "task=node augment=[known_labels,drop_edge,neighbor_sampling] trainer.batch_size=9",
        "task=node augment=[subgraph_sampling] encoder=sage encoder.aggr=max",
        "task=edge augment=[known_labels] trainer.precision=bf16",
        "task=link augment=[neighbor_sampling] trainer.batch_size=9",
    ],
)
def test_no_per_step_augmentation_touches_the_host(settings):
    dataset = random_dataset(settings.split()[0].removeprefix("task="), directed=True)
    learner, loaders = setup(dataset, *settings.split(), "device=meta")
    assert learner.step(first_batch(loaders["train"]), None).is_meta


def test_padding_and_transposing_do_not_touch_the_host():
    learner, loaders = setup(random_dataset("graph", "graph"), "task=graph", "device=meta")
    batch = padded(first_batch(loaders["train"]))
    assert learner.step(batch, None).is_meta
    assert batch.blocks[0].transposed.weight.is_meta


@pytest.mark.parametrize("objective", ["classification", "regression", "multilabel"])
def test_no_objective_touches_the_host(objective):
    chosen = f"objective={objective}", "objective.balance=true", "device=meta"
    learner, loaders = setup(random_dataset("node"), *chosen)
    assert learner.step(first_batch(loaders["train"]), None).is_meta


@pytest.mark.gpu
@pytest.mark.parametrize(("task", "setting"), TASKS_AND_SETTINGS)
def test_a_gpu_agrees_with_the_cpu(task, setting):
    losses = []
    for device in ("cpu", "auto"):
        chosen = f"task={task}", f"split={setting}", "encoder.dropout=0", f"device={device}"
        learner, loaders = setup(random_dataset(task, setting), *chosen)
        losses.append(
            torch.stack([learner.step(first_batch(loaders["train"]), 1.0) for _ in range(3)])
        )
    assert losses[1].is_cuda
    torch.testing.assert_close(losses[0], losses[1].cpu(), atol=1e-2, rtol=1e-2)
