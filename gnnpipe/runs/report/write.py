"""`gnnpipe report`: write one HTML page about a run or a sweep."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.special import stdtrit

from gnnpipe import config
from gnnpipe.console import quietly, say
from gnnpipe.errors import UserError
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.members import Members
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.predict import open_data, open_ensembles
from gnnpipe.runs.report.charts import add_charts
from gnnpipe.runs.report.page import Page, code, table, text
from gnnpipe.runs.result import (
    Result,
    blend,
    deviation,
    score_table,
    uncertainty,
    verdict,
    without_held_out_labels,
)
from gnnpipe.runs.search.leaderboard import leaderboard_table
from gnnpipe.runs.search.sweep import Job, comparable, ranking
from gnnpipe.runs.target import check_target, input_paths
from gnnpipe.splits.split import STAGES

_CURVES, _JOBS_DRAWN = 10, 20


@dataclass(frozen=True)
class ReportOptions:
    run_dir: Path
    output: Path | None
    trust: bool


def report(arguments: Sequence[str]) -> Path:
    """Write the report of a run or a sweep, and return its path."""
    own, overrides = config.command_options("report", arguments)
    options: ReportOptions = config.bind(own, "", ReportOptions)()
    path = options.output or options.run_dir / "report.html"
    is_sweep = (options.run_dir / "sweep.json").exists()
    if is_sweep:
        if overrides:
            raise UserError(
                f"{overrides[0]} has no effect: a sweep's report reads only the jobs' scores. "
                "Remove it, or give one job's folder as run_dir."
            )
        jobs = [RunFolder(job.folder) for job in ranking(options.run_dir)]
        configs = [job.read_config() for job in jobs if job.finished]
    else:
        saved = RunFolder.open(options.run_dir).read_config()
        configs = [saved, config.reopened(saved, overrides, "report")]
    inputs = list({source for settings in configs for source in input_paths(settings)})
    check_target(path, (".html", ".htm"), inputs, options.run_dir)
    page = _sweep_page(options.run_dir) if is_sweep else _run_page(options, overrides)
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write(path, page.html())
    say(f"Wrote {path}")
    return path


def _run_page(options: ReportOptions, overrides: list[str]) -> Page:
    folder = RunFolder.open(options.run_dir)
    result, is_search = folder.read_result(), (folder.path / "study.db").exists()
    # A search is described by its best GNN.
    first = Members.read(folder).listed[0].folder(folder)
    saved, names, metric = first.read_fit(0), first.read_config()["names"], result["metric"]
    counts = ", ".join(f"{name} {count:,}" for name, count in result["data"].items())
    title = f"{names['task'].capitalize()} prediction on {names['dataset']}"
    page = Page(
        title,
        f"encoder={names['encoder']} head={names['head']} augment=[{','.join(saved.augment)}]; {counts}",
    )

    note = f"Validation {metric} chose the checkpoint."
    if is_search:
        note = f"Validation {metric} chose the checkpoints, the best GNN and the ensemble."
    if len(result["fits"]) > 1:
        shown = "the first fold's predictions" if Members.are_in(folder) else "the first"
        note += f" Means of {len(result['fits'])} fits; the charts show {shown}."
    page.add(
        "Scores",
        table(*score_table(result)),
        text(verdict(result), alert=True),
        text(note),
        text(blend(result)),
        text(uncertainty(result)),
        text(without_held_out_labels(result)),
    )

    if is_search:
        page.add("Leaderboard", table(*leaderboard_table(result)), wide=True)

    fold = saved.fold
    sizes = [
        [s, len(fold.examples[s]), "all" if (n := fold.seen_nodes(s)) is None else len(n)]
        for s in STAGES
    ]
    page.add(
        "Split",
        table(["", f"{names['task']}s scored", "nodes seen"], sizes),
        text(f"split={names['split']}, by {fold.by}."),
    )
    _curves(page, first, metric, [first.read_outcome(0) or {}] if is_search else result["fits"])
    try:
        with quietly():
            first_fold = open_ensembles(folder, None, overrides, options.trust)[0]
            add_charts(page, open_data(first_fold.first, None, [first_fold]), metric)
    except UserError as error:
        say(f"Left out the charts that need the data: {error}")
        page.add("Charts that need the data", text(str(error)))
    command = shlex.join(["gnnpipe", "train", *folder.read_config()["arguments"]])
    if is_search:
        command = shlex.join(["gnnpipe", "tune", *result["arguments"]])
    page.add(
        "To reproduce",
        code(command),
        text(", ".join(f"{k} {v}" for k, v in result["versions"].items())),
        wide=True,
    )
    return page


def _curves(page: Page, folder: RunFolder, metric: str, fits: list[Result]) -> None:
    log = folder.read_log()
    if not log:
        reason = f"{folder.path / 'metrics.jsonl'} is missing or empty."
        say(f"Left out the learning curves: {reason}")
        page.add("Learning curves", text(reason))
        return
    with page.chart("Learning curves", "The dot is the chosen checkpoint.", columns=2) as (
        losses,
        scores,
    ):
        for index, fit in enumerate(fits[:_CURVES]):
            epochs = [line for line in log if line["fit"] == index]
            values = np.array(
                [(e["epoch"], e["train_loss"], e["val"]["loss"], e["val"][metric]) for e in epochs],
                float,
            ).reshape(-1, 4)
            alpha, first = 0.25 if index else 1, "_" * (index > 0)
            losses.plot(*values[:, [0, 1]].T, color="C0", alpha=alpha, label=f"{first}training")
            losses.plot(*values[:, [0, 2]].T, color="C1", alpha=alpha, label=f"{first}validation")
            scores.plot(*values[:, [0, 3]].T, color="C1", alpha=alpha)
            best = values[values[:, 0] == fit["best_epoch"]]
            scores.plot(*best[:, [0, 3]].T, "o", color="black", markersize=4, alpha=alpha)
        losses.set(xlabel="epoch", ylabel="loss")
        losses.legend()
        scores.set(xlabel="epoch", ylabel=f"validation {metric}")


def _sweep_page(folder: Path) -> Page:
    jobs = ranking(folder)
    page = Page(f"Sweep {folder.absolute().name}", f"{len(jobs)} jobs, ranked by validation score.")
    for about, group in groupby((job for job in jobs if job.result), comparable):
        _compare(page, about, [(job, job.result or {}) for job in group])
    if failed := [[job.folder.name, _title(job), job.error] for job in jobs if not job.result]:
        page.add("Failed jobs", table(["job", "choices", "reason"], failed), wide=True)
    return page


def _compare(page: Page, about: str, ranked: list[tuple[Job, Result]]) -> None:
    metric = ranked[0][1]["metric"]
    val = np.array([result["val"][metric] for _, result in ranked])

    def shown(result: Result, stage: str) -> str:
        margin = _margin(result, stage)
        return f"{result[stage][metric]:.4f}" + (f" ± {margin:.4f}" if margin else "")

    rows = [
        [
            job.folder.name,
            *job.choices.values(),
            shown(r, "val"),
            shown(r, "test"),
            r["baseline"]["test"][metric] if "baseline" in r else "",
        ]
        for job, r in ranked
    ]
    note = "± is a 95% confidence interval over a job's fits. It needs runs=2 or more, or folds."
    page.add(
        f"Ranking: {about}",
        table(["job", *ranked[0][0].choices, "validation", "test", "baseline"], rows),
        text(note),
        wide=True,
    )
    top = ranked[:_JOBS_DRAWN]
    with page.chart(
        f"Validation {metric}", "With 95% confidence intervals.", height=max(3.2, 0.25 * len(top))
    ) as axes:
        axes.errorbar(
            val[: len(top)],
            range(len(top)),
            xerr=[_margin(r, "val") for _, r in top],
            fmt="o",
            capsize=3,
        )
        axes.set_yticks(range(len(top)), [" ".join(job.choices.values())[:40] for job, _ in top])
        axes.invert_yaxis()
    for key in ranked[0][0].choices:
        chosen = np.array([job.choices[key] for job, _ in ranked])
        values = list(
            dict.fromkeys(
                job.choices[key]
                for job, _ in sorted(ranked, key=lambda pair: int(pair[0].folder.name))
            )
        )
        if len(values) > 1:
            with page.chart(
                f"Effect of {key}", "Each dot is a job, and the bar is their mean."
            ) as axes:
                for place, value in enumerate(values):
                    axes.plot(
                        [place] * (chosen == value).sum(),
                        val[chosen == value],
                        "o",
                        color="C0",
                        alpha=0.5,
                    )
                    axes.plot(place, val[chosen == value].mean(), "_", color="black", markersize=30)
                axes.set_xticks(range(len(values)), [value[:24] for value in values])
                axes.set(ylabel=f"validation {metric}", xlim=(-0.5, len(values) - 0.5))


def _margin(result: Result, stage: str) -> float:
    scores = [
        score for fit in result["fits"] if not np.isnan(score := fit[stage][result["metric"]])
    ]
    return (
        float(stdtrit(len(scores) - 1, 0.975) * deviation(scores) / len(scores) ** 0.5)
        if len(scores) > 1
        else 0.0
    )


def _title(job: Job) -> str:
    return " ".join(f"{key}={value}" for key, value in job.choices.items())
