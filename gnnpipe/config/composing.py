"""Compose a command's arguments into one checked config of plain values."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

import platformdirs
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from gnnpipe.config.arguments import as_text, parse, refuse_sweeps, with_files
from gnnpipe.config.auto import AUTO, interpolated
from gnnpipe.config.registry import CONFIG_DIR, USUAL_TASKS, Config, groups, option, tasks_of
from gnnpipe.errors import UserError, unknown

# Stands in a saved config for data that was handed over in Python.
IN_MEMORY = "<in memory>"
FILE_KEYS = ("edges", "nodes", "graphs", "path", "node_features", "schema", "examples")
# What may be set anew when a saved run is opened, besides its data.
REOPENING_KEYS = ("data_dir", "cache_dir", "device", "map_gb")
# These say what data means, whichever source holds it.
_MEANING_KEYS = (
    "label",
    "missing",
    "weight",
    "directed",
    "text_model",
    "time",
    "node_time",
    "edge_time",
    "label_delay",
)
_MODEL_SECTIONS = ("experiment", "augment", "encoder", "head", "optimizer", "scheduler", "trainer")
_NAMED = ("task", "dataset", "split", "encoder", "head")


def compose(arguments: Sequence[str], complete: bool = True) -> Config:
    """Return `train.yaml` with the arguments applied, names checked and folders filled in."""
    overrides = parse(with_files(arguments))
    choices = _choices(overrides)
    chain = choices.pop("augment", None)
    composed = deepcopy(
        _hydra(
            *(
                f"{key}={as_text(names if len(names) > 1 else names[0])}"
                for key, names in choices.items()
            )
        )
    )
    chosen = dict(composed.hydra.runtime.choices)
    config = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    if chain is not None:
        # Hydra would move a step that an experiment also has to the front.
        steps = {name: config.augment.get(name) or _step(name) for name in chain}
        config.augment = {}
        OmegaConf.update(config, "augment", steps, force_add=True)
    plain = _assigned(config, [o for o in overrides if o.key_or_group not in groups()], complete)
    _check_fit(plain, chosen)
    if plain["trees"] == AUTO:
        plain["trees"] = plain["baseline"] is True and not any(map(_sets_model, overrides))
    typed = [o.input_line for o in overrides if o.key_or_group not in ("run_dir", "resume")]
    return {
        "names": {group: chosen[group] for group in _NAMED},
        "arguments": typed,
        **_with_folders(plain),
    }


def _sets_model(override: Override) -> bool:
    """Return whether it sets the model or its training. Whoever does wants that GNN's own score."""
    return override.key_or_group.partition(".")[0] in _MODEL_SECTIONS


def command_options(command: str, arguments: Sequence[str]) -> tuple[Config, list[str]]:
    """Return `<command>.yaml` with its own arguments applied, and the other arguments."""
    config = OmegaConf.create(option("", command))
    own, others = [], []
    for argument, override in zip(arguments, parse(arguments), strict=True):
        if override.key_or_group.split(".")[0] in list(config):
            own.append(override)
        else:
            others.append(argument)
    refuse_sweeps(own)
    return _assigned(config, own), others


def reopened(saved: Config, arguments: Sequence[str], command: str = "predict") -> Config:
    """Return a saved config for use here, and on other data if the arguments name some.

    Its text is never interpolated, since it may be someone else's. The keys of `command` are
    suggested for one that is unknown.
    """
    data_dir = saved["data_dir"] if Path(saved["data_dir"]).is_dir() else None
    config: Config = deepcopy(saved) | {
        "data_dir": data_dir,
        "cache_dir": None,
        "cache_gb": option("", "train")["cache_gb"],
        "device": "auto",
    }
    overrides = parse(arguments)
    if "dataset" in _choices(overrides):
        about_data = [
            o.input_line or "" for o in overrides if o.key_or_group.split(".")[0] == "dataset"
        ]
        section = compose([f"task={saved['names']['task']}", *about_data])["dataset"]
        config["dataset"] = section | _settled(config["dataset"], section)
    allowed = ["dataset", *REOPENING_KEYS, *(f"dataset.{key}" for key in config["dataset"])]
    for override in overrides:
        if (key := override.key_or_group) not in allowed:
            raise unknown("key", key, [*allowed, *option("", command)])
        if key != "dataset":
            section = config["dataset"] if "." in key else config
            section[key.rpartition(".")[2]] = override.value()
    return _with_folders(config)


def _settled(trained: Config, new: Config) -> Config:
    """Return the keys of training's dataset that also say how to read the new one's files."""
    if not str(new["_target_"]).startswith("gnnpipe.") or not set(FILE_KEYS) & set(new):
        return {}
    if trained["_target_"] == new["_target_"]:
        return {key: value for key, value in trained.items() if key not in FILE_KEYS}
    # A column's position means nothing in another kind of source.
    keys = [key for key in _MEANING_KEYS if key in new and type(trained.get(key)) is not int]
    return {key: trained[key] for key in keys if trained.get(key) is not None}


