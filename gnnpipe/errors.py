"""The one exception that means "the user can fix this"."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MOST_OPTIONS, _FIRST_NAMES, _LAST_NAMES = 80, 8, 3


class UserError(ValueError):
    """A mistake in the settings or the data. The message gives the cause and the fix."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> UserError:
    """Return a `UserError` for an unknown name, suggesting the closest valid one."""
    options = sorted(valid)
    by_lower_case = {option.lower(): option for option in options}
    typed = str(name).lower()
    # difflib rates swapped letters poorly.
    nearest = [option for option in by_lower_case if sorted(option) == sorted(typed)]
    nearest = nearest or get_close_matches(typed, by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    shown = listing(options) if len(options) > _MOST_OPTIONS else ", ".join(options)
    return UserError(f"Unknown {kind} '{name}'.{hint} Valid: {shown or 'none'}.")


def listing(names: Sequence[str]) -> str:
    """Quote names for a message. Of a long list, only the first and last few are shown."""
    quoted = [f"'{name}'" for name in names]
    if (hidden := len(quoted) - _FIRST_NAMES - _LAST_NAMES) > 1:
        quoted[_FIRST_NAMES:-_LAST_NAMES] = [f"({hidden:,} more)"]
    return ", ".join(quoted)
