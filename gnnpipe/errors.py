"""The one exception that means "the user can fix this"."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the settings or the data. The message gives the cause and the fix."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> UserError:
    """Return a `UserError` for an unknown name, suggesting the closest valid one."""
    options = sorted(valid)
    by_lower_case = {option.lower(): option for option in options}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    return UserError(f"Unknown {kind} '{name}'.{hint} Valid: {', '.join(options) or 'none'}.")
