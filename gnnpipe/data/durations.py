"""Lengths of time, such as `dataset.label_delay=30d`."""

import re

from gnnpipe.data.dataset import Dataset
from gnnpipe.errors import UserError
from gnnpipe.hints import Array

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
# The years 1973 to 2286.
_UNIX_TIMES = 1e8, 1e10


def looks_like_unix_time(time: Array) -> bool:
    return bool(len(time)) and bool(_UNIX_TIMES[0] <= time.min() <= time.max() < _UNIX_TIMES[1])


def read_label_delay(given: object, dataset: Dataset) -> float:
    """Return the delay in the units of the dataset's times, which for dates are seconds."""
    found = re.fullmatch(rf"(\d+\.?\d*) ?({'|'.join(SECONDS)})?", str(given).lower())
    if found is None:
        raise UserError(
            f"dataset.label_delay={given} is not valid. Give a number of zero or more, with one of "
            f"the units {', '.join(SECONDS)} if the times are dates, as in 30d."
        )
    if dataset.time is None:
        raise UserError("dataset.label_delay needs a time for each example. Set dataset.time.")
    amount, unit = float(found[1]), found[2]
    if unit is None and amount and dataset.has_dates:
        raise UserError(f"The times are dates, so dataset.label_delay needs a unit: {given}d?")
    if unit and not (dataset.has_dates or looks_like_unix_time(dataset.time)):
        raise UserError(
            "The times are plain numbers, so give dataset.label_delay as a number in their units."
        )
    return amount * SECONDS[unit or "s"]
