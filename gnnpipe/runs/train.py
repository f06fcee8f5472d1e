"""A whole run: every repeat and fold, the run folder and the result."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from gnnpipe import config as configs
from gnnpipe.augment.transform import Transform
from gnnpipe.config import Config
from gnnpipe.config.memo import Memo
from gnnpipe.console import quietly, say
from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.pipeline import Pipeline, Prepared
from gnnpipe.runs import display
from gnnpipe.runs.averages import held_out_outputs
from gnnpipe.runs.blending import Blender
from gnnpipe.runs.fit import fit
from gnnpipe.runs.folder import files
from gnnpipe.runs.folder.changes import INCIDENTAL, learning_settings
from gnnpipe.runs.folder.resume import OldRun, with_begun_defaults
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.folder.trust import check_trust
from gnnpipe.runs.no_effect import check_keys
from gnnpipe.runs.result import Result, whole_run
from gnnpipe.splits.split import Fold
from gnnpipe.training.ranks import Ranks
from gnnpipe.training.runtime import device_name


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
    if config["resume"] is not True or keys - set(INCIDENTAL):
        return config
    # Only the first rank's host needs to have the folder.
    ranks, folder = Ranks.of_this_job(), RunFolder(Path(str(config["run_dir"])))
    ranks.connect()
    own = ranks.lead(lambda: (folder.path / "config.yaml").is_file() and folder.read_config())
    if not isinstance(own, dict):
        return config
    if config["trust"] is not True:
        check_trust(own)
    return configs.reopened(own, []) | {key: config[key] for key in keys}


def train(
    config: Config, source: Any = None, memo: Memo | None = None, note: Callable[[str], None] = say
) -> Run:
    """Train every repeat and fold of a run. `note` gets a line for each key that has no effect.

    Under torchrun all ranks go through this alike, and only the first touches the folder.
    """
    start, ranks = time.perf_counter(), Ranks.of_this_job()
    if old := OldRun.find(config, ranks):
        config = old.config_for(config)
    else:
        config = with_begun_defaults(config, ranks)
    pipeline = Pipeline(config, memo, ranks)
    options = pipeline.options
    if options.resume and options.run_dir is None:
        raise UserError("resume=true needs the run_dir of the run to continue.")
    resumable = "config.yaml" if options.resume else None
    ranks.connect()
    with quietly(options.quiet or not ranks.leads):
        if options.run_dir and (options.run_dir / "study.db").exists():
            raise UserError(
                f"{options.run_dir} holds a search. Continue it with gnnpipe tune, or choose another "
                "run_dir."
            )
        if old and old.finished:
            return Run(old.folder.path, *old.load(pipeline))
        ranks.lead(files.check_free, options.run_dir, resumable)
        dataset = ranks.in_turn(lambda: pipeline.load(source))
        dataset = old.as_read_then(dataset, pipeline) if old else dataset
        display.show_data(config["names"]["dataset"], dataset, pipeline.task.level)
        check_edges(dataset, pipeline)
        folds = pipeline.split(dataset)
        plan = plan_fits(folds, options.runs, options.fold)

        def prepare(index: int) -> Prepared:
            begun = ranks.lead(_begun_choices, pipeline, index) if options.resume else None
            return pipeline.prepare(dataset, folds[plan[index][1]], *(begun or ()))

        # Whatever can be refused is refused before the folder exists.
        prepared = prepare(0)
        if not (options.resume and ranks.lead(lambda: RunFolder(options.run_dir or Path()).begun)):
            for line in check_keys(pipeline, dataset, prepared):
                note(line)
        if ranks.size > 1:
            _check_ranks(pipeline, dataset, prepared)
        first = pipeline.learner(prepared, options.seed)
        display.show_split(dataset, pipeline.task, prepared, len({fold for _, fold in plan}))
        display.show_device(pipeline.device, options.device)
        # Folds must agree on the metric, whatever their own class balance suggests.
        pipeline.options = replace(options, metric=first.metric)

        folder = RunFolder(options.run_dir or ranks.lead(files.new_folder, pipeline.task.level))
        with ExitStack() as held:
            ranks.lead(lambda: held.enter_context(files.locked(folder.path)))
            ranks.lead(files.check_free, folder.path, resumable)
            ranks.lead(folder.begin, config, dataset, folds)
            say(f"Run folder: {folder.path}")
            fits, is_finished = [], ranks.lead(lambda: folder.finished)
            blender = Blender(pipeline, dataset, folder)
            for index, (repeat, fold) in enumerate(plan):
                title = f"Fit {index + 1}/{len(plan)}" if len(plan) > 1 else "Training"
                outcome, seed = ranks.lead(folder.read_outcome, index), options.seed + repeat
                if index == 0 or not is_finished:
                    prepared = prepare(index)
                    learner = pipeline.learner(prepared, seed) if index else first
                if outcome is None:
                    outcome = {"seed": seed, "fold": fold}
                    outcome |= fit(pipeline, prepared, learner, seed, folder, index, title)
                    if options.baseline:
                        task = dataset, folds[fold], first.metric
                        outcome["baseline"] = ranks.lead(pipeline.baseline, *task)
                    ranks.lead(folder.save_fit, index, prepared, learner.model, outcome)
                elif index == 0 or not is_finished:
                    learner.model.load_state_dict(ranks.lead(folder.read_fit, index).weights)
                if ranks.leads and not is_finished:
                    out = held_out_outputs(pipeline, dataset, prepared, learner)
                    outcome = blender.add(index, outcome, prepared.fold, out)
                display.show_fit(title, outcome, first.metric)
                fits.append(outcome)

            if ranks.leads and not is_finished:
                about = {"task": pipeline.task.level, "metric": first.metric, "runs": options.runs}
                about["device"] = device_name(pipeline.device)
                of_folds, seconds = blender.finish(), time.perf_counter() - start
                folder.save_result(about | whole_run(fits, of_folds, dataset.describe(), seconds))
        result = ranks.lead(folder.read_result)
        display.show_result(result)
    return Run(folder.path, result, first.model)


def check_edges(dataset: Dataset, pipeline: Pipeline) -> None:
    """Refuse data without any edge, unless a PyG transform such as KNNGraph may add some."""
    may_add = any(isinstance(step, Transform) for step in pipeline.typed_chain.once.values())
    if not dataset.graph.num_edges and (pipeline.task.scores_pairs or not may_add):
        raise UserError(
            "The data has no edges, so a GNN has nothing to pass messages along. Check the table of "
            "edges or, in PyG data, give edge_index, adj_t or face. For points, add a transform that "
            "joins them, such as torch_geometric.transforms.KNNGraph."
        )


def _begun_choices(pipeline: Pipeline, index: int) -> tuple[Config, Config] | None:
    """Return the chain and model settings that this fit started with, unless its config changed."""
    folder = RunFolder(pipeline.options.run_dir or Path())
    chain = folder.read_chain(index)
    if chain is None or learning_settings(folder.read_config()) != learning_settings(
        pipeline.config
    ):
        return None
    if not pipeline.options.trust:
        # What the config names as well has the user's consent, or has been checked.
        typed = pipeline.config["augment"]
        check_trust({name: step for name, step in chain.items() if step != typed.get(name)})
    return chain, folder.read_choices(index)


def _check_ranks(pipeline: Pipeline, dataset: Dataset, prepared: Prepared) -> None:
    if not (pipeline.batch_size(prepared.chain) or prepared.chain.sampler):
        fix = "'augment=[auto,neighbor_sampling]' " * (dataset.graph.num_graphs == 1)
        raise UserError(
            "Full-batch training cannot be shared among processes: each would compute the whole "
            f"graph in every step. Start it without torchrun, or add {fix}trainer.batch_size=1024."
        )
    own = learning_settings(pipeline.config) | dataset.fingerprint
    differ = {
        key for other in pipeline.ranks.gather(own) for key in own if other.get(key) != own[key]
    }
    if differ:
        raise UserError(
            f"The processes of this job differ in {', '.join(sorted(differ))}. Give every host the "
            "same arguments and data."
        )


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
