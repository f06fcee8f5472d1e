"""Type aliases. `config.bind` enforces the bounds on every value that comes from a config."""

from typing import Annotated, Any

from annotated_types import Ge, Gt, Lt
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

Count = Annotated[int, Gt(0)]
Seed = Annotated[int, Ge(0), Lt(2**63)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Rate = Annotated[float, Ge(0), Lt(1)]
Share = Annotated[float, Gt(0), Lt(1)]
