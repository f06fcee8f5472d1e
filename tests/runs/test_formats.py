"""What a release stored opens in this one. scripts/make_released_runs.py wrote the archives."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from matplotlib.figure import Figure
from safetensors.torch import load_file

import gnnpipe
from gnnpipe import config
from gnnpipe.cli import main
from gnnpipe.data.dataset import Dataset
from gnnpipe.runs.folder import files, format1
from gnnpipe.runs.folder.option_names import with_option_names, with_targets
from gnnpipe.runs.folder.run_folder import FORMAT, RunFolder
from gnnpipe.training.learner import Learner
from tests.runs.studies import stored_trials
from tests.support import ROOT

ARCHIVES = sorted((ROOT / "tests" / "released").glob("*.tar.xz"))
SAME_INPUTS = [
    "node_tables",
    "node_npz",
    "node_kfold",
    "edge_undirected",
    "edge_directed",
    "edge_npz",
    "link_table",
    "link_synthetic",
    "graph_synthetic",
    "graph_molecules",
]
# An example of these runs sees other inputs than it did in their release.
OTHER_INPUTS = [
    "edge_guessed_directed",
    "edge_split_file",
    "timed_node",
    "timed_edge",
    "timed_link",
]
QUERIES = ["node_kfold_last_fit", "link_table_pairs", "link_table_top_k"]


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.xz"))
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def release(unpacked, monkeypatch):
    """Put a release's data in the working folder, and skip the slow drawing of charts."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    shutil.copytree(unpacked / "data", "data")
    return Release(unpacked)


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.commands = json.loads((folder / "commands.json").read_text())

    def copy(self, name):
        """Copy a run to where its command expects it."""
        if "molecules" in name:
            pytest.importorskip("rdkit")
        return shutil.copytree(self.folder / "runs" / name, Path("runs", name))

    def command(self, name):
        return self.commands["runs"][name]

    def data_files(self, name):
        return [word for word in self.command(name) if word.startswith("dataset.") and "/" in word]

    def predictions(self, query):
        """Return what the release predicted, and what the same command predicts today."""
        *command, _ = self.commands["predictions"][query]
        name = command[1].removeprefix("run_dir=runs/")
        folder = self.copy(name)
        before = contents(folder)
        assert main([*command, *self.data_files(name), "device=cpu", "output=new.csv"]) == 0
        assert contents(folder) == before
        paths = self.folder / "predictions" / f"{query}.csv", "new.csv"
        return [pd.read_csv(path, dtype=str, keep_default_na=False) for path in paths]


def contents(folder):
    """Return the time of the last change to each file and folder, and each file's bytes."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def joined(old, new, name):
    """Pair the rows of two tables that have the same ids, and check that each row has a partner."""
    first_value = next(c for c in old if c in ("prediction", "score", "rank"))
    ids = list(old.columns[: old.columns.get_loc(first_value)])
    ordered = name.endswith(("_directed", "top_k"))

    def keyed(table):
        keys = ["|".join(row if ordered else sorted(row)) for row in table[ids].to_numpy()]
        values = (
            table[old.columns.drop(ids).intersection(table.columns)]
            .assign(key=keys)
            .drop_duplicates()
        )
        return values.reset_index(names="row")

    old, new = keyed(old), keyed(new)
    assert set(old["key"]) == set(new["key"])
    return old.merge(new, on="key", suffixes=("_old", "_new"))


def is_estimate(column):
    """Tell whether a column holds a model's real-valued output."""
    return column.str.contains(r"^-?\d+\.\d").any()


def edit_config(folder, change):
    stored = yaml.safe_load((folder / "config.yaml").read_text())
    change(stored)
    (folder / "config.yaml").write_text(yaml.safe_dump(stored, sort_keys=False))


def test_every_archived_run_is_tested(release):
    assert set(release.commands["predictions"]) == {*SAME_INPUTS, *OTHER_INPUTS, *QUERIES}


