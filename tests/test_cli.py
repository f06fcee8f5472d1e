import subprocess
import sys
from pathlib import Path

import pytest

from gnnpipe import config
from gnnpipe.cli import main
from gnnpipe.pipeline import Pipeline
from tests.support import ROOT


def test_the_readmes_first_command():
    command = [sys.executable, ROOT / "train.py", "task=node", "head=linear"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert all(word in output for word in ("synthetic", "is scored on 200 nodes", "accuracy *"))
    assert "\x1b" not in output
    assert len(list(Path("runs").glob("*/result.json"))) == 1


def test_help_lists_the_options_without_torch():
    code = "import sys, gnnpipe.cli; gnnpipe.cli.main(['train', '--help']); assert 'torch' not in sys.modules"
    output = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    assert all(option in output for options in config.groups().values() for option in options)
    assert "patience" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("train encoder=gta", "Did you mean 'gat'?"),
        ("train dataset=Cora", "Did you mean 'cora'?"),
        ("train encodr=gat", "Did you mean 'encoder'?"),
        ("train encoder.hiden=8", "Did you mean 'encoder.hidden'?"),
        ("train epochs=8", "Did you mean 'trainer.epochs'?"),
        ("train +trainer.epoch=8", "Did you mean 'trainer.epochs'?"),
        ("train +encoder.depth=8", "Unknown key 'encoder.depth'"),
        ("train metric=acuracy", "Did you mean 'accuracy'?"),
        ("train head=dot", "These do: identity, linear, mlp."),
        ("train task=graph dataset=cora", "mutag"),
        ("train task=edge head=dot", "head=dot has one output"),
        ("train split=graph", "this data has 1"),
        ("train dataset=file", "add dataset.path="),
        ("train dataset=file dataset.path=nowhere.npz", "dataset.path: there is no"),
        ("train encoder.dropout=1.5", "less than 1"),
        ("train trainer.epochs=many", "valid integer"),
        ("train optimizer.lr=-1", "Invalid learning rate"),
        ("train split.ratios=[0.5,0.1,0.1]", "add up to 1"),
        (
            "train dataset=karate split.by=kfold split.folds=40",
            "part of the split (by kfold) is empty",
        ),
        ("train encoder=gat encoder.heads=5", "5 heads do not divide 64"),
        ("train encoder._target_=torch_geometric.nn.Nope", "cannot import"),
        ("train encoder._target_=torch_geometric.nn.ChebConv", "+encoder.NAME=VALUE"),
        (
            "train encoder._target_=torch_geometric.nn.GCNConv +encoder.cached=true",
            "ignore every graph",
        ),
        ("train trainer=fast", "as in trainer.epochs="),
        ("train device=abacus", "not available"),
        ("train cora", "Write KEY=VALUE"),
    ],
)
def test_a_mistake_ends_with_its_cause_before_any_training(arguments, message, capsys):
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_inspect(capsys):
    assert main(["inspect", "task=graph", "dataset=csl"]) == 0
    output = capsys.readouterr().out
    assert all(text in output for text in ("150 graphs", "mean 4.0", "'augment=[degree,cycles]'"))


@pytest.mark.parametrize(
    ("group", "name"), [(g, name) for g, names in config.groups().items() for name in names]
)
def test_every_shipped_yaml_composes(group, name):
    task = [] if group in ("task", "experiment") else [f"task={config.tasks_of(group, name)[-1]}"]
    composed = config.compose([*task, f"{group}={name}"], complete=False)
    if "???" not in str(composed):
        assert Pipeline(composed).trainer.epochs > 0
        assert callable(config.locate(composed["dataset"], "dataset"))
