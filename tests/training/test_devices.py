"""Precision, replayed steps, and what else a GPU asks for, checked without one where that can be."""

import shutil
import threading
import weakref
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import gnnpipe
from gnnpipe import ops
from gnnpipe.data.dataset import Dataset
from gnnpipe.runs import fit
from gnnpipe.sampling.neighbor_sampler import NeighborSampler
from gnnpipe.sampling.padding import padded
from gnnpipe.sampling.prefetch import Prefetcher
from gnnpipe.training.fast_paths import kernels_pay
from gnnpipe.training.learner import Learner
from gnnpipe.training.loop import Progress
from gnnpipe.training.replay import CudaGraphs
from gnnpipe.training.runtime import Runtime, pick_device, unused_gpu
from tests.support import (
    ENCODERS,
    HEADS,
    SETTINGS,
    first_batch,
    prepare,
    random_dataset,
    random_graph,
    setup,
)

CPU = torch.device("cpu")
# Without a GPU, Triton's interpreter runs the kernels.
ANY_GPU = torch.device("cuda") if torch.cuda.is_available() else CPU


def aliases(tensors):
    """The same memory, under shapes that nothing else can change."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.data, tensors)


class Tapes:
    """CUDA graphs on the CPU: a replay runs no Python of the model, and reuses the same memory."""

    def __init__(self):
        self.recorded = self.replayed = 0

    def has_room(self):
        return True

    def record(self, work):
        first, tape, before = work(), [], []

        class Recorder(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                assert function is not torch.ops.aten._local_scalar_dense.default
                given = aliases((args, kwargs or {}))
                # Recording must leave no trace, and BatchNorm writes without saying so.
                before.extend((t, t.clone()) for t in tree_leaves(given) if torch.is_tensor(t))
                out = function(*args, **(kwargs or {}))
                tape.append((function, given, aliases(out)))
                return out

        with Recorder():
            result = work()
        for tensor, value in reversed(before):
            if not tensor.equal(value):
                tensor.data.copy_(value)
        self.recorded += 1

        @torch.no_grad()
        def again():
            self.replayed += 1
            for function, given, out in tape:
                args, kwargs = aliases(given)
                new = function(*args, **kwargs)
                for kept, value in zip(tree_leaves(out), tree_leaves(new), strict=True):
                    if torch.is_tensor(kept) and kept.data_ptr() != value.data_ptr():
                        kept.data.copy_(value)
            return result.clone()

        return first, again


def course(learner, loaders, epochs=6):
    rng, seen = np.random.default_rng(0), []
    for _ in range(epochs):
        learner.model.train()
        seen += [learner.step(batch, 1.0).item() for batch in loaders["train"].batches(rng)]
        seen.append(learner.evaluate(loaders["val"], [])["loss"])
    return seen


def replaying(learner, loaders, graphs):
    train = replace(loaders["train"], pads=learner.model.head.ignores_padding)
    return replace(learner, graphs=graphs), loaders | {"train": train}


REPLAYED = [
    "task=node encoder=gat",
    "task=node encoder=sage encoder.aggr=max encoder.norm=batch",
    "task=edge augment=[]",
    "task=graph trainer.batch_size=4",
    "task=graph trainer.batch_size=4 encoder=gcn head=attention augment=[virtual_node,drop_edge]",
    "task=graph trainer.batch_size=4 head=hierarchical",
    "task=graph trainer.batch_size=null head=diffpool",
]


def twice(settings, device):
    task = settings.split()[0].removeprefix("task=")
    dataset = random_dataset(task, SETTINGS[task][0], edge_width=2 * (task == "graph"))
    fixed = "encoder.dropout=0", "optimizer=sgd", "optimizer.lr=0.02", f"device={device}"
    return setup(dataset, *settings.split(), *fixed), setup(dataset, *settings.split(), *fixed)


@pytest.mark.parametrize("settings", REPLAYED)
def test_replayed_steps_repeat_the_plain_ones(settings):
    (plain, (learner, loaders)), tapes = twice(settings, "cpu"), Tapes()
    with ops.portable():
        found = course(*replaying(learner, loaders, tapes))
        assert found == pytest.approx(course(*plain), abs=1e-3)
    assert tapes.replayed > tapes.recorded > 1


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", [ops.portable, ops.gpu_kernels])
@pytest.mark.parametrize("settings", REPLAYED)
def test_cuda_graphs_repeat_the_plain_steps(settings, kernels):
    plain, (learner, loaders) = twice(settings, "cuda")
    with kernels():
        found = course(*replaying(learner, loaders, CudaGraphs()))
    assert found == pytest.approx(course(*plain), abs=1e-2)


@pytest.mark.parametrize("head", ["mean", "max", "sum", "attention", "hierarchical"])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_padding_changes_no_output_gradient_or_statistic(encoder, head):
    dataset, results = random_dataset("graph", "graph", edge_width=2, weighted=True), []
    for pad in (padded, lambda batch: batch):
        learner, loaders = setup(dataset, "task=graph", f"encoder={encoder}", f"head={head}")
        out, _ = learner.model(pad(first_batch(loaders["train"])))
        out.square().sum().backward()
        results.append([out, learner.flat.grad, *learner.model.buffers()])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "settings",
    [f"task={task} head={HEADS[task][-1]}" for task in HEADS if task != "node"]
    + [f"encoder={name}" for name in ENCODERS]
    + ["encoder._target_=torch_geometric.nn.GraphConv"],
)
def test_bfloat16_learns_about_the_same(settings, device):
    options = *settings.split(), "trainer.epochs=3", "encoder.dropout=0", f"device={device}"
    exact, rounded = (
        gnnpipe.train(*options, f"trainer.precision={precision}", "optimizer.lr=0.001", quiet=True)
        for precision in ("fp32", "bf16")
    )
    losses = [gnnpipe.load(r.run_dir).folder.read_log()[-1]["train_loss"] for r in (exact, rounded)]
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


def test_predictions_use_the_precision_of_the_run():
    run = gnnpipe.train("trainer.precision=bf16", "trainer.epochs=5", quiet=True)
    test = gnnpipe.load(run.run_dir).predict().query("part == 'test'")
    assert (test.prediction == test.label).mean() == run.result["test"]["accuracy"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("settings", ["encoder=gat", "task=link", "task=graph head=max"])
def test_deterministic_mode_repeats_a_run(settings, device):
    options = *settings.split(), "trainer.epochs=4", "deterministic=true"
    runs = [gnnpipe.train(*options, device=device, quiet=True) for _ in range(2)]
    assert all(map(torch.equal, *(run.model.parameters() for run in runs)))
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("cpu", "cpu"),
        pytest.param("cpu", "cuda", marks=pytest.mark.gpu),
        pytest.param("cuda", "cpu", marks=pytest.mark.gpu),
    ],
)
def test_checkpoints_move_between_devices(first, second, monkeypatch):
    options = "encoder.dropout=0", "trainer.epochs=6", "checkpoint_seconds=0", "quiet=true"
    whole = gnnpipe.train(*options, device="cpu").result
    end_epoch, ended = Learner.end_epoch, []

    def stop_in_the_fourth(learner, scores):
        ended.append(end_epoch(learner, scores))
        if len(ended) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(fit, "_SAVING_SHARE", 0)
    monkeypatch.setattr(Learner, "end_epoch", stop_in_the_fourth)
    with pytest.raises(KeyboardInterrupt), ops.portable():
        gnnpipe.train(*options, device=first, run_dir="cut")
    assert Path("cut/fits/0/checkpoint.safetensors").exists()
    moved = gnnpipe.train(run_dir="cut", resume=True, device=second).result
    assert moved["test"] == pytest.approx(whole["test"], abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("kernels", [ops.portable, ops.gpu_kernels])
@pytest.mark.parametrize(("task", "head"), [(task, h) for task in HEADS for h in HEADS[task]])
def test_a_step_never_waits_for_the_gpu(task, head, kernels):
    dataset = random_dataset(task, SETTINGS[task][0])
    learner, loaders = setup(dataset, f"task={task}", f"head={head}", "device=cuda")
    with kernels():
        learner.step(first_batch(loaders["train"]), 1.0)
        torch.cuda.set_sync_debug_mode("error")
        try:
            assert learner.step(first_batch(loaders["train"], 1), 1.0).is_cuda
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_prefetching_keeps_the_order_and_passes_errors_on():
    def items(rng):
        yield from ((k, threading.current_thread()) for k in range(5))
        yield None
        raise KeyError

    found = []
    with pytest.raises(KeyError):
        found.extend(Prefetcher(CPU).epoch(items, np.random.default_rng(0), repeats=False))
    assert [item and item[0] for item in found] == [0, 1, 2, 3, 4, None]
    assert found[0][1] is not threading.current_thread()


def test_the_next_epoch_is_begun_early_and_draws_what_it_would_have():
    made = []

    def items(rng):
        for _ in range(3):
            made.append(rng.random())
            yield made[-1]

    prefetcher, rng, plain = Prefetcher(CPU), np.random.default_rng(0), np.random.default_rng(0)
    for epoch in range(4):
        if epoch == 2:  # what was begun early is now out of date
            assert rng.random() == plain.random()
        assert list(prefetcher.epoch(items, rng, repeats=True)) == plain.random(3).tolist()
        assert rng.bit_generator.state == plain.bit_generator.state
    prefetcher.discard()
    assert made[-2:] == plain.random(2).tolist()


def test_a_dropped_learner_is_freed_without_the_garbage_collector():
    learner, loaders = twice("task=node", "cpu")[0]
    learner = replace(learner, graphs=Tapes())
    with ops.portable():
        course(learner, loaders, epochs=3)
    graphs = weakref.ref(learner.graphs)
    del learner
    assert graphs() is None


def tiny_fit(device):
    dataset = Dataset(random_graph([12]))
    options = "task=link", "head=dot", "augment=[]", "encoder.norm=batch", "split.ratios=[.6,.2,.2]"
    learner, loaders = setup(dataset, *options, f"device={device}")
    return Runtime(device, False, True, "auto", "auto"), learner, loaders["train"]


def test_the_trial_of_the_kernels_accepts_them_and_leaves_no_trace():
    pytest.importorskip("triton")
    runtime, learner, train = tiny_fit(ANY_GPU)
    before = deepcopy(learner.model.state_dict()), torch.get_rng_state()
    assert kernels_pay(runtime, learner, train)[0]
    torch.testing.assert_close((learner.model.state_dict(), torch.get_rng_state()), before)
    assert not learner.flat.grad.any()


@pytest.mark.parametrize("more", ["", "known_labels,"])
def test_batches_sampled_on_the_device_are_those_of_the_host(more, monkeypatch):
    pytest.importorskip("triton")
    options = f"augment=[{more}neighbor_sampling]", "augment.neighbor_sampling.fanouts=[3,2]"
    dataset = random_dataset("node", weighted=True)
    _, loaders = setup(dataset, *options, "trainer.batch_size=9", f"device={ANY_GPU}")
    expected = loaders["train"].trial_batch()
    monkeypatch.delattr(NeighborSampler, "around")
    with ops.gpu_kernels():
        found = loaders["train"].trial_batch()
    torch.testing.assert_close(found.tensors(), expected.tensors())


@pytest.mark.parametrize("head", ["mean", "hierarchical"])
def test_padded_batches_of_one_size_have_the_same_shapes(head):
    dataset, shapes = random_dataset("graph", "graph", scale=4), {}
    options = "task=graph", f"head={head}", "augment=[virtual_node]", "trainer.batch_size=8"
    train = replace(setup(dataset, *options)[1]["train"], pads=True)
    batches = list(train.batches(np.random.default_rng(0)))
    for batch in batches:
        size = len(batch.x), batch.blocks[0].pattern.num_entries
        found = [tensor.shape for tensor in batch.tensors()]
        assert shapes.setdefault(size, found) == found
    assert len(shapes) < len(batches)


def test_a_ranks_share_of_a_batch_is_padded_too():
    _, loaders = setup(random_dataset("graph", "graph"), "task=graph", "trainer.batch_size=8")
    batch = first_batch(replace(loaders["train"], pads=True, world_size=2))
    assert batch.blocks[0].real.sum() < len(batch.x)
    assert (len(batch.target), len(batch.all_targets)) == (4, 8)


def test_a_run_prints_and_records_its_device(capsys):
    run = gnnpipe.train("trainer.epochs=1", "baseline=false", device="cpu")
    assert run.result["device"] == "cpu"
    assert "Device: cpu\n" in capsys.readouterr().out


def test_more_ranks_than_gpus_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(gnnpipe.UserError, match=r"more processes than its 2 GPUs.*per-node 2"):
        pick_device("auto", local_rank=2)


@pytest.mark.parametrize(("build", "cause"), [(None, "for the CPU only"), ("13.2", "CUDA 13.2")])
def test_a_gpu_that_torch_cannot_use_is_mentioned(build, cause, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert unused_gpu() is None
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    assert cause in unused_gpu()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [(lambda out: out + 1, "differs"), (lambda out: out.missing, "cannot run here")],
)
def test_the_trial_of_the_kernels_rejects_faulty_ones(fault, reason, monkeypatch):
    pytest.importorskip("triton")
    from gnnpipe.ops.cuda import product

    times = product._times
    monkeypatch.setattr(product, "_times", lambda *given: fault(times(*given)))
    accepted, said = kernels_pay(*tiny_fit(ANY_GPU))
    assert not accepted
    assert reason in said


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings",
    [f"task={task} head={head}" for task in HEADS for head in HEADS[task]]
    + [f"encoder={name}" for name in ENCODERS]
    + [
        "augment=[neighbor_sampling] trainer.batch_size=256",
        "augment=[known_labels,neighbor_sampling] trainer.batch_size=256 encoder=gat",
        "augment=[subgraph_sampling,drop_edge]",
        "encoder._target_=torch_geometric.nn.GraphConv",
        "task=graph runs=2 encoder=gatv2",
    ],
)
def test_a_run_on_the_fast_paths_learns_and_predicts_as_on_the_cpu(settings):
    options = *settings.split(), "trainer.epochs=5", "encoder.dropout=0", "baseline=false"
    options += "optimizer=sgd", "optimizer.lr=0.01", "cuda_graphs=auto", "quiet=true"
    runs = [gnnpipe.load(gnnpipe.train(*options, device=d).run_dir) for d in ("cpu", "cuda")]
    expected, found = ([epoch["val"]["loss"] for epoch in r.folder.read_log()] for r in runs)
    assert found == pytest.approx(expected, rel=0.05)
    assert len(runs[1].predict()) == len(runs[0].predict())


@pytest.mark.gpu
@pytest.mark.parametrize("task", ["node", "edge", "link"])
def test_a_timed_fit_on_the_fast_paths_learns_as_on_the_cpu(task):
    losses = []
    for device in ("cpu", "cuda"):
        options = f"task={task}", "split.by=time", "encoder.dropout=0", "trainer.epochs=4"
        line, prepared = prepare(random_dataset(task, timed=True), *options, f"device={device}")
        learner = line.learner(prepared, 0)
        scores = line.fit(prepared, learner, Progress(learner.model, 0), lambda epoch: None)
        losses.append(scores["val"]["loss"])
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [("task=node", "fanouts=[15,10]' trainer.batch_size=1024"), ("task=graph", "batch_size=32")],
)
def test_running_out_of_memory_names_settings_that_run(settings, advice, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", lambda *_: torch.empty(1 << 60, dtype=torch.uint8))
        with pytest.raises(gnnpipe.UserError, match="ran out of") as refusal:
            gnnpipe.train(settings, quiet=True, device="cpu")
    assert str(refusal.value).endswith(advice)
    advised = str(refusal.value).split("fit: ")[1].replace("'", "").split()
    assert gnnpipe.train(settings, *advised, "trainer.epochs=1", quiet=True).result["test"]
