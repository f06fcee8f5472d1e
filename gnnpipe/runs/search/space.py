"""The settings that `tune` tries: a portfolio of varied models, and then a space to search."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import MinLen

from gnnpipe import config
from gnnpipe.config import Config
from gnnpipe.pipeline import Pipeline, Prepared

# Where each example has a neighbourhood of its own, every further layer multiplies the cost.
_MOST_SAMPLED_LAYERS = 3


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Space:
    """Neither part has a key that the command sets.

    Attributes:
        values: For each key, a list of choices or the fields of a `Range`.
        portfolio: Points of the space to try first. A key that one lacks stays as given.
    """

    values: dict[str, Any]
    portfolio: list[Config]


def own_space(path: Path, base: list[str]) -> Space:
    """Return the space in a user's file. `base` is the command's arguments for `train`."""
    values = config.read_yaml(path)
    for key, choices in values.items():
        config.checked(f"space.{key}", choices, Range | Annotated[list[Any], MinLen(1)])
    values = _not_set(values, base)
    # A misspelt key shows now, and not as one failed trial after another.
    first = {key: v[0] if isinstance(v, list) else v["low"] for key, v in values.items()}
    config.compose([*config.as_arguments(first), *base])
    return Space(values, [])


def default_space(pipeline: Pipeline, prepared: Prepared, metric: str, base: list[str]) -> Space:
    """Return the space and portfolio of configs/tune.yaml, as far as they suit this run."""
    shipped, level = config.option("", "tune"), pipeline.task.level
    shared = {} if level == "triple" else shipped["spaces"]["all"]
    values = _not_set(shared | shipped["spaces"][level], base)
    portfolio = shipped["portfolio"][level]
    if "experiment" in config.as_settings(base):
        # A recipe says how long to train, and `smoke` says little else.
        values.pop("trainer.epochs", None)
    if metric not in prepared.objective.metrics:
        # The metric ranks all pairs in every epoch, which most heads are too slow for.
        values.pop("head", None)
    if "encoder.layers" in values and (
        prepared.chain.sampler or pipeline.task.is_timed(prepared.fold)
    ):
        values["encoder.layers"] = values["encoder.layers"] | {"high": _MOST_SAMPLED_LAYERS}
        portfolio = [
            point | {"encoder.layers": min(point["encoder.layers"], _MOST_SAMPLED_LAYERS)}
            for point in portfolio
        ]
    points = [{key: point[key] for key in point if key in values} for point in portfolio]
    return Space(values, [p for k, p in enumerate(points) if p and p not in points[:k]])


def _not_set(values: dict[str, Any], base: list[str]) -> dict[str, Any]:
    fixed = config.as_settings(base)
    return {k: v for k, v in values.items() if k not in fixed and f"{k}._target_" not in fixed}