@pytest.mark.parametrize("name", SAME_INPUTS + OTHER_INPUTS)
def test_an_old_run_opens_and_reports(release, name):
    folder = release.copy(name)
    before, stored = contents(folder), files.read_scores(folder / "result.json")
    run = gnnpipe.load(folder)
    assert run.folder.format == 1
    np.testing.assert_equal(run.result, stored)
    weights = {key: value.cpu() for key, value in run.model.state_dict().items()}
    torch.testing.assert_close(weights, load_file(folder / "fits/0/model.safetensors"))

    assert main(["report", f"run_dir={folder}", "output=run.html", *release.data_files(name)]) == 0
    page = Path("run.html").read_text()
    assert f"{stored['test'][stored['metric']]:.4f}" in page
    assert "Charts that need the data" not in page
    assert contents(folder) == before


@pytest.mark.parametrize("query", SAME_INPUTS + QUERIES)
def test_an_old_run_predicts_as_its_release_did(release, query, capsys):
    old, new = release.predictions(query)
    assert "An earlier release" not in capsys.readouterr().out
    pairs = joined(old, new, query)
    agree = pd.Series(True, pairs.index)
    for name in (name for name in old if f"{name}_old" in pairs):
        then, now = pairs[f"{name}_old"], pairs[f"{name}_new"]
        if is_estimate(then):
            agree &= np.isclose(then.astype(float), now.astype(float), rtol=0, atol=1e-5)
        else:
            agree &= then == now
    if "saw_own_label" in old and "saw_own_label" not in new:
        # That release showed training rows their own labels, which was a fault.
        agree |= pairs["part_old"] == "train"
    # Parallel edges share their ids, so a row has to agree with one of its partners.
    assert agree.groupby(pairs["row_old"]).any().all(), pairs[~agree]
    assert agree.groupby(pairs["row_new"]).any().all(), pairs[~agree]


@pytest.mark.parametrize("name", OTHER_INPUTS)
def test_an_old_run_whose_inputs_have_changed_keeps_its_split_and_says_so(release, name, capsys):
    pairs = joined(*release.predictions(name), name)
    assert np.isfinite(pairs["probability_new"].astype(float)).all()
    assert (pairs["part_old"] == pairs["part_new"]).groupby(pairs["row_old"]).any().all()
    assert "follows today's rule of visibility" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "role"), [("timed_edge", "edges"), ("timed_node", "nodes")])
def test_an_old_timed_run_no_longer_sees_later_rows(release, name, role):
    run = gnnpipe.load(release.copy(name))
    files = dict(word.removeprefix("dataset.").split("=") for word in release.data_files(name))
    table = pd.read_csv(files[role])
    time, label = ("time", "fraud") if role == "edges" else ("joined", "team")
    is_early = table[time] < "2024-01-25"
    other = table.assign(**{label: table[label].where(is_early, table[label].iloc[0])})
    other = other[is_early | (role == "nodes")]
    before, after = (run.predict(dataset=files | {role: rows}) for rows in (table, other))
    after = after[is_early] if role == "nodes" else after
    np.testing.assert_allclose(before.probability[is_early], after.probability, atol=1e-5)


def test_an_old_config_gets_every_key_of_today(release):
    """If this fails, a new key needs its value for old runs in `format1.ADDED_KEYS`."""
    for name in SAME_INPUTS + OTHER_INPUTS:
        folder = RunFolder.open(release.folder / "runs" / name)
        stored = folder.read_config() | {"augment": folder.read_chain(0)}
        choices = [f"{group}={chosen}" for group, chosen in stored["names"].items()]
        choices.append(f"augment=[{','.join(stored['augment'])}]")
        today = config.compose(choices, complete=False) | {"scheduler": {}}
        assert dict(config.flattened(today)).keys() - dict(config.flattened(stored)).keys() == set()


def test_every_released_option_still_exists():
    for group, paths in format1.MODULE_PATHS.items():
        for name in (name for names in paths.values() for name in names):
            section = {"_option_": name}
            found = with_targets({group: {name: section} if group == "augment" else section})
            assert callable(config.locate(found[group].get(name, found[group]), group))


