"""Settings whose value may be `auto`: it is chosen for each fit, from that fit's training data."""

from collections.abc import Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from gnnpipe.config.arguments import flattened
from gnnpipe.config.registry import Config

AUTO = "auto"
# Each key that takes `auto`, with its value where no rule in `augment/model_advice.py` applies.
USUAL_VALUES: dict[str, Any] = {
    "encoder.hidden": 64,
    "encoder.layers": 2,
    "encoder.dropout": 0.5,
    "encoder.input_dropout": 0.0,
    "encoder.light": False,
    "encoder.norm": None,
    "encoder.residual": True,
    "head.penalty": 0.05,
    "objective.loss": "mse",
    "optimizer.lr": 0.01,
    "optimizer.weight_decay": 0.0,
}


def auto_keys(config: Any) -> list[str]:
    """Return the dotted keys that a config leaves to `auto`."""
    return [key for key, value in flattened(config) if key in USUAL_VALUES and value == AUTO]


def interpolated(config: DictConfig, complete: bool) -> Config:
    """Return a config as plain values. A reference to an `auto` key becomes "same as KEY"."""
    keys = auto_keys(OmegaConf.to_container(config))
    for key in keys:
        OmegaConf.update(config, key, _reference(key))
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=complete)
    for section, name in (key.split(".") for key in keys):
        plain[section][name] = AUTO
    return plain


def with_choices(config: Config, chosen: Mapping[str, Any]) -> Config:
    """Return a copy in which each `auto` key, and each reference to one, has its chosen value.

    A key that `chosen` lacks gets its usual value. `chosen` changes no other key, so it may come
    from someone else's run folder.
    """
    values = {key: chosen.get(key, USUAL_VALUES[key]) for key in auto_keys(config)}
    referenced = {_reference(key): value for key, value in values.items()}

    def filled(node: Any, key: str) -> Any:
        if isinstance(node, dict):
            return {name: filled(part, f"{key}.{name}".lstrip(".")) for name, part in node.items()}
        if isinstance(node, list):
            return [filled(part, key) for part in node]
        return values.get(key, referenced.get(node, node)) if isinstance(node, str) else node

    return filled(config, "")


def _reference(key: str) -> str:
    return f"same as {key}"
