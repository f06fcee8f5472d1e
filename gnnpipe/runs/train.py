"""A whole run: every repeat and fold, the run folder and the result."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from gnnpipe.config import Config
from gnnpipe.console import quietly, say
from gnnpipe.pipeline import Pipeline, Prepared
from gnnpipe.runs import display
from gnnpipe.runs.folder import FORMAT, RunFolder, check_free, new_folder, to_json
from gnnpipe.splits.split import Fold
from gnnpipe.training.loop import Epoch, Learner
from gnnpipe.training.runtime import reusing_memory


@dataclass(frozen=True)
class Run:
    """`result` is what `result.json` holds; `model` is that of the first repeat and fold."""

    run_dir: Path
    result: dict[str, Any]
    model: nn.Module


def train(config: Config, source: Any = None) -> Run:
    start, pipeline = time.perf_counter(), Pipeline(config)
    options = pipeline.options
    with quietly(options.quiet):
        check_free(options.run_dir)
        dataset = pipeline.load(source)
        display.show_data(config["names"]["dataset"], dataset, pipeline.task.level)
        folds = pipeline.split(dataset)
        plan = _plan(folds, options.runs)

        # Whatever can be refused is refused before the folder exists.
        prepared = pipeline.prepare(dataset, folds[0])
        learner = first = pipeline.learner(prepared, options.seed)
        display.show_split(dataset, prepared, len(folds))
        # Folds must agree on the metric, whatever their own class balance suggests.
        pipeline.options = replace(options, metric=first.metric)
        folder = RunFolder.create(options.run_dir or new_folder(pipeline.task.level), config)
        folder.save_data(dataset)

        fits = []
        for index, (repeat, fold) in enumerate(plan):
            if index > 0:
                if prepared.fold is not folds[fold]:
                    prepared = pipeline.prepare(dataset, folds[fold])
                learner = pipeline.learner(prepared, options.seed + repeat)
            title = f"Fit {index + 1}/{len(plan)}" if len(plan) > 1 else "Training"
            bar = display.progress(title, pipeline.trainer.epochs, first.metric, len(plan) == 1)
            with bar as show, folder.open_log() as log:

                def report(epoch: Epoch, index: int = index) -> None:
                    log.write(to_json({"fit": index} | vars(epoch)) + "\n")
                    show(epoch)

                outcome = fit(pipeline, prepared, learner, options.seed + repeat, report)
            fits.append({"seed": options.seed + repeat, "fold": fold} | outcome)
            folder.save_fit(index, prepared, learner.model)
            say(
                f"{title}: best val {first.metric} {outcome['val'][first.metric]:.4f} in epoch {outcome['best_epoch']} of {outcome['epochs']}"
            )

        result = {
            "format": FORMAT,
            "task": pipeline.task.level,
            "metric": first.metric,
            "runs": options.runs,
        }
        result |= _summary(fits) | {"data": dataset.describe()}
        epoch_seconds = statistics.median(outcome["epoch_seconds"] for outcome in fits)
        result |= {
            "seconds": {"total": time.perf_counter() - start, "epoch": epoch_seconds},
            "fits": fits,
        }
        folder.save_result(result)
        display.show_result(result)
        say(f"Saved in {folder.path}")
    return Run(folder.path, result, first.model)


def fit(
    pipeline: Pipeline,
    prepared: Prepared,
    learner: Learner,
    seed: int,
    report: Callable[[Epoch], None],
) -> dict[str, Any]:
    """Train one model, then score the test part once, from the best checkpoint."""
    epochs: list[Epoch] = []

    def record(epoch: Epoch) -> None:
        epochs.append(epoch)
        report(epoch)

    loaders = pipeline.loaders(prepared.views, prepared.chain, learner.model.needs)
    with reusing_memory():
        pipeline.trainer.fit(learner, loaders.pop("train"), loaders["val"], seed, record)
        scores = {
            stage: learner.evaluate(loaders[stage], learner.objective.metrics) for stage in loaders
        }
    for stage in scores.values():
        del stage["loss"]
    return scores | {
        "best_epoch": max(epoch.epoch for epoch in epochs if epoch.is_best),
        "epochs": len(epochs),
        "epoch_seconds": statistics.median(epoch.seconds for epoch in epochs),
    }


def _plan(folds: list[Fold], runs: int) -> list[tuple[int, int]]:
    """(repeat, fold) for each fit. Published splits are taken in turn; other folds are all used."""
    if folds[0].by == "public":
        return sorted(
            ((repeat, repeat % len(folds)) for repeat in range(runs)), key=lambda pair: pair[1]
        )
    return [(repeat, fold) for fold in range(len(folds)) for repeat in range(runs)]


def _summary(fits: list[dict[str, Any]]) -> dict[str, Any]:
    def over_fits(stage: str, statistic: Callable[[list[float]], Any]) -> dict[str, float]:
        """Of the fits in which the metric is defined."""
        values = {name: [fit[stage].get(name, np.nan) for fit in fits] for name in fits[0][stage]}
        defined = {name: [v for v in found if not np.isnan(v)] for name, found in values.items()}
        return {
            name: float(statistic(found)) if found else np.nan for name, found in defined.items()
        }

    def deviation(values: list[float]) -> float:
        return statistics.stdev(values) if len(values) > 1 else 0.0

    return {
        "val": over_fits("val", np.mean),
        "test": over_fits("test", np.mean),
        "test_std": over_fits("test", deviation),
    }
