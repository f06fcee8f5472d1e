import errno
import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import gnnpipe
from gnnpipe.augment.advice import Advisor
from gnnpipe.runs import fit
from gnnpipe.runs.folder import files
from gnnpipe.training.learner import Learner
from tests.support import ROOT, random_dataset


def learned(run_dir):
    run = gnnpipe.load(run_dir)
    log = [
        (line["fit"], line["epoch"], line["train_loss"], line["lr"])
        for line in run.folder.read_log()
    ]
    return (
        [path.read_bytes() for path in sorted(Path(run_dir).glob("fits/*/model.safetensors"))],
        log,
        run.result["test"],
    )


def heed_ctrl_c():
    """A shell's background jobs ignore it, and so would their children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_run_killed_at_random_moments_ends_with_the_same_weights():
    settings = [
        "task=link",
        "split.by=kfold",
        "split.folds=3",
        "runs=2",
        "trainer.epochs=80",
        "scheduler=cosine",
        "baseline=false",
        "device=cpu",
    ]
    gnnpipe.train(*settings, run_dir="whole", quiet=True)
    command = [
        sys.executable,
        ROOT / "train.py",
        *settings,
        "run_dir=cut",
        "resume=true",
        "checkpoint_seconds=0.05",
    ]
    chance, log = random.Random(0), Path("cut/metrics.jsonl")
    stops = signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGKILL
    # Of 480 epochs in all, so that the run is never over when the signal comes.
    for stop, epochs in zip(
        stops, [k + chance.randrange(30) for k in (10, 80, 150, 220)], strict=True
    ):
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=heed_ctrl_c
        ) as process:
            while process.poll() is None and (
                not log.exists() or log.read_text().count("\n") < epochs
            ):
                time.sleep(0.005)
            time.sleep(chance.uniform(0, 0.05))
            process.send_signal(stop)
        assert not Path("cut/result.json").exists()
    gnnpipe.train(run_dir="cut", resume=True, quiet=True, device="cpu")
    assert learned("cut") == learned("whole")


@pytest.mark.parametrize(
    "settings",
    [
        "scheduler=one_cycle optimizer=sgd encoder.norm=batch",
        "scheduler=plateau scheduler.patience=0 trainer.patience=4 optimizer.lr=0.3",
        "augment=[node_id,known_labels,neighbor_sampling] optimizer._target_=torch.optim.Adagrad",
        "task=graph head=diffpool",
    ],
)
def test_resuming_after_a_full_disk(settings, monkeypatch):
    arguments = [
        *settings.split(),
        "trainer.epochs=8",
        "runs=2",
        "device=cpu",
        "quiet=true",
        "checkpoint_seconds=0",
    ]
    gnnpipe.train(*arguments, run_dir="whole")
    monkeypatch.setattr(fit, "_SAVING_SHARE", 0)
    sync, calls, failures = os.fsync, [], 0

    def filling(descriptor):
        calls.append(descriptor)
        if len(calls) % 11 == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", filling)
    while not Path("cut/result.json").exists():
        try:
            gnnpipe.train(*arguments, run_dir="cut", resume=True)
        except OSError:
            failures += 1
    assert failures > 1
    assert learned("cut") == learned("whole")


def test_a_finished_run_is_not_trained_again(monkeypatch):
    first = gnnpipe.train(experiment="smoke", run_dir="run")
    monkeypatch.delattr(Learner, "step")
    again = gnnpipe.train(run_dir="run", resume=True)
    assert again.result == first.result
    assert again.model.head.lin.weight.equal(first.model.head.lin.weight)


def test_changes_are_refused_with_the_difference():
    dataset, settings = (
        random_dataset("node"),
        {"experiment": "smoke", "run_dir": "run", "resume": True},
    )
    gnnpipe.train(dataset=dataset, **settings)
    with pytest.raises(gnnpipe.UserError, match=r"encoder\.hidden was auto and is 8"):
        gnnpipe.train("encoder.hidden=8", dataset=dataset, **settings)
    with pytest.raises(gnnpipe.UserError, match="the data's labels differ"):
        gnnpipe.train(dataset=replace(dataset, labels=1 - dataset.labels), **settings)


def test_one_writer_at_a_time():
    with files.locked(Path("run")), pytest.raises(gnnpipe.UserError, match="Another process"):
        gnnpipe.train(experiment="smoke", run_dir="run")


def test_a_fit_keeps_its_chain_when_the_advice_changes(monkeypatch):
    settings = {"task": "edge", "experiment": "smoke", "run_dir": "run", "resume": True}
    first = gnnpipe.train(**settings)
    monkeypatch.setattr(Advisor, "advise", lambda *_: [])
    assert gnnpipe.train(**settings).result == first.result

    schema = Path("run/fits/0/schema.json")
    schema.write_text(
        schema.read_text().replace('"_option_": "known_labels"', '"_target_": "os.abort"')
    )
    with pytest.raises(gnnpipe.UserError, match="trust=true"):
        gnnpipe.train(**settings)
