"""Score a random forest on counted Morgan fingerprints, on the scaffold splits of defaults.py.

python scripts/forest.py [esol bbbp tox21] [--runs N]
"""

import argparse
import statistics

import numpy as np
from rdkit import Chem
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from gnnpipe import config
from gnnpipe.hints import Array
from gnnpipe.pipeline import Pipeline

TREES, RADIUS, BITS = 200, 2, 2048


def score(x: Array, y: Array, train: Array, test: Array, seed: int) -> float:
    """Return the test ROC-AUC of a forest for one yes-or-no label, or the RMSE for an amount."""
    train, test = (rows[~np.isnan(y[rows])] for rows in (train, test))
    if np.isin(y[train], (0, 1)).all():
        forest = RandomForestClassifier(TREES, random_state=seed).fit(x[train], y[train])
        return float(roc_auc_score(y[test], forest.predict_proba(x[test])[:, 1]))
    forest = RandomForestRegressor(TREES, max_features=1 / 3, random_state=seed)
    return float(root_mean_squared_error(y[test], forest.fit(x[train], y[train]).predict(x[test])))


def run(name: str, seed: int) -> float:
    """Return the mean score over a set's labels."""
    arguments = ["task=graph", f"dataset={name}", "split.by=scaffold", f"split.seed={seed}"]
    pipeline = Pipeline(config.compose(arguments))
    dataset = pipeline.load()
    parts, morgan = pipeline.split(dataset)[0].examples, GetMorganGenerator(RADIUS, fpSize=BITS)
    assert dataset.graph.smiles is not None and dataset.labels is not None  # noqa: PT018
    molecules = map(Chem.MolFromSmiles, dataset.graph.smiles.tolist())
    x = np.array([morgan.GetCountFingerprintAsNumPy(m or Chem.Mol()) for m in molecules], "f")
    labels = dataset.labels.astype(float).reshape(len(x), -1)
    return statistics.fmean(score(x, y, parts["train"], parts["test"], seed) for y in labels.T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["esol", "bbbp", "tox21"])
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    for name in given.names:
        scores = [run(name, seed) for seed in range(given.runs)]
        print(f"{name}: {statistics.fmean(scores):.3f} ({', '.join(f'{s:.3f}' for s in scores)})")


if __name__ == "__main__":
    main()
