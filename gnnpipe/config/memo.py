"""Compute once what the jobs of a sweep or a search have in common."""

from collections.abc import Callable, Hashable
from typing import Any


class Memo:
    """Keeps the latest `size` results of each kind."""

    def __init__(self, size: int = 1) -> None:
        self.size = size
        self._kept: dict[str, dict[Hashable, Any]] = {}

    def get[Result](self, kind: str, key: tuple[Any, ...], compute: Callable[[], Result]) -> Result:
        """Return the result kept for `key`, or compute it. Dicts in a key count by content."""
        kept = self._kept.setdefault(kind, {})
        name = tuple(repr(part) if isinstance(part, dict) else part for part in key)
        if name not in kept:
            if kind == "dataset":
                # All else was made from the last dataset, and would only hold its memory.
                self._kept = {kind: (kept := {})}
            while len(kept) >= self.size:
                del kept[next(iter(kept))]
            kept[name] = compute()
        return kept[name]
