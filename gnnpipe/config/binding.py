"""Build the object that a section of a config describes."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from gnnpipe.config.registry import Config
from gnnpipe.errors import UserError, unknown


def bind(section: Config, where: str, target: Any = None, **context: Any) -> Callable[..., Any]:
    """Return the section's `_target_`, or `target`, with the section's values as its arguments.

    Values are checked against the annotations. Any parameter that `context` has is bound too.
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
    """Import what a section's `_target_` names."""
    if "_target_" not in section:
        raise UserError(
            f"{where}.{next(iter(section), 'KEY')} is set, but no {where} is chosen. Add {where}=NAME."
        )
    # Only for the user's own code: otherwise a file in the working folder, which may be someone
    # else's run, could pose as a library's optional import.
    if (
        not str(section["_target_"]).startswith(("gnnpipe.", "torch.", "torch_geometric."))
        and "" not in sys.path
    ):
        sys.path.append("")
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
    """Return a value as the type `hint`, or refuse it under the key `name`."""
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError as error:
        reasons = "; ".join(dict.fromkeys(problem["msg"].lower() for problem in error.errors()))
        raise UserError(f"{name}={value} is not valid: {reasons}.") from error
