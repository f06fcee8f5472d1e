"""Molecules get rings and descriptors."""

import numpy as np
import pandas as pd
import pytest

import gnnpipe
from gnnpipe.data.arrays import with_labels
from gnnpipe.data.molecules import DESCRIPTORS, describe, from_smiles
from tests.support import prepare

pytest.importorskip("rdkit")


def test_descriptors_of_aspirin():
    found = dict(zip(DESCRIPTORS, describe(["CC(=O)Oc1ccccc1C(=O)O"])[0], strict=True))
    expected = {"amw": 180.16, "tpsa": 63.6, "NumAromaticRings": 1, "lipinskiHBD": 1}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=0.01)


def test_a_default_model_describes_new_molecules_as_it_did_its_own():
    smiles = ["C" * k + end for k in range(1, 16) for end in ("O", "c1ccccc1")]
    table = pd.DataFrame({"smiles": smiles, "y": np.linspace(0, 1, 30)})
    table.to_csv("all.csv", index=False)
    table[3:8].to_csv("some.csv", index=False)
    options = "task=graph", "dataset=molecules", "dataset.path=all.csv", "trainer.epochs=2"
    saved = gnnpipe.load(gnnpipe.train(*options, baseline=False).run_dir)
    assert list(saved.folder.read_chain(0)) == ["cycles", "descriptors"]
    own, new = saved.predict(), saved.predict("dataset.path=some.csv")
    np.testing.assert_allclose(new.prediction, own.prediction[3:8], atol=1e-5)


def test_descriptors_are_scaled_by_the_training_molecules_alone():
    smiles = np.array(["C" * k for k in range(1, 31)], object)
    dataset = with_labels(from_smiles(smiles)[0], np.linspace(0, 1, 30), "graph")
    _, prepared = prepare(dataset, "task=graph")
    expected = describe(smiles[prepared.fold.examples.train]).mean(axis=0)
    np.testing.assert_allclose(prepared.chain.state["descriptors"]["mean"], expected)


def test_descriptors_need_smiles():
    with pytest.raises(gnnpipe.UserError, match="needs each molecule's SMILES"):
        gnnpipe.train("task=graph", "dataset.graphs=30", "augment=[descriptors]")
