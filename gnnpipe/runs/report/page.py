"""Builds the report's HTML page. All text that passes through here is escaped."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import matplotlib
from matplotlib.figure import Figure

_CHART_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}


class Page:
    def __init__(self, title: str, subtitle: str) -> None:
        self.title, self.subtitle = title, subtitle
        self._sections: list[str] = []

    def add(self, heading: str, *parts: str, wide: bool = False) -> None:
        """Add a section. `parts` must be safe HTML, such as the results of `text`, `code` and `table`."""
        self._sections.append(
            f'<section class="{"wide" * wide}"><h2>{escape(heading)}</h2>{"".join(parts)}</section>'
        )

    @contextmanager
    def chart(
        self, heading: str, note: str = "", columns: int = 1, height: float = 3.2
    ) -> Iterator[Any]:
        """Yield Matplotlib axes to draw on, then add the figure as a PNG, which cannot run scripts."""
        wide = columns > 2
        # Silence Matplotlib's warnings about glyphs that the font lacks.
        with (
            matplotlib.rc_context(_CHART_STYLE),
            catch_warnings(action="ignore", category=UserWarning),
        ):
            figure = Figure((10.4 if wide else 5, height), layout="constrained")
            yield figure.subplots(1, columns)
            figure.savefig(picture := BytesIO(), format="png", dpi=160)
        source = f"data:image/png;base64,{b64encode(picture.getvalue()).decode()}"
        image = f'<img alt="{escape(heading)}" src="{source}">'
        self.add(heading, image, text(note), wide=wide)

    def html(self) -> str:
        style = Path(__file__).with_name("style.css").read_text()
        return (
            '<!doctype html><html lang="en"><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<title>{escape(self.title)}</title><style>{style}</style><h1>{escape(self.title)}</h1>"
            f"{text(self.subtitle)}<main>{''.join(self._sections)}</main></html>"
        )


def text(words: str | None, alert: bool = False) -> str:
    return f'<p class="{"alert" * alert}">{escape(words)}</p>' if words else ""


def code(words: str) -> str:
    return f"<pre>{escape(words)}</pre>"


def table(header: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    def line(tag: str, cells: Iterable[Any]) -> str:
        shown = (
            f"{c:.4f}" if isinstance(c, float) else f"{c:,}" if isinstance(c, int) else str(c)
            for c in cells
        )
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in shown) + "</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"
