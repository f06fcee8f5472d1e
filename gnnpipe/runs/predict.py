"""`gnnpipe predict`: apply a saved run to its own data or to new data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gnnpipe import config
from gnnpipe.console import quietly, say
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Seed
from gnnpipe.inference import output
from gnnpipe.inference.fitted import FittedModel
from gnnpipe.inference.predictor import Predictor
from gnnpipe.runs.folder.format1_data import as_released
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.folder.trust import check_trust
from gnnpipe.runs.target import check_target, input_paths


@dataclass(frozen=True)
class PredictOptions:
    run_dir: Path
    output: Path | None
    fit: Seed
    pairs: Path | None
    top_k: Count | None
    embeddings: bool
    trust: bool
    quiet: bool


def predict(arguments: Sequence[str], source: Any = None, pairs: Any = None) -> pd.DataFrame:
    """Return a run's predictions, and write them to `output` if that is set.

    `source` and `pairs` are data given in Python, since the arguments can only name files.
    """
    own, overrides = config.command_options("predict", arguments)
    options: PredictOptions = config.bind(own, "", PredictOptions)()
    pairs = options.pairs if pairs is None else pairs
    if (pairs is not None) + bool(options.top_k) + options.embeddings > 1:
        raise UserError("Ask for one of pairs, top_k and embeddings at a time.")
    folder = RunFolder.open(options.run_dir)
    with quietly(options.quiet):
        fitted = open_model(folder, options.fit, overrides, options.trust)
        if options.output is not None:
            # The training data is protected too, when other data takes its place.
            inputs = [*input_paths(folder.read_config()), *input_paths(fitted.pipeline.config)]
            inputs += [options.pairs] if options.pairs else []
            check_target(options.output, (".csv", ".parquet"), inputs, folder.path)
        predictor = open_data(fitted, source)
        if options.embeddings:
            table = predictor.embeddings()
        elif options.top_k:
            table = predictor.top_links(options.top_k)
        elif pairs is not None:
            table = predictor.given_pairs(pairs)
        else:
            table = predictor.examples()
        if options.output is not None:
            output.write(table, options.output)
            say(f"Wrote {len(table):,} rows to {options.output}")
    return table


def open_model(folder: RunFolder, index: int, overrides: Sequence[str], trust: bool) -> FittedModel:
    """Load one fit of a run. `overrides` may name other data."""
    saved, data = folder.read_fit(index), folder.read_data()
    settings = folder.read_config() | {"augment": saved.augment}
    settings["dataset"] |= {
        k: v for k, v in data["read_options"].items() if k in settings["dataset"]
    }
    if not trust:
        check_trust(settings)
    return FittedModel(config.reopened(settings, overrides), saved, data)


def open_data(fitted: FittedModel, source: Any = None) -> Predictor:
    """Read the model's configured data, or `source`, and find out whether it is the run's own."""
    dataset, trained_on = fitted.pipeline.load(source, fitted.request), fitted.trained_on
    stored = trained_on["fingerprint"]
    if trained_on["format"] == 1:
        own = as_released(dataset, fitted.task.level, stored)
        dataset, is_own = own or dataset, own is not None
    else:
        is_own = dataset.fingerprint == stored
    has_same_nodes = is_own or dataset.fingerprint["nodes"] == stored["nodes"]
    predictor = Predictor(fitted, fitted.checked(dataset, has_same_nodes), is_own)
    if trained_on["format"] == 1 and (change := _changed_visibility(predictor)):
        say(
            f"An earlier release trained this run. It now follows today's rule of visibility: {change}. "
            "So predictions can differ from the earlier ones, and from its stored scores."
        )
    return predictor


def _changed_visibility(predictor: Predictor) -> str | None:
    """Return what format-1 runs like this one saw differently, if anything."""
    task, dataset = predictor.task, predictor.dataset
    if predictor.visibility.is_timed:
        return "each example sees all that came before its own time, and nothing later"
    if predictor.fitted.fold.timed and dataset.graph.without_times is not dataset.graph:
        return "a graph has no node or edge that is dated after it"
    if task.scores_pairs and dataset.graph.directed and dataset.graph.guessed_direction:
        return "a held-out edge hides its reverse, since the direction was only guessed"
    if (
        predictor.is_own
        and task.scores_pairs
        and task.count_parted_twins(dataset, predictor.fitted.fold)
    ):
        return "a held-out edge hides the labels of its repeats"
    return None
