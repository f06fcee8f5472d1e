"""`-m`: train one run for each combination of the listed values, and rank them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from rich import box
from rich.table import Table

from gnnpipe import config
from gnnpipe.config.memo import Memo
from gnnpipe.console import console, quietly, say
from gnnpipe.errors import UserError
from gnnpipe.inference.spreadsheet import to_csv
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.run_folder import RunFolder, readable
from gnnpipe.runs.result import Result
from gnnpipe.runs.search.launch import launch
from gnnpipe.runs.train import train
from gnnpipe.training.objectives import merit

MAX_JOBS = 100_000
# Enough for the folds of one dataset.
_SHARED_RESULTS = 12
_DATA_FIRST = ("task", "dataset", "split", "objective", "augment")


@dataclass(frozen=True)
class Job:
    """One run of a sweep, and the value that it takes for each swept key."""

    folder: Path
    choices: dict[str, str]

    @property
    def result(self) -> Result | None:
        """The run's result, or None if it has not finished."""
        finished = RunFolder(self.folder).finished
        return RunFolder.open(self.folder).read_result() if finished else None

    @property
    def error(self) -> str:
        path = self.folder.with_suffix(".error")
        return path.read_text(encoding="utf-8") if path.exists() else "not run"


def sweep(arguments: Sequence[str]) -> bool:
    """Run the jobs that the arguments list, print their ranking, and tell whether all finished."""
    for_hydra = [word for word in arguments if word.lstrip("+").startswith(("hydra/", "hydra."))]
    own, rest = config.command_options(
        "sweep", [word for word in arguments if word not in for_hydra]
    )
    overrides = config.parse(rest)
    swept = [override.key_or_group for override in overrides if override.is_sweep_override()]
    count = 1
    for override in (o for o in overrides if o.is_sweep_override()):
        if not override.is_discrete_sweep():
            raise UserError(
                f"'{override.input_line}' is a range to search. Use gnnpipe tune for that."
            )
        count *= sum(1 for _ in zip(override.sweep_iterator(), range(MAX_JOBS + 1), strict=False))
    if count > MAX_JOBS:
        raise UserError(
            f"A sweep takes up to {MAX_JOBS:,} jobs. Use gnnpipe tune to search a larger space."
        )
    jobs = BasicSweeper.split_arguments(overrides, None)[0]
    quiet = _first_valid(jobs)["quiet"] is True

    folder = Path(str(own["run_dir"])) if own["run_dir"] else files.new_folder("sweep")
    with files.locked(folder):
        files.check_free(folder, "sweep.json" if own["resume"] else None)
        plan = {"swept": swept, "jobs": jobs}
        if (folder / "sweep.json").exists() and (saved := _read_plan(folder))["jobs"] != jobs:
            changed = sorted(
                {w for job in jobs for w in job} ^ {w for job in saved["jobs"] for w in job}
            )
            raise UserError(
                f"Cannot resume {folder}: its jobs differ in {', '.join(changed) or 'their order'}."
            )
        files.write(folder / "sweep.json", files.to_json(plan, 2))
        # Jobs that share their data follow each other, so that it is prepared once.
        order = sorted(
            range(len(jobs)),
            key=lambda k: [
                [w for w in jobs[k] if w.lstrip("+").startswith(p)] for p in _DATA_FIRST
            ],
        )
        run = partial(_run_job, folder.absolute(), jobs, swept, quiet)
        try:
            launch(run, order, for_hydra, folder)
        finally:
            _memo.cache_clear()
            _noted.cache_clear()
        ranked = ranking(folder)
        files.write(folder / "sweep.csv", to_csv([_row(job) for job in ranked]))
    with quietly(quiet):
        _show(ranked, swept)
        _warn_of_mixed_releases(ranked)
        say(f"Saved in {folder}")
    return all(job.result for job in ranked)


def _first_valid(jobs: list[list[str]]) -> config.Config:
    """Return the config of the first job that composes, or raise the first job's error."""
    errors = []
    for job in jobs[:100]:
        try:
            return config.compose(job)
        except UserError as error:
            errors.append(error)
    raise errors[0]


