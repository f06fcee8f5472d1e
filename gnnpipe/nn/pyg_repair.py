"""Lets PyG 2.8 build its convs under Python 3.15. Delete it when a release of PyG can.

Every conv's constructor calls a private function of `typing`, which now takes another argument.
"""

from types import SimpleNamespace
from typing import Any, get_type_hints

from torch_geometric import inspector
from torch_geometric.nn import sequential


def repair() -> None:
    """Replace that call by its public equivalent, for the whole process."""
    inspector.eval_type = sequential.eval_type = _evaluate_annotation


def _evaluate_annotation(annotation: Any, namespace: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, namespace, include_extras=True)["value"]
