"""The end of a fold's search: choose its ensemble on validation, and only then score the test part."""

import time

from gnnpipe.runs.averages import Averages, Judge
from gnnpipe.runs.folder.members import Member
from gnnpipe.runs.result import Result, summarize
from gnnpipe.runs.search.candidates import Candidate
from gnnpipe.runs.search.fold_search import FoldSearch
from gnnpipe.runs.search.selection import select
from gnnpipe.training.objectives import merit

# Trials that differ in these may not share their examples, labels or encoded features.
_DATA_KEYS = "dataset", "split", "objective", "task"
_TRAINING_KEYS = "task.share", "task.supervision", "task.negatives", "objective.loss"


def choose_ensemble(
    search: FoldSearch, repeats: list[Candidate], averages: Averages, deadline: float
) -> Result:
    """Add a fold's chosen models to `averages`, and return the fold's entry in result.json.

    The entry lacks the ensemble's own scores, which `averages` computes when it finishes.

    Args:
        repeats: The winner's models, one for each seed.
    """
    metric = search.metric
    repeats = sorted(repeats, key=lambda one: -merit(metric, _outcome(one)["val"][metric]))
    winner = _outcome(repeats[0])
    pipeline = search.pipeline_of(winner["arguments"])
    dataset = pipeline.load()
    fold = pipeline.split(dataset)[search.fold]
    judge = Judge(pipeline, dataset, fold, metric)
    others = [search.trees, *map(search.gnn, search.kept())]
    candidates = repeats + [
        other
        for other in others
        if other not in repeats and other.outcome and _data_of(other.outcome) == _data_of(winner)
    ]
    entry: Result = {"fold": search.fold} | {
        key: winner[key] for key in ("arguments", "epoch_seconds")
    }
    if metric in judge.objective.metrics:
        counts = select([one.outputs()["val"] for one in candidates], judge, deadline)
        entry["winner"] = summarize([judge.assess(one.outputs()) for one in repeats])
    else:
        # The metric ranks all pairs, which an average of stored outputs cannot do.
        counts = [1] + [0] * (len(candidates) - 1)
        entry |= search.attempt(winner["arguments"]).scores_of(repeats[0])
    entry["leaderboard"] = []
    for candidate, count in zip(candidates, counts, strict=True):
        weight, outcome = count / sum(counts), _outcome(candidate)
        # The winner is listed even if it has no weight, since it gives embeddings and top links.
        if count or candidate == repeats[0]:
            is_trees = candidate == search.trees
            member = Member(search.fold, weight, trial=candidate.name, is_trees=is_trees)
            averages.add(member, candidate.outputs(), judge)
        row = {"model": candidate.name, "val": outcome["val"][metric], "weight": weight}
        row |= {"seconds": outcome["seconds"], "arguments": " ".join(outcome["arguments"])}
        entry["leaderboard"].append(row)
    if search.baseline and not _data_of(winner):
        entry["baseline"] = search.baseline
    elif pipeline.options.baseline and time.monotonic() < deadline:
        entry["baseline"] = pipeline.baseline(dataset, fold, metric)
    return entry


def _outcome(candidate: Candidate) -> Result:
    outcome = candidate.outcome
    assert outcome is not None
    return outcome


def _data_of(outcome: Result) -> list[str]:
    """Return those of a candidate's arguments that may change what it is scored on."""
    words = (word.lstrip("+") for word in outcome["arguments"])
    return [w for w in words if w.startswith(_DATA_KEYS) and not w.startswith(_TRAINING_KEYS)]
