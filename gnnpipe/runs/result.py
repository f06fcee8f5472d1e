"""Summarises the fits of a run for `result.json`."""

import platform
import statistics
from collections import Counter
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
import torch_geometric

from gnnpipe import __version__
from gnnpipe.inference.calibration import COVERAGE
from gnnpipe.tasks.visibility import TRAINING_LABELS_ONLY
from gnnpipe.training.objectives import merit

Result = dict[str, Any]


def whole_run(
    fits: list[Result], averages: list[Result], data: dict[str, int], seconds: float
) -> Result:
    """Return the content of result.json. `averages` has the scores of each fold's averaged fits."""
    # Rankings of entities are neither calibrated nor averaged, so their averages have no scores.
    is_calibrated = bool(averages[0]["test"])
    result = summarize(fits) | {"calibrated": is_calibrated}
    if is_calibrated and len(averages) < len(fits):
        result["average"] = {s: _over(averages, s, statistics.fmean) for s in ("val", "test")}
    if "coverage" in averages[0]:
        measured = statistics.fmean(average["coverage"] for average in averages)
        result["coverage"] = {"wanted": COVERAGE, "test": measured}
    times = {"total": seconds, "epoch": statistics.median(fit["epoch_seconds"] for fit in fits)}
    return result | {"data": data, "seconds": times, "versions": _versions(), "fits": fits}


def summarize(fits: list[Result]) -> Result:
    summary: Result = {
        "val": _over(fits, "val", statistics.fmean),
        "test": _over(fits, "test", statistics.fmean),
        "test_std": _over(fits, "test", deviation),
    }
    if all(TRAINING_LABELS_ONLY in fit for fit in fits):
        summary[TRAINING_LABELS_ONLY] = _over(fits, TRAINING_LABELS_ONLY, statistics.fmean)
    if all("gnn" in fit for fit in fits):
        alone = [fit["gnn"] for fit in fits]
        summary["gnn"] = {s: _over(alone, s, statistics.fmean) for s in ("val", "test")}
        summary["trees_weight"] = statistics.fmean(fit["trees_weight"] for fit in fits)
    if baselines := [fit["baseline"] for fit in fits if "baseline" in fit]:
        # Each fold chooses its own baseline, so the names may differ.
        names = " or ".join(name for name, _ in Counter(b["name"] for b in baselines).most_common())
        summary["baseline"] = {"name": names}
        summary["baseline"] |= {s: _over(baselines, s, statistics.fmean) for s in ("val", "test")}
    return summary


def deviation(values: list[float]) -> float:
    return statistics.stdev(values) if len(values) > 1 else 0.0


def _over(
    fits: list[Result], stage: str, statistic: Callable[[list[float]], float]
) -> dict[str, float]:
    """Return `statistic` of each of a stage's metrics, over the fits in which it is not NaN."""
    values = {name: [fit[stage].get(name, np.nan) for fit in fits] for name in fits[0][stage]}
    defined = {name: [v for v in found if not np.isnan(v)] for name, found in values.items()}
    return {name: float(statistic(found)) if found else np.nan for name, found in defined.items()}


def score_table(result: Result) -> tuple[list[str], list[list[str]]]:
    """Return the header of the table of scores, and a row for each metric."""
    titles = {"average": "test of the average", "winner": "test of the best GNN"}
    if result.get("trees_weight"):
        titles["gnn"] = "test of the GNN alone"
    if "baseline" in result:
        titles["baseline"] = f"test of the baseline: {result['baseline']['name']}"
    beside = {title: result[key]["test"] for key, title in titles.items() if key in result}
    rows = [
        [
            name,
            f"{result['val'][name]:.4f}",
            f"{test:.4f}" + f" ± {result['test_std'][name]:.4f}" * (len(result["fits"]) > 1),
            *(f"{scores[name]:.4f}" if name in scores else "" for scores in beside.values()),
        ]
        for name, test in result["test"].items()
    ]
    return ["", "val", "test", *beside], rows


def blend(result: Result) -> str | None:
    """Return a sentence on the boosted trees' part in the scores and predictions, if they have one."""
    if not (weight := result.get("trees_weight")):
        return None
    return (
        f"The model blends the GNN with boosted trees, which count for {weight:.0%}, as chosen on "
        "validation. For the GNN alone, set trees=false."
    )


def uncertainty(result: Result) -> str | None:
    """Return what the run measured of its intervals or probabilities, and how far to trust them."""
    caveat = "The same validation rows chose the model, so they are approximate."
    if "coverage" not in result:
        # Earlier releases have no `calibrated`.
        is_calibrated = result.get("calibrated", False)
        return f"Probabilities are calibrated on validation. {caveat}" if is_calibrated else None
    wanted, measured = result["coverage"]["wanted"], result["coverage"]["test"]
    if np.isnan(measured):
        return f"The validation part has too few labels for {wanted:.0%} intervals."
    return f"{wanted:.0%} intervals, set on validation, cover {measured:.1%} of the test rows. {caveat}"


def without_held_out_labels(result: Result) -> str | None:
    """Return a sentence giving the test score with only training labels as inputs, if there is one."""
    if TRAINING_LABELS_ONLY not in result:
        return None
    metric = result["metric"]
    score = result[TRAINING_LABELS_ONLY][metric]
    whose = "the GNN's " * bool(result.get("trees_weight"))
    return f"Without earlier held-out labels as inputs, {whose}test {metric} is {score:.4f}."


def verdict(result: Result) -> str | None:
    """Return a warning if the model does not beat its baseline on the test part, or else None."""
    metric, baseline = result["metric"], result.get("baseline")
    if baseline is None or merit(metric, result["test"][metric]) > merit(
        metric, baseline["test"][metric]
    ):
        return None
    could_blend = baseline["name"] == "boosted_trees" and not {"gnn", "winner"} & set(result)
    advice = " To blend it with them, train with trees=true." * could_blend
    return f"The model does not beat its baseline ({baseline['name']}) in test {metric}.{advice}"


def _versions() -> dict[str, str]:
    libraries = {
        module.__name__: str(module.__version__) for module in (torch, torch_geometric, np, numba)
    }
    return {"gnnpipe": __version__, "python": platform.python_version()} | libraries
