"""Store built-in parts by option name (`_option_: gcn`) in place of a module path, so code can move."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import cache

from gnnpipe.config import Config, groups, option
from gnnpipe.errors import UserError

OPTION, TARGET = "_option_", "_target_"

# For each group, the options that each module path stands for.
Paths = Mapping[str, Mapping[str, Sequence[str]]]


def parts(config: Config) -> Iterator[tuple[str, str | None, Config]]:
    """Yield (group, the option that the command chose if known, section) for each part of a config."""
    for group in groups():
        if group == "augment":
            yield from ((group, name, step) for name, step in config.get(group, {}).items())
        elif group in config:
            yield group, config.get("names", {}).get(group), config[group]


def with_option_names(config: Config, paths: Paths | None = None) -> Config:
    """Return a copy in which built-in parts have an `_option_` in place of their `_target_`.

    Args:
        config: A whole config, or some of its sections.
        paths: The module paths to replace. By default, those of this release.
    """
    config, paths = deepcopy(config), paths or _current_paths()
    for group, chosen, section in parts(config):
        if names := paths.get(group, {}).get(section.get(TARGET, "")):
            # Options that share their code differ only in values, which the section holds.
            _replace_key(section, TARGET, {OPTION: chosen if chosen in names else names[0]})
    return config


def with_targets(config: Config) -> Config:
    """Return a copy in which each `_option_` is replaced by its `_target_` in this release.

    A name may come from someone else's folder, so it is only looked up among the known options.
    """
    config = deepcopy(config)
    for group, _, section in parts(config):
        if OPTION not in section:
            continue
        name = section[OPTION]
        if (target := _targets(group).get(str(name))) is None:
            raise UserError(
                f"This run uses {group}={name}, which this gnnpipe does not have. Upgrade gnnpipe."
            )
        _replace_key(section, OPTION, {TARGET: target})
    return config


def _replace_key(section: Config, old: str, new: Config) -> None:
    """Put `new` first in the section, in place of the key `old`."""
    rest = {key: value for key, value in section.items() if key != old and key not in new}
    section.clear()
    section.update(new | rest)


@cache
def _targets(group: str) -> dict[str, str]:
    """Return the `_target_` of each option of a group that has one."""
    targets = {}
    for name in groups()[group]:
        content = option(group, name)
        # The file of a task or an augmentation has its section one level down.
        section = content.get(name if group == "augment" else group, content)
        if section.get(TARGET, "???") != "???":
            targets[name] = section[TARGET]
    return targets


@cache
def _current_paths() -> Paths:
    paths: dict[str, dict[str, list[str]]] = {group: {} for group in groups()}
    for group in groups():
        for name, target in _targets(group).items():
            if target.startswith("gnnpipe."):
                paths[group].setdefault(target, []).append(name)
    return paths
