"""Reading triples, and the commands around a run."""

from pathlib import Path

import pandas as pd
import pytest

import gnnpipe
from gnnpipe.cli import main
from gnnpipe.errors import UserError
from gnnpipe.training.learner import Learner
from tests.support import ROOT
from tests.triples.support import QUICK, ROLES, random_parts, train, with_rows, write

FAMILIES = ROOT / "examples/families.csv"


def test_the_defaults_learn_the_families():
    arguments = "dataset=triples", f"dataset.path={FAMILIES}", "trainer.epochs=10"
    run = gnnpipe.train(*arguments, quiet=True)
    assert run.result["test"]["mrr"] > 0.8
    asked = pd.DataFrame({"head": ["Cleo Adler"], "relation": ["sibling_of"]})
    answers = gnnpipe.load(run.run_dir).predict(pairs=asked, top_k=99, quiet=True)["answer"]
    assert {"Cleo Adler", "Dan Adler", "Eva Adler"} & set(answers) == {"Eva Adler"}


def test_each_way_of_giving_the_triples_trains_the_same_model():
    parts = random_parts()
    expected = train(write(parts)).result["test"]
    table = pd.concat(frame.assign(part=name) for name, frame in parts.items())
    by_column = "split.by=column", "split.column=part"
    usual = {"head": "Subject", "relation": "predicate", "tail": "object"}
    table.rename(columns=usual).iloc[:, ::-1].to_csv("usual.csv", index=False)
    assert train("usual.csv", *by_column).result["test"] == expected
    frame = table.set_axis(["drug", "effect", "disease", "part"], axis=1).iloc[:, ::-1]
    data = {"path": frame, "head": "drug", "relation": "effect", "tail": "disease"}
    run = gnnpipe.train(*QUICK.split(), *by_column, dataset=data)
    assert run.result["test"] == expected
    asked = pd.DataFrame({"effect": ["r0"], "disease": ["e1"]})
    found = gnnpipe.load(run.run_dir).predict(dataset={"path": frame}, pairs=asked, quiet=True)
    assert list(found) == ["drug", "effect", "disease", "answer", "rank", "score"]
    assert found["drug"].tolist() == ["?"] * 10


def test_names_stay_as_they_are_written():
    names = ["007", "7", "7.0", "NA", "null", "x'; --", "Ünï", "ünï"]
    triples = [(a, r, b) for a in names for b in names[2:] for r in ("1", "01")]
    pd.DataFrame(triples, columns=ROLES).to_csv("odd.csv", index=False)
    run = train("odd.csv")
    Path("asked.txt").write_text("007\t01\n")
    found = gnnpipe.load(run.run_dir).predict(pairs="asked.txt", quiet=True)
    assert sorted(found["answer"]) == ["007", "7"]
    assert found.loc[0, ROLES].tolist() == ["007", "01", "?"]


def test_whole_numbers_in_a_frame_come_back_as_such():
    frame = pd.concat(random_parts().values()).map(lambda name: int(name[1:]))
    saved = gnnpipe.load(gnnpipe.train(*QUICK.split(), dataset={"path": frame}).run_dir)
    asked = pd.DataFrame({"head": [3, None, 99], "relation": 1, "tail": [None, 4, None]})
    found = saved.predict(dataset={"path": frame}, pairs=asked, top_k=1, quiet=True)
    assert (found["answer"].dtype, found["answer"].count()) == ("Int64", 2)


BAD_FILES = {
    "no train.txt": lambda parts: {"test": parts["test"]},
    "several files": lambda parts: parts | {"dev": parts["valid"]},
    "is empty": lambda parts: parts | {"test": with_rows(parts["test"], ("e1", "", "e2"))},
    "2 column": lambda parts: {"train": parts["train"][["head", "tail"]]},
    "same columns": lambda parts: parts | {"test": parts["test"].assign(more=1)},
    "Set dataset.relation=2": lambda parts: {"train": parts["train"].iloc[:, [0, 2, 1]]},
    "Every test triple": lambda parts: parts | {"test": parts["test"].assign(head="new")},
    "a header or a triple": lambda parts: {
        "train": with_rows(parts["train"], ("object", "r0", "e1"))[::-1]
    },
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files_are_refused(message):
    with pytest.raises(UserError, match=message):
        train(write(BAD_FILES[message](random_parts())))


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("head=dot", "These do: complex, distmult"),
        ("split=inductive", "These do: transductive"),
        ("augment=[degree]", "These do: drop_edge, node_id"),
        ("augment=[drop_edge]", "all look the same"),
        ("task=node", "does not fit"),
        ("metric=auroc", "Valid: hits@1, hits@10, hits@3, mrr"),
        ("encoder.hidden=7", "even"),
    ],
)
def test_what_does_not_fit_is_refused(argument, message):
    with pytest.raises(UserError, match=message):
        train(FAMILIES, argument)


def test_what_predict_cannot_do_is_refused():
    saved = gnnpipe.load(train(write(random_parts())).run_dir)

    def asking(*triples):
        return {"pairs": pd.DataFrame(triples, columns=ROLES)}

    for options, message in [
        ({"top_k": 3}, "needs the queries"),
        ({"threshold": 0.5}, "no effect"),
        ({"dataset": {"path": FAMILIES}}, "not the ones"),
        (asking(("e1", "?", "e2")), "lacks its relation"),
        (asking(("e1", "r0", "?"), ("e1", "r0", "e2")), "row 2 of the pairs is a whole triple"),
        (asking(("E1", "r0", "?")), "such as 'E1'"),
    ]:
        with pytest.raises(UserError, match=message):
            saved.predict(**options, quiet=True)


def test_a_resumed_run_ends_with_the_same_weights(monkeypatch):
    arguments = FAMILIES, "trainer.epochs=4", "head.candidates=9", "checkpoint_seconds=0"
    whole, end_epoch, calls = train(*arguments), Learner.end_epoch, iter(range(2))
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "end_epoch", lambda *given: (next(calls), end_epoch(*given)))
        with pytest.raises(StopIteration):
            train(*arguments, run_dir="cut")
    assert Path("cut/fits/0/checkpoint.safetensors").exists()
    resumed = gnnpipe.train(run_dir="cut", resume=True, quiet=True)
    weights = [(run.run_dir / "fits/0/model.safetensors").read_bytes() for run in (whole, resumed)]
    assert weights[0] == weights[1]


def test_a_search_serves_as_a_run():
    pytest.importorskip("optuna")
    search = f"dataset.path={FAMILIES}", "trials=2", "seeds=2", "run_dir=study"
    assert main(["tune", *QUICK.split(), *search]) == 0
    saved = gnnpipe.load("study")
    ranks = saved.predict(quiet=True).query("part == 'test'")[["head_rank", "tail_rank"]]
    assert (1 / ranks).mean(axis=None) == pytest.approx(saved.result["test"]["mrr"])
    assert main(["report", "run_dir=study"]) == 0
    page = Path("study/report.html").read_text()
    assert "sibling_of" in page
    assert "calibrated" not in page
