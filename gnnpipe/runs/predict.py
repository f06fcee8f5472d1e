"""`gnnpipe predict`: apply a saved run to its own data or to new data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from scipy.special import expit

from gnnpipe import config
from gnnpipe.config import Config
from gnnpipe.console import quietly, say
from gnnpipe.errors import UserError
from gnnpipe.hints import Count, Seed
from gnnpipe.inference import output
from gnnpipe.inference.completion import Completer
from gnnpipe.inference.ensemble import Ensemble, Scorer
from gnnpipe.inference.fitted import FittedModel
from gnnpipe.inference.predictor import Predictor
from gnnpipe.inference.threshold import Threshold
from gnnpipe.runs.folder.format1_data import as_released
from gnnpipe.runs.folder.members import Members
from gnnpipe.runs.folder.run_folder import RunFolder
from gnnpipe.runs.folder.trust import check_trust
from gnnpipe.runs.target import check_target, input_paths

_SETTLED_BY_TRAINING = {"schema", "entity", "features", "ignore", "horizon"}


@dataclass(frozen=True)
class PredictOptions:
    run_dir: Path
    output: Path | None
    fit: Seed | None
    at: str | None
    threshold: str | None
    positive: bool | int | float | str | None
    pairs: Path | None
    top_k: Count | None
    part: Literal["val", "test"] | None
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
    folder = RunFolder.open(options.run_dir)
    # For triples, `pairs` holds the queries that `top_k` completes.
    of_triples = folder.read_config()["names"]["task"] == "triple"
    if of_triples and (options.part or options.threshold):
        raise UserError("part= and threshold= have no effect on triples, which are ranked.")
    if (pairs is not None) + bool(options.top_k and not of_triples) + options.embeddings > 1:
        raise UserError("Ask for one of pairs, top_k and embeddings at a time.")
    if options.part and not options.top_k:
        raise UserError("part= says which links top_k may see. Add top_k=10, or remove it.")
    if options.threshold and (options.top_k or options.embeddings):
        raise UserError("threshold= has no effect on top_k or embeddings. Remove it.")
    if options.positive is not None and not options.threshold:
        raise UserError(
            "positive= says which class a threshold is for. Add threshold=, or remove it."
        )
    at = _moment(options.at, folder.read_config(), overrides)
    if at is not None:
        overrides = [*overrides, "dataset.examples=null"]
    # Trees cannot score all pairs, but they can judge those that a GNN proposes.
    reranks = options.fit is None and any(m.is_trees for m in Members.read(folder).listed)
    needs_one_model = options.embeddings or of_triples or bool(options.top_k and not reranks)
    with quietly(options.quiet):
        fit = (options.fit or 0) if needs_one_model else options.fit
        ensembles = open_ensembles(folder, fit, overrides, options.trust)
        fitted, threshold = ensembles[0].first, None
        if needs_one_model and ensembles[0].members[0][0] is not fitted:
            raise UserError(f"fit={fit} is boosted trees, which have no embeddings. Choose fit=0.")
        if not folder.finished:
            say(
                f"{folder.path} is unfinished, so this uses one fit, "
                "which is not calibrated. Finish it with resume=true."
            )
        elif needs_one_model and options.fit is None and len(Members.read(folder, None).listed) > 1:
            say("These come from one GNN, fit=0, and not from the average of the run's models.")
        if options.threshold:
            threshold = Threshold.parse(options.threshold, options.positive, fitted.schema.labels)
            say(_describe(threshold, ensembles[0]))
        if options.output is not None:
            # The training data is protected too, when other data takes its place.
            inputs = [*input_paths(folder.read_config()), *input_paths(fitted.pipeline.config)]
            inputs += [options.pairs] if options.pairs else []
            check_target(options.output, (".csv", ".parquet"), inputs, folder.path)
        predictor = open_data(fitted, source, ensembles, threshold, at)
        if of_triples:
            table = Completer(fitted, predictor.dataset).table(
                pairs, options.top_k, options.embeddings
            )
        elif options.embeddings:
            table = predictor.embeddings()
        elif options.top_k:
            table = predictor.top_links(options.top_k, options.part)
        elif pairs is not None:
            table = predictor.given_pairs(pairs)
        else:
            table = predictor.examples()
        if options.output is not None:
            output.write(table, options.output)
            say(f"Wrote {len(table):,} rows to {options.output}")
    return table


def _moment(at: str | None, trained: Config, overrides: Sequence[str]) -> str | None:
    """Return the time as of which every entity of a database is scored, or None for other examples."""
    given = {override.key_or_group.removeprefix("dataset.") for override in config.parse(overrides)}
    is_database = trained["names"]["dataset"] == "database"
    if is_database and (settled := sorted(given & _SETTLED_BY_TRAINING)):
        raise UserError(
            f"dataset.{settled[0]} was settled in training, so predict cannot change it. Remove it."
        )
    if not is_database or trained["dataset"]["entity"] is None:
        if at is not None:
            raise UserError("at= is for a run on a database with dataset.entity. Remove it.")
        return None
    if "examples" not in given:
        return None if at == "training" else at or "now"
    if at is not None:
        raise UserError(
            "dataset.examples gives each example its time, so at= has no use. Remove it."
        )
    return None


def _describe(threshold: Threshold, ensemble: Ensemble) -> str:
    """Return a sentence that says what is predicted from which probability on."""
    labels, curves = ensemble.first.schema.labels, ensemble.calibration.curves
    what = f"'{labels.classes[not threshold.is_reversed]}'" if labels.classes else "1"
    if threshold.kind == "probability":
        return f"Predicting {what} from a probability of {threshold.value:g} on."
    logits, precision, recall = threshold.on_validation(curves).T
    return (
        f"Predicting {what} from a probability of {', '.join(f'{p:.4g}' for p in expit(logits))} "
        f"on. On the validation part that gives precision {precision.mean():.3f} and recall "
        f"{recall.mean():.3f}; other rows will differ."
    )


def open_ensembles(
    folder: RunFolder, fit: int | None, overrides: Sequence[str], trust: bool
) -> list[Ensemble]:
    """Load the models that a run averages, for each fold; or only the one that `fit` names."""
    members, ensembles = Members.read(folder, fit), []
    for fold, calibration in members.of_folds.items():
        listed = [member for member in members.listed if member.fold == fold]
        first = open_model(listed[0].folder(folder), listed[0].fit, overrides, trust)
        models: list[Scorer] = [first]
        for member in listed[1:]:
            if member.is_trees:
                models.append(member.folder(folder).read_trees())
                continue
            models.append(model := open_model(member.folder(folder), member.fit, overrides, trust))
            if member.trial is None and model.pipeline.config == first.pipeline.config:
                # Repeats of one config have the same fitted chain, so it is applied only once.
                model.chain = first.chain
        weighted = [(model, m.weight) for model, m in zip(models, listed, strict=True) if m.weight]
        ensembles.append(Ensemble(first, weighted, calibration))
    return ensembles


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


def open_data(
    fitted: FittedModel,
    source: Any = None,
    ensembles: Sequence[Ensemble] = (),
    threshold: Threshold | None = None,
    at: str | None = None,
) -> Predictor:
    """Read the model's configured data, or `source`, and find out whether it is the run's own."""
    dataset = fitted.pipeline.load(source, replace(fitted.request, at=at))
    trained_on = fitted.trained_on
    stored = trained_on["fingerprint"]
    if trained_on["format"] == 1:
        own = as_released(dataset, fitted.task.level, stored)
        dataset, is_own = own or dataset, own is not None
    else:
        is_own = dataset.fingerprint == stored
    if fitted.task.level == "triple" and not is_own:
        raise UserError(
            "These triples are not the ones that the model was trained on. Train on them, or give "
            "triples to score or complete as pairs=FILE."
        )
    has_same_nodes = is_own or dataset.fingerprint["nodes"] == stored["nodes"]
    dataset = fitted.checked(dataset, has_same_nodes)
    # Other members may have other chains, which must suit these nodes too.
    gnns = [m for one in ensembles for m, _ in one.members if isinstance(m, FittedModel)]
    for model in {m.chain: m for m in gnns if m.chain is not fitted.chain}.values():
        model.checked(dataset, has_same_nodes)
    predictor = Predictor(fitted, dataset, is_own, ensembles, threshold)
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