@lru_cache(maxsize=1)
def _memo(folder: Path) -> Memo:
    """Return the cache of prepared data that this process shares among a sweep's jobs."""
    return Memo(_SHARED_RESULTS)


@lru_cache(maxsize=1)
def _noted(folder: Path) -> set[str]:
    """Return the notes that this process has printed for a sweep, so that none is repeated."""
    return set()


def _run_job(
    folder: Path, jobs: list[list[str]], swept: list[str], quiet: bool, index: int
) -> None:
    job = Job(folder / str(index), _choices(jobs[index], swept))
    title = f"Job {index} ({' '.join(f'{key}={value}' for key, value in job.choices.items())})"
    notes: list[str] = []
    try:
        # Always resuming lets a cluster's scheduler stop a job and start it again.
        settings = config.compose(jobs[index]) | {"run_dir": str(job.folder), "resume": True}
        with quietly():
            result = train(settings, memo=_memo(folder), note=notes.append).result
    except Exception as error:  # one job's failure, of whatever kind, must not stop the others
        reason = str(error) if isinstance(error, UserError) else repr(error)
        files.write(job.folder.with_suffix(".error"), reason)
        say(f"{title} failed: {reason}")
    else:
        job.folder.with_suffix(".error").unlink(missing_ok=True)
        with quietly(quiet):
            say(f"{title}: val {result['metric']} {result['val'][result['metric']]:.4f}")
            for line in notes:
                if line not in _noted(folder):
                    say(f"  {line}")
        _noted(folder).update(notes)


def _choices(arguments: list[str], swept: list[str]) -> dict[str, str]:
    given = dict(word.lstrip("+").partition("=")[::2] for word in arguments)
    return {key: given[key] for key in swept}


def _read_plan(folder: Path) -> dict[str, Any]:
    with readable(folder):
        return json.loads((folder / "sweep.json").read_bytes())


def ranking(folder: Path) -> list[Job]:
    """Return a sweep's jobs, best validation score first within each dataset and metric."""
    plan = _read_plan(folder)
    jobs = [
        Job(folder / str(k), _choices(job, plan["swept"])) for k, job in enumerate(plan["jobs"])
    ]

    def place(job: Job) -> tuple[Any, ...]:
        if (result := job.result) is None:
            return (True,)
        return False, comparable(job), -merit(result["metric"], result["val"][result["metric"]])

    return sorted(jobs, key=place)


def comparable(job: Job) -> str:
    """Return a label that is equal for jobs whose scores can be compared."""
    data = [f"{key}={value}" for key, value in job.choices.items() if key in ("task", "dataset")]
    return " ".join([*data, (job.result or {}).get("metric", "")])


def _row(job: Job) -> dict[str, Any]:
    row: dict[str, Any] = {"job": job.folder.name} | job.choices
    if (result := job.result) is None:
        return row | {"error": job.error}
    metric = result["metric"]
    row |= {"metric": metric} | {key: result[key][metric] for key in ("val", "test", "test_std")}
    if "baseline" in result:
        row["baseline"] = result["baseline"]["test"][metric]
    return row | {"seconds": result["seconds"]["total"]}


def _warn_of_mixed_releases(jobs: list[Job]) -> None:
    versions = {result["versions"]["gnnpipe"] for job in jobs if (result := job.result)}
    if len(versions) > 1:
        say(
            f"These jobs were trained by gnnpipe {' and '.join(sorted(versions))}, whose defaults "
            "may differ. For a fair ranking, run the sweep again in another run_dir."
        )


def _show(jobs: list[Job], swept: list[str]) -> None:
    names = ["job", *swept, "metric", "val", "test", "baseline"]
    table = Table(*names, box=box.SIMPLE_HEAD)
    for row in map(_row, jobs):
        cells = [row.get(name, "failed" * (name == "val")) for name in names]
        table.add_row(*(f"{cell:.4f}" if isinstance(cell, float) else cell for cell in cells))
    console.print(table)
