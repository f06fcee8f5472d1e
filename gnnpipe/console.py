"""Console output. Rich's markup is off, so that names from users' data print unchanged."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

_CHUNK_SECONDS, _QUIET_SECONDS = 0.3, 3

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


def in_chunks(title: str, count: int) -> Iterator[slice]:
    """Yield slices of `range(count)`, each sized to take the caller about 0.3 seconds.

    Returning to Python that often keeps Ctrl-C working. Long loops print progress under `title`.
    """
    done, size = 0, 16
    started = shown = time.monotonic()
    while done < count:
        before = time.monotonic()
        yield slice(done, min(done + size, count))
        done, now = done + size, time.monotonic()
        size = max(1, min(4 * size, int(size * _CHUNK_SECONDS / max(now - before, 1e-6))))
        if now - shown > _QUIET_SECONDS and done < count:
            say(f"{title}: {done / count:.0%} after {now - started:.0f} s")
            shown = now
