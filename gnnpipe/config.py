"""Hydra's configs, checked and turned into plain values. Nothing here imports torch."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, get_type_hints

import platformdirs
import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ConfigDict, TypeAdapter, ValidationError

from gnnpipe.errors import UserError, unknown

Config = dict[str, Any]

# Stands in a saved config for data that was handed over in Python.
IN_MEMORY = "<in memory>"
FILE_KEYS = ("edges", "nodes", "graphs", "path", "node_features")
_NAMED = ("task", "dataset", "split", "encoder", "head")

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIG_DIR = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)


@cache
def groups() -> dict[str, list[str]]:
    folders = sorted(path for path in CONFIG_DIR.iterdir() if path.is_dir())
    return {folder.name: sorted(path.stem for path in folder.glob("*.yaml")) for folder in folders}


def option(group: str, name: str) -> Config:
    """One YAML file as it stands."""
    return yaml.safe_load((CONFIG_DIR / group / f"{name}.yaml").read_bytes()) or {}


def parse(arguments: Sequence[str]) -> list[Override]:
    parser = OverridesParser.create()
    overrides = []
    for argument in arguments:
        try:
            overrides.append(parser.parse_override(argument))
        except (OverrideParseException, HydraException) as error:
            raise UserError(
                f"Cannot read '{argument}'. Write KEY=VALUE, and quote a value that has brackets, "
                "commas or other signs in it: \"dataset.path='my file (1).npz'\"."
            ) from error
    return overrides


def compose(arguments: Sequence[str], complete: bool = True) -> Config:
    """`train.yaml` with the overrides applied, every name checked and every folder filled in."""
    overrides = parse(_with_files(arguments))
    choices = _choices(overrides)
    chain = choices.pop("augment", None)
    composed = deepcopy(
        _hydra(
            *(
                f"{key}={_text(names if len(names) > 1 else names[0])}"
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
    typed = [o.input_line for o in overrides if o.key_or_group not in ("run_dir", "resume")]
    return {
        "names": {group: chosen[group] for group in _NAMED},
        "arguments": typed,
        **_with_folders(plain),
    }


def command_options(command: str, arguments: Sequence[str]) -> tuple[Config, list[str]]:
    """The values of `<command>.yaml` under the arguments, and the arguments that it does not know."""
    config = OmegaConf.create(option("", command))
    own = [o for o in parse(arguments) if o.key_or_group.split(".")[0] in list(config)]
    taken = {override.input_line for override in own}
    return _assigned(config, own), [argument for argument in arguments if argument not in taken]


def reopened(saved: Config, arguments: Sequence[str]) -> Config:
    """A saved config for this machine, and for other data if the arguments name some.

    Its text is never interpolated, since it may be someone else's.
    """
    data_dir = saved["data_dir"] if Path(saved["data_dir"]).is_dir() else None
    config = saved | {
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
        config["dataset"] = compose([f"task={saved['names']['task']}", *about_data])["dataset"]
    allowed = [
        "dataset",
        "data_dir",
        "cache_dir",
        "device",
        *(f"dataset.{key}" for key in config["dataset"]),
    ]
    for override in overrides:
        if (key := override.key_or_group) not in allowed:
            raise unknown("key", key, [*allowed, *option("", "predict")])
        if key != "dataset":
            section = config["dataset"] if "." in key else config
            section[key.rpartition(".")[2]] = override.value()
    return _with_folders(config)


def _assigned(config: Any, overrides: list[Override], complete: bool = True) -> Config:
    OmegaConf.set_struct(config, True)
    try:
        for override in overrides:
            _assign(config, override)
        plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=complete)
    except OmegaConfBaseException as error:
        if "Missing mandatory" in str(error):
            raise UserError(f"A value is missing: add {error.full_key}=...") from error
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
    return plain


def _with_folders(config: Config) -> Config:
    """With absolute paths, so that a run can be opened from anywhere."""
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
    choices: dict[str, list[str]] = {}
    keys = [override.key_or_group for override in overrides]
    for key, override in zip(keys, overrides, strict=True):
        if override.is_sweep_override():
            raise UserError(
                f"'{override.input_line}' lists several values. Add -m to run each, or write [a,b]."
            )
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
    return choices


def _step(name: str) -> Config:
    return option("augment", name)[name] if name in groups()["augment"] else {"_target_": "???"}


@contextmanager
def own_hydra() -> Iterator[None]:
    """Hydra is a singleton, and the caller may be a Hydra application of its own."""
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


def _with_files(arguments: Sequence[str]) -> list[str]:
    """`config=FILE` stands for the settings in that file, which the other arguments override."""
    paths = [str(o.value()) for o in parse(arguments) if o.key_or_group == "config"]
    typed = [word for word in arguments if not word.startswith("config=")]
    given = {override.key_or_group for override in parse(typed)}
    saved = {key: value for path in paths for key, value in read_yaml(Path(path)).items()}
    return [*as_arguments({key: value for key, value in saved.items() if key not in given}), *typed]


def read_yaml(path: Path) -> Config:
    try:
        content = OmegaConf.to_container(OmegaConf.load(path.expanduser()))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of KEY: VALUE.")
    return {str(key): value for key, value in content.items()}


def as_settings(arguments: Sequence[str]) -> Config:
    """Arguments as a mapping, in which the last value of a key counts."""
    return {"+" * o.is_add() + o.key_or_group: o.value() for o in parse(_with_files(arguments))}


def as_arguments(options: dict[str, Any], prefix: str = "") -> list[str]:
    """A mapping as arguments. Nested keys are joined by dots; `name` chooses a group's option."""
    arguments, custom = [], "_target_" in options
    for key, value in options.items():
        if isinstance(value, dict):
            arguments += as_arguments(value, f"{prefix}{key}.")
        elif key == "name" and prefix[:-1] in groups() and not custom:
            arguments.append(f"{prefix[:-1]}={_text(value)}")
        else:
            arguments.append(f"{'+' * custom}{prefix}{key}={_text(value)}")
    return arguments