def _assigned(config: Any, overrides: list[Override], complete: bool = True) -> Config:
    OmegaConf.set_struct(config, True)
    try:
        for override in overrides:
            _assign(config, override)
        return interpolated(config, complete)
    except OmegaConfBaseException as error:
        if "Missing mandatory" in str(error):
            raise UserError(f"A value is missing: add {error.full_key}=...") from error
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def _with_folders(config: Config) -> Config:
    """Fill in the default folders and make paths absolute, so that a run can be opened from anywhere."""
    for key, variable, default in (
        ("data_dir", "GNNPIPE_DATA", platformdirs.user_data_dir),
        ("cache_dir", "GNNPIPE_CACHE", platformdirs.user_cache_dir),
    ):
        config[key] = _absolute(config[key] or os.environ.get(variable) or default("gnnpipe"))
    for section in (config["dataset"], config["split"]):
        if section["_target_"].startswith("gnnpipe."):
            files = [key for key in FILE_KEYS if isinstance(section.get(key), str)]
            section |= {
                key: _absolute(section[key])
                for key in files
                if section[key] not in (IN_MEMORY, "???")
            }
    return config


def _absolute(path: object) -> str:
    return str(Path(str(path)).expanduser().absolute())


def _choices(overrides: list[Override]) -> dict[str, list[str]]:
    """Return the options that the arguments choose for each group."""
    refuse_sweeps(overrides)
    choices: dict[str, list[str]] = {}
    keys = [override.key_or_group for override in overrides]
    for key, override in zip(keys, overrides, strict=True):
        if key not in groups():
            continue
        value: Any = override.value()
        names = value if isinstance(value, list) else [] if value is None else [value]
        for name in names:
            if name not in groups()[key] and f"augment.{name}._target_" not in keys:
                raise unknown(key, name, groups()[key])
        # Hydra would drop a repeat, or a second list, without a word.
        if key == "augment" and (
            key in choices or override.is_add() or len(set(names)) < len(names)
        ):
            raise UserError(
                "Give the whole chain once, each step in it once: augment=[first,second]."
            )
        if key != "augment" and len(names) != 1 and (key != "experiment" or not names):
            raise UserError(f"{key} takes one of: {', '.join(groups()[key])}.")
        choices[key] = names
    for group in (key.removesuffix("._target_") for key in keys):
        # The default option's own keys would not fit another class.
        if "custom" in groups().get(group, ()):
            choices.setdefault(group, ["custom"])
    return _for_triples(choices)


def _for_triples(choices: dict[str, list[str]]) -> dict[str, list[str]]:
    """Turn task=link on triples into task=triple, which has its own heads and defaults."""
    holds_triples = any(tasks_of("dataset", n) == ["triple"] for n in choices.get("dataset", ()))
    if holds_triples and choices.get("task", ["link"]) == ["link"]:
        choices = choices | {"task": ["triple"]}
    if choices.get("task") == ["triple"] and choices.get("encoder", ["mlp"]) != ["mlp"]:
        # Adagrad's large steps suit a table of embeddings, and wreck the weights of a conv.
        return {"optimizer": ["adam"]} | choices
    return choices


def _step(name: str) -> Config:
    return option("augment", name)[name] if name in groups()["augment"] else {"_target_": "???"}


@contextmanager
def own_hydra() -> Iterator[None]:
    """Point Hydra at gnnpipe's configs for a while, since the caller may use Hydra too."""
    host = GlobalHydra.instance()
    outer, host.hydra = host.hydra, None
    try:
        with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = outer


@lru_cache(maxsize=64)
def _hydra(*choices: str) -> DictConfig:
    with own_hydra():
        return hydra_compose("train", list(choices), return_hydra_config=True)


def _assign(config: DictConfig, override: Override) -> None:
    key = override.key_or_group
    known = list(_keys(OmegaConf.to_container(config)))
    parent = key.rpartition(".")[0]
    adds = (override.is_add() or override.is_force_add()) and parent in known
    if key not in known and not adds:
        step = key.split(".")[1] if key.startswith("augment.") else None
        if step in groups()["augment"] and step not in config.augment:
            raise UserError(
                f"{key} is for a step that is not in the chain. Add 'augment=[{step}]'."
            )
        siblings = [name for name in known if name.rpartition(".")[0] == parent]
        elsewhere = [name for name in known if name.endswith(f".{key}")]
        raise unknown(
            "key", key, elsewhere or {*(siblings or known), *(() if parent else groups())}
        )
    if any(name.startswith(f"{key}.") for name in known) and not isinstance(override.value(), dict):
        raise UserError(
            f"{key} is a section. Set one of its keys, as in {known[known.index(key) + 1]}=..."
        )
    OmegaConf.update(
        config, key, None if override.is_delete() else override.value(), force_add=True
    )


def _keys(node: Any, prefix: str = "") -> Iterable[str]:
    for name, value in node.items() if isinstance(node, dict) else ():
        yield f"{prefix}{name}"
        yield from _keys(value, f"{prefix}{name}.")


def _check_fit(config: Config, chosen: dict[str, Any]) -> None:
    """Refuse an option whose `fits` does not list the task. Without `fits`, it serves the usual ones."""
    task = chosen["task"]
    sections = [
        (group, chosen[group], config[group]) for group in ("dataset", "split", "head", "objective")
    ]
    sections += [("augment", name, section) for name, section in config["augment"].items()]
    for group, name, section in sections:
        if not isinstance(section, dict):
            raise UserError(
                f"{group}.{name} is no step. Choose steps with 'augment=[first,second]'."
            )
        if task not in section.pop("fits", USUAL_TASKS):
            fitting = [
                name
                for name in groups()[group]
                if task in tasks_of(group, name) and name != "custom"
            ]
            raise UserError(
                f"{group}={name} does not fit task={task}. These do: {', '.join(fitting)}."
            )
