"""The cache deletes only its own files, and uses only those that are as it wrote them."""

import os
from pathlib import Path

import numpy as np
import pytest

from gnnpipe.graph.cache import Cache

CACHE = Cache(Path("cache"), limit=10_000)
KINDS = ["arrays", "mapped"]


def fetch(kind, key, computed):
    """Return the distinct values of an entry of 8,000 bytes, and note each computation."""

    def compute():
        computed.append(key)
        return np.full(1000, key)

    if kind == "arrays":
        return set(CACHE.arrays((key,), lambda: {"a": compute()})["a"].tolist())
    return set(CACHE.mapped((key,), lambda path: np.save(path, compute())).tolist())


def entries(kind):
    return list(Path("cache", kind).glob("gnnpipe-*"))


@pytest.mark.parametrize("kind", KINDS)
def test_eviction_deletes_old_entries_and_nothing_else(kind):
    names = ["thesis.npy", "draft.npy", ".lock", "notes/a.txt", "0" * 32 + ".npy", "m.safetensors"]
    theirs = [Path("cache", kind, name) for name in names]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x" * 20_000)
    fetch(kind, 1, [])
    (old,) = entries(kind)
    for path in Path("cache").rglob("*"):
        os.utime(path, (0, 0))
    fetch(kind, 2, [])
    assert not old.exists()
    assert len(entries(kind)) == 1
    assert [path.read_bytes() for path in theirs] == [b"x" * 20_000] * len(theirs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-80] + b"\1" + b[-79:], lambda b: b[:5000], lambda b: b""],
    ids=["one byte", "cut", "empty"],
)
def test_a_damaged_entry_is_computed_again(kind, damage):
    computed = []
    assert fetch(kind, 7, computed) == fetch(kind, 7, computed) == {7}
    assert computed == [7]
    (entry,) = entries(kind)
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch(kind, 7, computed) == fetch(kind, 7, computed) == {7}
    assert computed == [7, 7]


def test_an_interrupted_write_leaves_nothing():
    def write(path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        CACHE.mapped((1,), write)
    assert entries("mapped") == []
