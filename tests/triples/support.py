"""Small knowledge graphs, and a short way to train on them."""

from pathlib import Path

import numpy as np
import pandas as pd

import gnnpipe

ROLES = ["head", "relation", "tail"]
QUICK = "task=link dataset=triples device=cpu quiet=true encoder.hidden=8 trainer.epochs=2"


def random_parts(entities=30, sizes=(240, 40, 40), seed=0):
    """Return a frame for each part: distinct triples of three relations, which mean nothing."""
    rng = np.random.default_rng(seed)
    shape = entities, 3, entities
    drawn = np.unravel_index(rng.choice(np.prod(shape), sum(sizes), replace=False), shape)
    named = {r: [f"{p}{k}" for k in ks] for r, p, ks in zip(ROLES, "ere", drawn, strict=True)}
    part = np.repeat(["train", "valid", "test"], sizes)
    return {name: pd.DataFrame(named)[part == name] for name in ("train", "valid", "test")}


def with_rows(frame, *triples):
    return pd.concat([frame, pd.DataFrame(triples, columns=ROLES)], ignore_index=True)


def write(parts, folder="kg"):
    Path(folder).mkdir()
    for name, frame in parts.items():
        frame.to_csv(f"{folder}/{name}.txt", sep="\t", header=False, index=False)
    return folder


def train(path, *arguments, **options):
    return gnnpipe.train(*QUICK.split(), f"dataset.path={path}", *arguments, **options)
