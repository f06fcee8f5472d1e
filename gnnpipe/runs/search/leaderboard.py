"""A search's candidates, ranked by validation score."""

from typing import Any

from rich import box
from rich.table import Table

from gnnpipe.console import console
from gnnpipe.runs.result import Result
from gnnpipe.training.objectives import merit

_BEST_SHOWN = 5


def leaderboard(result: Result) -> list[dict[str, Any]]:
    """Return a row for each fold's ensemble, followed by its candidates, best first."""
    metric, rows = result["metric"], []
    for fold in result["fits"]:
        rows.append({"model": f"fold{fold['fold']}-ensemble", "val": fold["val"][metric]})
        rows += sorted(fold["leaderboard"], key=lambda row: -merit(metric, row["val"]))
    return rows


def leaderboard_table(result: Result) -> tuple[list[str], list[list[str]]]:
    """Return a header and rows for the first fold: the best, the chosen, the trees and the default."""
    rows = []
    for place, row in enumerate(leaderboard(result | {"fits": result["fits"][:1]})):
        if place == 0:
            rows.append(["ensemble", f"{row['val']:.4f}", "", "", ""])
        elif place <= _BEST_SHOWN or row["weight"] or not row["arguments"]:
            name = row["model"].partition("-")[2]
            settings = row["arguments"] or ("" if name == "trees" else "as given")
            weight = f"{row['weight']:.0%}" if row["weight"] else ""
            rows.append([name, f"{row['val']:.4f}", weight, f"{row['seconds']:.1f}", settings])
    return ["model", f"val {result['metric']}", "weight", "seconds", "settings"], rows


def show_leaderboard(result: Result) -> None:
    header, rows = leaderboard_table(result)
    title = "Leaderboard" + " of the first fold" * (len(result["fits"]) > 1)
    # Each trial's line has shown its settings, which would not fit here.
    table = Table(*header[:-1], "", box=box.SIMPLE_HEAD, title=title, title_justify="left")
    for *cells, settings in rows:
        table.add_row(*cells, settings if settings == "as given" else "")
    console.print(table)
