"""Quote the paths and column names that Hydra's grammar would refuse or misread."""

from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

# These name one file or folder and are never swept, so a comma or a bracket is part of the name.
_ONE_PATH = ("run_dir", "data_dir", "cache_dir", "output", "pairs", "space")
# These, like every `dataset.` key, may hold a path or a column's name, or several of them.
_TEXT = ("config", "split.path", "split.column")
_QUOTES = ("'", '"')


def quoted(argument: str, parser: OverridesParser) -> str:
    """Return KEY=VALUE with quotes around each path or name in it that needs them."""
    written, equals, value = argument.partition("=")
    key = written.lstrip("+")
    if not value or not (key in (*_ONE_PATH, *_TEXT) or key.startswith("dataset.")):
        return argument
    if key in _ONE_PATH:
        value = _quoted_path(value, parser)
    elif value.isdigit() and key.endswith(".path"):
        value = _in_quotes(value)
    else:
        value = _quoted_items(value, parser)
    return f"{written}{equals}{value}"


def _quoted_path(value: str, parser: OverridesParser) -> str:
    # Not every shell expands a tilde after KEY=.
    if value.startswith("~/"):
        return _in_quotes(str(Path(value).expanduser()))
    override = _parsed(value, parser)
    if override and (value.startswith(_QUOTES) or isinstance(override.value(), str | None)):
        return value
    return _in_quotes(value)


def _quoted_items(value: str, parser: OverridesParser) -> str:
    """Quote a value, or each item of a list or sweep, unless Hydra can read it as it is."""
    if _parsed(value, parser):
        return value
    items = [item.strip() for item in _items(value) or ()]
    if len(items) > 1 and all(items):
        return ",".join(_quoted_items(item, parser) for item in items)
    if value.startswith("[") and value.endswith("]") and _items(value[1:-1]):
        return f"[{_quoted_items(value[1:-1], parser)}]"
    return _in_quotes(value)


def _items(text: str) -> list[str] | None:
    """Split text at the commas outside brackets and quotes. Return None if those do not pair up."""
    items, depth, quote = [""], 0, None
    for character in text:
        if quote:
            quote = None if character == quote else quote
        # An apostrophe within a name opens nothing.
        elif character in _QUOTES and items[-1].rstrip()[-1:] in ("", "[", ","):
            quote = character
        elif character in "([{":
            depth += 1
        elif character in ")]}":
            depth -= 1
        elif character == "," and depth == 0:
            items.append("")
            continue
        if depth < 0:
            return None
        items[-1] += character
    return None if depth or quote else items


def _parsed(value: str, parser: OverridesParser) -> Override | None:
    try:
        return parser.parse_override(f"key={value}")
    except HydraException:
        return None


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