@pytest.mark.parametrize("name", ["edge_undirected", "graph_synthetic", "node_kfold"])
def test_resuming_a_finished_old_run_returns_it_untouched(release, name, monkeypatch):
    folder = release.copy(name)
    (folder / ".lock").unlink()
    before, saved = contents(folder), gnnpipe.load(folder)
    monkeypatch.setattr(Dataset, "fingerprint", {"edges": "computed in another way"})
    for arguments in (release.command(name)[1:], [f"run_dir={folder}", "device=cpu"]):
        run = gnnpipe.train(*arguments, resume=True)
        np.testing.assert_equal(run.result, saved.result)
        torch.testing.assert_close(dict(run.model.state_dict()), saved.folder.read_fit(0).weights)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [("seed=1", "seed was 0 and is 1"), ("dataset.nodes=90", "dataset.nodes was 80 and is 90")],
)
def test_a_finished_old_run_refuses_other_settings(release, change, message):
    release.copy("link_synthetic")
    with pytest.raises(gnnpipe.UserError, match=message):
        gnnpipe.train(*release.command("link_synthetic")[1:], change, resume=True)


@pytest.mark.parametrize("extra", [[], ["seed=0"]], ids=["same command", "same settings"])
def test_an_interrupted_old_run_resumes(release, extra, capsys):
    folder = release.copy("interrupted")
    first, log = contents(folder / "fits/0"), RunFolder(folder).read_log()
    chain = RunFolder(folder).read_chain(0)
    run = gnnpipe.train(*release.command("interrupted")[1:], *extra, resume=True)
    assert "resumed after epoch 1" in capsys.readouterr().out
    assert contents(folder / "fits/0") == first
    saved = gnnpipe.load(folder, fit=1)
    assert saved.folder.read_log()[: len(log)] == log
    assert saved.folder.read_chain(1) == chain
    assert (saved.folder.format, [fit["epochs"] for fit in run.result["fits"]]) == (1, [4, 4])
    assert len(saved.predict(*release.data_files("interrupted"))) == 60


def test_an_old_run_stays_readable_wherever_resuming_stops(release, monkeypatch):
    folder, write, written = release.copy("interrupted"), files.write, set()

    def stop_after_each_new_file(path, content):
        write(path, content)
        if path not in written:
            written.add(path)
            raise KeyboardInterrupt

    monkeypatch.setattr(files, "write", stop_after_each_new_file)
    while (exit_code := main([*release.command("interrupted"), "resume=true"])) == 130:
        assert len(gnnpipe.load(folder).predict(*release.data_files("interrupted"))) == 60
    assert exit_code == 0
    assert {"schema.json", "model.safetensors", "result.json"} <= {path.name for path in written}


def test_an_old_run_keeps_the_old_value_of_an_added_key(release, monkeypatch):
    folder, command = release.copy("interrupted"), release.command("interrupted")[1:]
    edit_config(folder, lambda stored: stored.pop("baseline"))
    monkeypatch.setitem(format1.ADDED_KEYS, "", format1.ADDED_KEYS[""] | {"baseline": False})
    with pytest.raises(gnnpipe.UserError, match="baseline was False and is True"):
        gnnpipe.train(*command, "baseline=true", resume=True)
    assert "baseline" not in gnnpipe.train(*command, "seed=0", resume=True).result["fits"][1]


def test_an_interrupted_old_run_refuses_other_data(release):
    release.copy("interrupted")
    pd.read_csv("data/friends.csv")[1:].to_csv("data/friends.csv", index=False)
    with pytest.raises(gnnpipe.UserError, match=r"edges differ.*Finish it with that release"):
        gnnpipe.train(*release.command("interrupted")[1:], resume=True)