def _text(value: Any) -> str:
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]"
    if isinstance(value, str | os.PathLike):
        # A backslash stops OmegaConf from reading ${...} in a user's text as a reference.
        return QuotedString(os.fspath(value).replace("${", r"\${"), Quote.single).with_quotes()
    return "null" if value is None else str(value)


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
    OmegaConf.update(
        config, key, None if override.is_delete() else override.value(), force_add=True
    )


def flattened(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key."""
    for name, value in node.items():
        yield from (
            flattened(value, f"{prefix}{name}.")
            if isinstance(value, dict)
            else [(f"{prefix}{name}", value)]
        )


def _keys(node: Any, prefix: str = "") -> Iterable[str]:
    for name, value in node.items() if isinstance(node, dict) else ():
        yield f"{prefix}{name}"
        yield from _keys(value, f"{prefix}{name}.")


def _check_fit(config: Config, chosen: dict[str, Any]) -> None:
    """An option's `fits` lists the tasks that it serves; one without serves all."""
    task = chosen["task"]
    sections = [
        (group, chosen[group], config[group]) for group in ("dataset", "split", "head", "objective")
    ]
    sections += [("augment", name, section) for name, section in config["augment"].items()]
    for group, name, section in sections:
        if task not in section.pop("fits", [task]):
            fitting = [
                name
                for name in groups()[group]
                if task in tasks_of(group, name) and name != "custom"
            ]
            raise UserError(
                f"{group}={name} does not fit task={task}. These do: {', '.join(fitting)}."
            )


def tasks_of(group: str, name: str) -> list[str]:
    content = option(group, name)
    tasks: list[str] = (content.get(name, {}) if group == "augment" else content).get(
        "fits", groups()["task"]
    )
    return tasks


def bind(section: Config, where: str, target: Any = None, **context: Any) -> Callable[..., Any]:
    """The section's `_target_` with its values checked against the annotations and bound.

    Whatever it names from `context` is bound too.
    """
    values = {key: value for key, value in section.items() if key != "_target_"}
    target = target or locate(section, where)
    parameters = inspect.signature(target).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    hints: dict[str, Any] = {}
    if getattr(target, "__module__", "").startswith("gnnpipe."):
        hints = get_type_hints(
            target.__init__ if inspect.isclass(target) else target, include_extras=True
        )
    for key, value in values.items():
        name = f"{where}.{key}".lstrip(".")
        if key not in parameters and not takes_any:
            raise unknown("key", name, (f"{where}.{parameter}" for parameter in parameters))
        if key in hints:
            values[key] = checked(name, value, hints[key])
    return partial(target, **{key: context[key] for key in context if key in parameters}, **values)


def locate(section: Config, where: str) -> Any:
    try:
        return pkgutil.resolve_name(str(section["_target_"]))
    except (ImportError, ValueError, AttributeError) as error:
        raise UserError(
            f"{where}._target_: cannot import '{section['_target_']}' ({error})."
        ) from error


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False))


def checked(name: str, value: Any, hint: Any) -> Any:
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError as error:
        reasons = "; ".join(dict.fromkeys(problem["msg"].lower() for problem in error.errors()))
        raise UserError(f"{name}={value} is not valid: {reasons}.") from error
