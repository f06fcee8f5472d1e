import json
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pandas as pd
import pytest

from gnnpipe import config
from gnnpipe.cli import main
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline
from gnnpipe.runs.target import check_target, input_paths
from tests.support import ROOT

ODD_NAMES = [
    "données/é.csv",
    "a (1, 2).csv",
    "[2024] a [b]",
    "R&D #1",
    "k=v/a",
    "Bob's 5\" (x",
    r"C:\é\a",
]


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


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        *((f"{key}={name}", name) for key in ("run_dir", "dataset.edges") for name in ODD_NAMES),
        ("dataset.label=Preis (€)", "Preis (€)"),
        ("dataset.label=log(price)", "log(price)"),
        ("split.column=Größe [cm]", "Größe [cm]"),
        ("dataset.features=[Größe, Preis (€),'a,b',3]", ["Größe", "Preis (€)", "a,b", 3]),
        ("dataset.label='a (1), b'", "a (1), b"),
        ("dataset.label=3", 3),
        ("dataset.label=null", None),
        ("dataset.decimal=,", ","),
        ("dataset.path=2024", "2024"),
        ("run_dir=007", "007"),
        ("run_dir=a,b", "a,b"),
        ("run_dir=[old]", "[old]"),
        ("run_dir='a b'", "a b"),
        (r"run_dir=a\(1\)", "a(1)"),
        ("run_dir=é/${seed}", "é/${seed}"),
        ("output=~/p.csv", str(Path.home() / "p.csv")),
        ("output=null", None),
    ],
)
def test_paths_and_column_names_need_no_inner_quotes(argument, value):
    assert config.parse([argument])[0].value() == value


def test_a_comma_between_paths_still_sweeps():
    (override,) = config.parse(["dataset.edges=é.csv,b (1,2).csv"])
    assert [str(getattr(v, "text", v)) for v in override.sweep_iterator()] == [
        "é.csv",
        "b (1,2).csv",
    ]
    with pytest.raises(UserError, match="if the comma is part of a name, quote it"):
        config.compose(["dataset=table", "dataset.edges=a,b.csv"])


def test_every_command_works_in_a_folder_with_an_odd_name():
    pytest.importorskip("optuna")
    folder = Path("R&D (é) 100%20 #1? k=v")
    folder.mkdir()
    edges = shutil.copy(ROOT / "examples/edges.csv", folder)
    nodes = pd.read_csv(ROOT / "examples/nodes.csv").rename(columns={"churned": "Preis (€)"})
    nodes.to_csv(folder / "nodes.csv", index=False)
    data = ["dataset=table", f"dataset.edges={edges}", f"dataset.nodes={folder}/nodes.csv"]
    data += ["dataset.label=Preis (€)", "experiment=smoke", "baseline=false"]
    for command in (
        ["train", *data, f"run_dir={folder}/a,b"],
        ["predict", f"run_dir={folder}/a,b", f"output={folder}/p [1].csv", data[2]],
        ["train", "-m", *data, "seed=0,1", f"run_dir={folder}/sweep"],
        ["report", f"run_dir={folder}/sweep", f"output={folder}/new/é.html"],
        ["tune", *data, "trials=1", "seeds=1", f"run_dir={folder}/search"],
        ["train", f"config={folder}/search/best.yaml", f"run_dir={folder}/best"],
    ):
        assert main(command) == 0
    assert all((folder / name).exists() for name in ("p [1].csv", "new/é.html", "search/study.db"))
    assert {path.name for path in Path().iterdir()} <= {folder.name, "cache"}


@pytest.mark.parametrize(
    ("command", "shown", "absent"),
    [
        ("predict", "top_k:", "patience"),
        ("report", ".html", "patience"),
        ("tune", "prune:", "top_k"),
    ],
)
def test_help_shows_a_commands_own_keys(command, shown, absent, capsys):
    assert main([command, "run_dir=x", "--help"]) == 0
    output = capsys.readouterr().out
    assert shown in output
    assert absent not in output


@pytest.fixture
def table_run():
    """A run in `run`, on files whose names an output could have."""
    shutil.copy(ROOT / "examples/edges.csv", "edges.html")
    ids = pd.read_csv(shutil.copy(ROOT / "examples/nodes.csv", "nodes.csv"))["customer"].tolist()
    Path("split.csv").write_text(json.dumps({"train": ids[:200], "test": ids[200:]}))
    shutil.copy("nodes.csv", "new.csv")
    data = "dataset=table dataset.edges=edges.html dataset.nodes=nodes.csv dataset.label=churned"
    assert main(f"train {data} split.path=split.csv experiment=smoke run_dir=run".split()) == 0


@pytest.mark.usefixtures("table_run")
def test_no_output_replaces_an_input(capsys):
    Path("link.csv").symlink_to("nodes.csv")
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    predict = ["predict", "run_dir=run", "dataset.nodes=new.csv"]
    for command in (
        *([*predict, f"output={name}.csv"] for name in ("nodes", "new", "split", "link")),
        ["report", "run_dir=run", "output=edges.html"],
    ):
        assert main(command) == 2
        assert "is one of the inputs" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before
    assert main(predict) == main(predict) == 0


@pytest.mark.parametrize(
    ("source", "output", "is_refused"),
    [
        ("parts", "parts/0.csv", True),
        ("parts", "parts/new.csv", True),
        ("parts", "parts/new.parquet", False),
        ("parts/*.csv", "parts/new.csv", True),
        ("parts/*.csv", "new.csv", False),
        ("**/0.csv", "parts/0.csv", True),
        ("parts", "data/Set/name/raw/edges.csv", True),
        ("parts", "data/predictions.csv", False),
        (".", "run/earlier.csv", False),
    ],
)
def test_no_output_joins_a_folder_of_inputs(source, output, is_refused):
    for path in map(Path, ("parts/0.csv", "run/earlier.csv")):
        path.parent.mkdir()
        path.touch()
    settings = config.compose(["dataset=table", f"dataset.edges={source}", "data_dir=data"])
    with pytest.raises(UserError, match="among the inputs") if is_refused else nullcontext():
        check_target(Path(output), (".csv", ".parquet"), list(input_paths(settings)), Path("run"))


@pytest.mark.usefixtures("table_run")
def test_a_report_refuses_an_unknown_key_and_survives_a_missing_log(capsys):
    assert main(["report", "run_dir=run", "outpt=page.html"]) == 2
    assert "Did you mean 'output'?" in capsys.readouterr().err
    Path("run/metrics.jsonl").unlink()
    assert main(["report", "run_dir=run"]) == 0
    assert "metrics.jsonl is missing" in Path("run/report.html").read_text(encoding="utf-8")


def test_quiet_holds_for_sweeps_and_searches(capsys):
    pytest.importorskip("optuna")
    quick = ["dataset.nodes=80", "experiment=smoke", "quiet=true"]
    assert main(["train", "-m", "seed=0,1", *quick]) == 0
    assert main(["tune", "trials=1", "seeds=1", *quick]) == 0
    assert capsys.readouterr().out == ""
