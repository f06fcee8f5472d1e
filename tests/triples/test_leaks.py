"""Held-out triples do not shape the model."""

import numpy as np
import pandas as pd
import pytest

import gnnpipe
from tests.triples.support import random_parts, train, with_rows, write


def learned(parts, folder, *arguments):
    run = train(write(parts, folder), "head.candidates=9", "baseline=false", *arguments)
    log = gnnpipe.load(run.run_dir).folder.read_log()
    weights = (run.run_dir / "fits/0/model.safetensors").read_bytes()
    return [line["train_loss"] for line in log], [line["val"] for line in log], weights


@pytest.mark.parametrize("encoder", ["mlp", "rgcn"])
def test_other_held_out_triples_train_the_same_model(encoder):
    parts, chosen = random_parts(sizes=(240, 40, 80)), f"encoder={encoder}"
    # These names sort first, so they would renumber all entities and relations.
    other = with_rows(parts["test"][40:], ("a", "r0", "e1"), ("e2", "q", "e3"))
    parts["test"] = parts["test"][:40]
    first = learned(parts, "first", chosen)
    shuffled = {name: frame.sample(frac=1, random_state=0) for name, frame in parts.items()}
    assert learned(shuffled | {"test": other}, "test", chosen) == first
    losses, scores, _ = learned(parts | {"valid": other}, "valid", chosen)
    assert (losses, scores != first[1]) == (first[0], True)
    assert learned(parts | {"train": parts["train"][1:]}, "train", chosen)[0] != first[0]


def test_a_triple_in_two_parts_is_only_in_the_later(capsys):
    parts = random_parts()
    repeated = parts | {"train": pd.concat([parts["train"], parts["test"], parts["train"]])}
    assert learned(repeated, "repeated", "quiet=false") == learned(parts, "plain")
    assert "40 triple(s) from a twin" in capsys.readouterr().out


@pytest.mark.parametrize("encoder", ["mlp", "rgcn"])
def test_random_triples_score_at_chance_however_often_they_are_listed(encoder):
    triples = pd.concat(random_parts(60, (600, 1, 1)).values())
    pd.concat([triples] * 3).to_csv("all.csv", index=False)
    chosen = f"encoder={encoder}", "encoder.hidden=32", "trainer.epochs=6", "head.penalty=0"
    run = train("all.csv", *chosen, "split.ratios=[0.6,0.1,0.3]")
    assert gnnpipe.load(run.run_dir).folder.read_log()[-1]["train_loss"] < 0.9 * np.log(60)
    for scores in (run.result, run.result["baseline"]):
        assert scores["test"]["mrr"] == pytest.approx(np.mean(1 / np.arange(1, 59)), abs=0.03)
