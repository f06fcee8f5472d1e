"""Where messages go. Markup is off, so that names from users' data print as they are."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    console.print(text)


@contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    before, console.quiet = console.quiet, quiet or console.quiet
    try:
        yield
    finally:
        console.quiet = before
