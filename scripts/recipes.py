"""Run the `experiment=` recipes, and print our figures beside the published ones.

python scripts/recipes.py --errica FOLDER --chameleon chameleon_filtered.npz [NAME ...]
"""

import argparse
import tempfile
from pathlib import Path

import gnnpipe

# name: the published figure, the number of runs, and the file of folds if there is one
RECIPES = {
    "cora_gcn": (81.5, 10, None),
    "citeseer_gcn": (70.3, 10, None),
    "cora_gat": (83.0, 10, None),
    "citeseer_gat": (72.5, 10, None),
    "minesweeper_gcn": (97.86, 3, None),
    "chameleon_gcn": (46.29, 10, None),
    "nci1_gin": (80.0, 1, "NCI1"),
    "proteins_gin": (73.3, 1, "PROTEINS_full"),
    "imdb_gin": (71.2, 1, "IMDB-BINARY"),
    "proteins_diffpool": (73.7, 1, "PROTEINS_full"),
    "enzymes_diffpool": (59.5, 1, "ENZYMES"),
    "dd_diffpool": (75.0, 1, "DD"),
    "cora_gae": (91.0, 10, None),
    "cora_ncn": (89.05, 10, None),
    "citeseer_ncn": (91.56, 10, None),
    "csl_constant": (10.0, 1, None),
    "csl_cycles": (100.0, 1, None),
}


def row(name: str, errica: Path, chameleon: Path) -> str:
    published, runs, folds = RECIPES[name]
    options = {"split": {"path": next(errica.rglob(f"{folds}_splits.json"))}} if folds else {}
    options |= {"dataset": {"path": chameleon}} if name == "chameleon_gcn" else {}
    with tempfile.TemporaryDirectory() as run_dir:
        result = gnnpipe.train(
            experiment=name, runs=runs, run_dir=run_dir, quiet=True, **options
        ).result
    metric, baseline = result["metric"], result["baseline"]
    mean, spread = (100 * result[key][metric] for key in ("test", "test_std"))
    cells = [
        f"`{name}`",
        f"{metric}, {len(result['fits'])} fits",
        f"{mean:.1f} ± {spread:.1f}",
        f"{published:g}",
        "pass" if mean >= published - 1 else "miss",
        f"{100 * baseline['test'][metric]:.1f} ({baseline['name']})",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(RECIPES))
    parser.add_argument("--errica", type=Path, default=Path(), help="holds the *_splits.json files")
    parser.add_argument("--chameleon", type=Path, default=Path("chameleon_filtered.npz"))
    arguments = parser.parse_args()
    print("| Recipe | Protocol | gnnpipe | Published | | Baseline |\n|---|---|---|---|---|---|")
    for recipe in arguments.names:
        print(row(recipe, arguments.errica, arguments.chameleon), flush=True)
