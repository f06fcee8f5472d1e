"""One fit of a run: resuming, training, writing logs and checkpoints, and scoring."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from gnnpipe.console import say
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Options, Pipeline, Prepared
from gnnpipe.runs import display
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.run_folder import RunFolder, readable
from gnnpipe.runs.result import Result
from gnnpipe.training import checkpoint
from gnnpipe.training.learner import Learner
from gnnpipe.training.loop import Epoch, Progress

# Checkpoints are spaced so that writing them takes at most 1 / _SAVING_SHARE of the time.
_SAVING_SHARE = 30


def fit(
    pipeline: Pipeline,
    prepared: Prepared,
    learner: Learner,
    seed: int,
    folder: RunFolder,
    index: int,
    title: str,
) -> Result:
    """Train one model, then score the test part once, from the best checkpoint."""
    trainer, ranks, progress = pipeline.trainer, pipeline.ranks, Progress(learner.model, seed)
    with readable(folder.path):
        if saved := ranks.lead(checkpoint.read, folder.checkpoint(index)):
            checkpoint.restore(saved, learner, progress)
            say(f"{title}: resumed after epoch {len(progress.history)}")
    recorder = _recorder(pipeline.options, learner, progress, folder, index)
    with (
        display.progress(title, trainer.epochs, learner.metric, title == "Training") as show,
        recorder if ranks.leads else nullcontext(lambda _: None) as record,
    ):

        def report(epoch: Epoch) -> None:
            show(epoch)
            record(epoch)

        ranks.lead(folder.save_schema, index, prepared)
        scores = pipeline.fit(prepared, learner, progress, report)
    for found in scores.values():
        del found["loss"]
    return {
        **scores,
        "best_epoch": progress.best.epoch,
        "epochs": len(progress.history),
        "epoch_seconds": statistics.median(epoch.seconds for epoch in progress.history),
    }


@contextmanager
def _recorder(
    options: Options, learner: Learner, progress: Progress, folder: RunFolder, index: int
) -> Iterator[Callable[[Epoch], None]]:
    """Yield a callback that logs each epoch, and writes a checkpoint when one is due."""
    due = time.monotonic() + options.checkpoint_seconds
    with (
        _tensorboard(folder.fit_folder(index), options.tensorboard, len(progress.history)) as chart,
        folder.open_log(index, progress.history) as log,
    ):

        def record(epoch: Epoch) -> None:
            nonlocal due
            log.write(files.to_json({"fit": index} | vars(epoch)))
            chart(epoch)
            if (now := time.monotonic()) >= due:
                log.flush()
                files.write(folder.checkpoint(index), checkpoint.pack(learner, progress))
                took = time.monotonic() - now
                due = now + max(options.checkpoint_seconds, _SAVING_SHARE * took)

        yield record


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
