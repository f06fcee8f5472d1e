"""Several processes under torchrun, through gloo on the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

import gnnpipe
from tests.support import ROOT

EXACT = (
    "device=cpu encoder.dropout=0 encoder.norm=null optimizer=sgd trainer.epochs=3 trainer.clip=1"
)
# Of 400 graphs, 320 train: batches of 29 leave a last one in which one rank has nothing.
JOBS = {
    "graphs": "task=graph dataset.graphs=400 trainer.batch_size=29 objective.balance=true",
    "triples": f"dataset=triples dataset.path={ROOT}/examples/families.csv",
    "diffpool": "task=graph head=diffpool objective=multilabel trainer.batch_size=51",
    "database": f"dataset=database dataset.path='{ROOT}/examples/shop' dataset.label=orders.returned"
    " trainer.batch_size=2001",
    "nodes": "augment=[known_labels,drop_edge,neighbor_sampling] trainer.batch_size=301"
    " augment.neighbor_sampling.fanouts=[3,2]",
    "edges": "task=edge augment=[neighbor_sampling] trainer.batch_size=999 objective=regression",
    "links": "task=link augment=[neighbor_sampling] trainer.batch_size=999",
    "links in graphs": "task=link dataset=synthetic_graphs split=graph trainer.batch_size=33",
    "typed": "dataset=custom dataset._target_=tests.typed.shop.shop augment=[neighbor_sampling]"
    " trainer.batch_size=21 augment.neighbor_sampling.fanouts=[2]",
    "subgraphs": "augment=[subgraph_sampling] augment.subgraph_sampling.nodes=300",
}
REFUSED = {
    "full batch": lambda rank: ["task=node"],
    "differing": lambda rank: ["task=graph", f"dataset.seed={rank}"],
    "taken": lambda rank: ["task=graph", "run_dir=graphs"],
}


def torchrun(*arguments, **options):
    env = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", "torch.distributed.run", *map(str, arguments)]
    return subprocess.Popen(command, env=env, text=True, stderr=subprocess.PIPE, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_all_jobs():
    """In each rank. One launch serves all the jobs, since starting takes longer than they do."""
    rank, seen = int(os.environ["RANK"]), {}
    for name, job in JOBS.items():
        seen[name] = gnnpipe.train(*EXACT.split(), *job.split(), run_dir=name).result["test"]
    for name, arguments in REFUSED.items():
        try:
            gnnpipe.train(*arguments(rank), device="cpu")
        except gnnpipe.UserError as error:
            seen[name] = str(error)
    Path(f"seen{rank}.json").write_text(json.dumps(seen))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    place = "--master-addr=127.0.0.1", f"--master-port={free_port()}", "--nproc-per-node=2"
    with torchrun(*place, "-m", __name__, cwd=folder, stdout=subprocess.DEVNULL) as job:
        errors = job.communicate(timeout=300)[1]
    assert job.returncode == 0, errors
    return folder


@pytest.mark.parametrize("name", JOBS)
def test_two_ranks_match_one_process(shared, name):
    alone = gnnpipe.train(*EXACT.split(), *JOBS[name].split(), run_dir="alone", quiet=True)
    weights = [
        load_file(run / "fits/0/model.safetensors") for run in (alone.run_dir, shared / name)
    ]
    torch.testing.assert_close(*weights, atol=2e-4, rtol=1e-3)
    logs = [gnnpipe.load(run).folder.read_log() for run in (alone.run_dir, shared / name)]
    for one, two in zip(*logs, strict=True):
        assert two["train_loss"] == pytest.approx(one["train_loss"], rel=1e-4)
        assert two["val"]["loss"] == pytest.approx(one["val"]["loss"], rel=1e-4)
    for rank in range(2):
        seen = json.loads((shared / f"seen{rank}.json").read_text())[name]
        assert seen == pytest.approx(alone.result["test"], abs=3e-3)


@pytest.mark.parametrize("rank", [0, 1])
def test_every_rank_hears_why_a_job_is_refused(shared, rank):
    seen = json.loads((shared / f"seen{rank}.json").read_text())
    assert "each would compute the whole graph" in seen["full batch"]
    assert "differ in dataset.seed" in seen["differing"]
    assert "already exists" in seen["taken"]
    assert not (shared / "runs").exists()


def two_hosts(*arguments):
    """Each has a folder of its own, as if they shared no disk."""
    place = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    for host in "01":
        Path(host).mkdir(exist_ok=True)
    command = ROOT / "train.py", "device=cpu", "quiet=true", *arguments
    return [torchrun(*place, f"--node-rank={host}", *command, cwd=host) for host in "01"]


def test_a_killed_worker_ends_a_job_on_two_hosts_which_then_resumes():
    settings = "task=graph", "encoder.dropout=0.1", "trainer.epochs=40", "checkpoint_seconds=0"
    hosts, log = two_hosts(*settings, "run_dir=run"), Path("0/run/metrics.jsonl")
    while not Path("0/run/fits/0/checkpoint.safetensors").exists():
        assert [host.poll() for host in hosts] == [None, None], hosts[0].communicate()[1]
        time.sleep(0.005)
    psutil.Process(hosts[1].pid).children()[0].send_signal(signal.SIGKILL)
    errors = [host.communicate(timeout=60)[1] for host in hosts]
    assert all(host.returncode for host in hosts)
    assert "Another process of this job has ended" in errors[0]
    begun = log.read_text().splitlines()[0]

    hosts = two_hosts("run_dir=run", "resume=true")
    errors = [host.communicate(timeout=200)[1] for host in hosts]
    assert [host.returncode for host in hosts] == [0, 0], errors
    assert log.read_text().splitlines()[0] == begun
    run = gnnpipe.load("0/run")
    assert [line["epoch"] for line in run.folder.read_log()] == list(range(1, 41))
    assert run.result["test"]["accuracy"] > 0.6
    assert not any(Path("1").iterdir())


def test_other_commands_are_refused(monkeypatch, capsys):
    from gnnpipe.cli import main

    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert main(["train", "-m", "seed=0,1"]) == main(["tune"]) == 2
    assert capsys.readouterr().err.count("without it") == 2


if __name__ == "__main__":
    run_all_jobs()
