"""A whole run: every repeat and fold, the run folder and the result."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from gnnpipe import config as configs
from gnnpipe.config import Config
from gnnpipe.console import quietly, say
from gnnpipe.errors import UserError
from gnnpipe.memo import Memo
from gnnpipe.pipeline import Pipeline, Prepared
from gnnpipe.runs import display, files
from gnnpipe.runs.folder import INCIDENTAL, RunFolder, readable
from gnnpipe.runs.result import Result, whole_run
from gnnpipe.runs.trust import check_trust
from gnnpipe.splits.split import Fold
from gnnpipe.training import checkpoint
from gnnpipe.training.loop import Epoch, Learner, Progress
from gnnpipe.training.runtime import reusing_memory

# Saving takes at most one part in this many of a run's time.
_SAVING_SHARE = 30


@dataclass(frozen=True)
class Run:
    """`result` is what `result.json` holds; `model` is that of the first repeat and fold."""

    run_dir: Path
    result: Result
    model: nn.Module


def configure(arguments: Sequence[str]) -> Config:
    """The composed config or, given nothing but a run to resume, that run's own."""
    config = configs.compose(arguments)
    keys = {override.key_or_group for override in configs.parse(arguments)}
    saved = Path(str(config["run_dir"]), "config.yaml")
    if config["resume"] is not True or keys - set(INCIDENTAL) or not saved.is_file():
        return config
    own = RunFolder(saved.parent).read_config()
    if config["trust"] is not True:
        check_trust(own)
    return configs.reopened(own, []) | {key: config[key] for key in keys}


def train(config: Config, source: Any = None, memo: Memo | None = None) -> Run:
    start, pipeline = time.perf_counter(), Pipeline(config, memo)
    options = pipeline.options
    if options.resume and options.run_dir is None:
        raise UserError("resume=true needs the run_dir of the run to continue.")
    resumable = "config.yaml" if options.resume else None
    with quietly(options.quiet):
        files.check_free(options.run_dir, resumable)
        dataset = pipeline.load(source)
        display.show_data(config["names"]["dataset"], dataset, pipeline.task.level)
        folds = pipeline.split(dataset)
        plan = plan_fits(folds, options.runs, options.fold)

        # Whatever can be refused is refused before the folder exists.
        prepared = pipeline.prepare(dataset, folds[plan[0][1]])
        first = pipeline.learner(prepared, options.seed)
        display.show_split(dataset, prepared, len({fold for _, fold in plan}))
        # Folds must agree on the metric, whatever their own class balance suggests.
        pipeline.options = replace(options, metric=first.metric)

        folder = RunFolder(options.run_dir or files.new_folder(pipeline.task.level))
        with files.locked(folder.path):
            files.check_free(folder.path, resumable)
            folder.begin(config, dataset, folds)
            say(f"Run folder: {folder.path}")
            fits = []
            for index, (repeat, fold) in enumerate(plan):
                title = f"Fit {index + 1}/{len(plan)}" if len(plan) > 1 else "Training"
                if (outcome := folder.read_outcome(index)) is None:
                    prepared, seed = pipeline.prepare(dataset, folds[fold]), options.seed + repeat
                    learner = pipeline.learner(prepared, seed) if index else first
                    outcome = {"seed": seed, "fold": fold} | _fit(
                        pipeline, prepared, learner, seed, folder, index, title
                    )
                    if options.baseline:
                        outcome["baseline"] = pipeline.baseline(dataset, folds[fold], first.metric)
                    folder.save_fit(index, prepared, learner.model, outcome)
                elif index == 0:
                    first.model.load_state_dict(folder.read_fit(0).weights)
                display.show_fit(title, outcome, first.metric)
                fits.append(outcome)

            if not folder.finished:
                about = {"task": pipeline.task.level, "metric": first.metric, "runs": options.runs}
                seconds = time.perf_counter() - start
                folder.save_result(about | whole_run(fits, dataset.describe(), seconds))
        result = folder.read_result()
        display.show_result(result)
    return Run(folder.path, result, first.model)


def plan_fits(folds: list[Fold], runs: int, only: int | None) -> list[tuple[int, int]]:
    """(repeat, fold) for each fit. Published splits are taken in turn; other folds are all used."""
    if only is not None:
        if only >= len(folds):
            raise UserError(
                f"fold={only} does not exist: this split has folds 0 to {len(folds) - 1}."
            )
        return [(repeat, only) for repeat in range(runs)]
    if folds[0].by == "public":
        return sorted(
            ((repeat, repeat % len(folds)) for repeat in range(runs)), key=lambda pair: pair[1]
        )
    return [(repeat, fold) for fold in range(len(folds)) for repeat in range(runs)]


def _fit(
    pipeline: Pipeline,
    prepared: Prepared,
    learner: Learner,
    seed: int,
    folder: RunFolder,
    index: int,
    title: str,
) -> Result:
    """Train one model, then score the test part once, from the best checkpoint."""
    options, trainer, progress = pipeline.options, pipeline.trainer, Progress(learner.model, seed)
    if folder.checkpoint(index).exists():
        with readable(folder.path):
            checkpoint.restore(folder.checkpoint(index), learner, progress)
        say(f"{title}: resumed after epoch {len(progress.history)}")
    due = time.monotonic() + options.checkpoint_seconds
    loaders = pipeline.loaders(prepared.views, prepared.chain, learner.model.needs)
    with (
        display.progress(title, trainer.epochs, learner.metric, title == "Training") as show,
        _tensorboard(folder.fit_folder(index), options.tensorboard, len(progress.history)) as chart,
        folder.open_log(index, progress.history) as log,
        reusing_memory(),
    ):

        def report(epoch: Epoch) -> None:
            nonlocal due
            log.write(files.to_json({"fit": index} | vars(epoch)))
            show(epoch)
            chart(epoch)
            if (now := time.monotonic()) >= due:
                log.flush()
                files.write(folder.checkpoint(index), checkpoint.pack(learner, progress))
                due = now + max(
                    options.checkpoint_seconds, _SAVING_SHARE * (time.monotonic() - now)
                )

        trainer.fit(learner, loaders.pop("train"), loaders["val"], progress, report)
        scores = {
            stage: learner.evaluate(loaders[stage], learner.objective.metrics) for stage in loaders
        }
    return {
        **{
            stage: {k: v for k, v in found.items() if k != "loss"}
            for stage, found in scores.items()
        },
        "best_epoch": progress.best.epoch,
        "epochs": len(progress.history),
        "epoch_seconds": statistics.median(epoch.seconds for epoch in progress.history),
    }


@contextmanager
def _tensorboard(folder: Path, wanted: bool, done: int) -> Iterator[Callable[[Epoch], None]]:
    if not wanted:
        yield lambda _: None
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise UserError(
            "tensorboard=true needs TensorBoard. Install it with: pip install tensorboard"
        ) from error

    def chart(epoch: Epoch) -> None:
        values = {"train/loss": epoch.train_loss, "lr": epoch.lr} | {
            f"val/{k}": v for k, v in epoch.val.items()
        }
        for name, value in values.items():
            writer.add_scalar(name, value, epoch.epoch)

    with SummaryWriter(str(folder / "tensorboard"), purge_step=done + 1) as writer:
        yield chart