def test_an_old_sweep_reports_and_resumes(release, capsys):
    folder = release.copy("sweep")
    result = folder / "0/result.json"
    result.write_text(result.read_text().replace('"gnnpipe": "', '"gnnpipe": "old-'))
    before = [contents(folder / job) for job in "01"]
    assert main(["report", f"run_dir={folder}", "output=sweep.html"]) == 0
    assert "not run" in Path("sweep.html").read_text()

    assert main([*release.command("sweep"), "resume=true"]) == 0
    assert "For a fair ranking" in " ".join(capsys.readouterr().out.split())
    assert [contents(folder / job) for job in "01"] == before
    assert [RunFolder(folder / job).format for job in "012"] == [1, 1, FORMAT]
    assert sorted(pd.read_csv(folder / "sweep.csv").dropna(subset="val")["job"]) == [0, 1, 2]


def test_an_old_study_continues(release, monkeypatch, capsys):
    pytest.importorskip("optuna")
    folder = release.copy("study")
    (winner,) = folder.glob("fold0-trial*")
    before, stored = contents(winner), files.read_scores(folder / "result.json")
    with monkeypatch.context() as untrainable:
        untrainable.delattr(Learner, "step")
        assert main(release.command("study")) == 0
    np.testing.assert_equal(files.read_scores(folder / "result.json")["test"], stored["test"])

    assert main([*release.command("study"), "trials=4"]) == 0
    assert "An earlier release began this study" in capsys.readouterr().out
    assert len(stored_trials(folder)) == 4
    assert len(gnnpipe.load(folder).predict()) == 60
    assert contents(winner) == before


@pytest.mark.parametrize("name", ["node_npz", "interrupted"])
def test_an_old_folder_runs_no_code_without_trust(release, name):
    folder = release.copy(name)
    edit_config(
        folder, lambda stored: stored.update(dataset={"_target_": "os.mkdir", "name": "ran"})
    )
    with pytest.raises(gnnpipe.UserError, match="trust=true"):
        gnnpipe.train(*release.command(name)[1:], resume=True)
    with pytest.raises(gnnpipe.UserError, match="trust=true"):
        gnnpipe.load(folder).predict()


@pytest.mark.parametrize("task", ["edge", "graph"])
def test_a_new_folder_holds_no_module_path(task):
    arguments = [f"task={task}", "augment=[auto,degree]", "experiment=smoke"]
    folder = RunFolder.open(gnnpipe.train(*arguments, run_dir="run").run_dir)
    assert folder.format == folder.read_result()["format"] == 2
    for path in filter(Path.is_file, folder.path.rglob("*")):
        assert b"gnnpipe." not in path.read_bytes(), path
    composed = config.compose([*folder.read_config()["arguments"], "run_dir=run"])
    assert folder.read_config() == composed
    assert folder.read_fit(0).augment["degree"] == composed["augment"]["degree"]


def test_only_built_in_parts_are_stored_by_name():
    composed = config.compose(
        ["task=graph", "head=max", "encoder._target_=own_parts.Conv", "scheduler=cosine"]
    )
    stored = with_option_names(composed)
    assert stored["head"]["_option_"] == "max"
    for group in ("encoder", "optimizer", "scheduler"):
        assert stored[group] == composed[group]
    assert with_targets(stored) == composed


@pytest.mark.parametrize(
    "name", ["from_the_future", "custom", "../head/linear", "{here}/own", ["gcn"]]
)
def test_an_option_name_reaches_only_the_options_of_its_group(name):
    Path("own.yaml").write_text("_target_: gnnpipe.nn.layers.GCN")
    name = name.format(here=Path.cwd()) if isinstance(name, str) else name
    with pytest.raises(gnnpipe.UserError, match="does not have"):
        with_targets({"encoder": {"_option_": name}})


def test_a_newer_format_asks_for_an_upgrade(release, capsys):
    for name, run in (("node_npz", "."), ("sweep", "0")):
        folder = release.copy(name)
        (folder / run / "data.json").write_text(json.dumps({"format": FORMAT + 1}))
        for command in (["report", f"run_dir={folder}"], [*release.command(name), "resume=true"]):
            assert main(command) == 2
            assert "Upgrade gnnpipe" in capsys.readouterr().err
