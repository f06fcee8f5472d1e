"""Refuse unknown code that a run folder names, since the folder may come from someone else."""

import re
from functools import cache
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch_geometric.nn import MessagePassing
from torch_geometric.transforms import BaseTransform

from gnnpipe.config import IN_MEMORY, Config, groups, locate, option
from gnnpipe.errors import UserError

# A longer path could reach any object through a module's imports.
_LIBRARY = re.compile(
    r"(torch_geometric\.(nn|nn\.conv|transforms)|torch\.optim(\.lr_scheduler)?)\.[A-Z]\w*"
)


def check_trust(sections: Config, where: str = "", consented: Config | None = None) -> None:
    """Raise an error if a `_target_` is not known to be safe.

    Args:
        sections: A config read from a run folder, or a part of one.
        where: The dotted key of `sections`, for the message.
        consented: The user's own config. Sections that are the same in it pass.
    """
    for key, section in sections.items():
        own = consented.get(key) if isinstance(consented, dict) else None
        if not isinstance(section, dict) or section == own:
            continue
        if "_target_" in section and not _is_safe(section):
            raise UserError(
                f"This run names the code '{section['_target_']}' for {where}{key}. If you trust where "
                "the run came from, add trust=true."
            )
        check_trust(section, f"{where}{key}.", own)


def _is_safe(section: Config) -> bool:
    target = str(section["_target_"])
    if target == IN_MEMORY:
        return True
    if _LIBRARY.fullmatch(target):
        found = locate(section, "")
        return isinstance(found, type) and issubclass(
            found, (MessagePassing, BaseTransform, Optimizer, LRScheduler)
        )
    # PyG's datasets unpickle some files, so they pass only with the arguments that ship.
    own = target.startswith("gnnpipe.")
    return any(
        target == shipped["_target_"] and (own or section == shipped) for shipped in _shipped()
    )


@cache
def _shipped() -> list[Config]:
    """Return every section with a `_target_` in gnnpipe's own config files."""

    def sections(node: Any) -> list[Config]:
        if not isinstance(node, dict):
            return []
        own = (
            [{key: value for key, value in node.items() if key != "fits"}]
            if "_target_" in node
            else []
        )
        return own + [section for value in node.values() for section in sections(value)]

    return [
        s
        for group, names in groups().items()
        for name in names
        for s in sections(option(group, name))
    ]
