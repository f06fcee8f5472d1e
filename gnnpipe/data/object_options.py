"""The `dataset.` keys for data that comes as Python objects: PyG's, NetworkX's and SciPy's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ObjectOptions:
    """Each key means what it does for tables, with attributes in place of columns."""

    directed: bool | None = None
    label: str | list[str] | None = None
    time: str | None = None
    node_time: str | None = None
    edge_time: str | None = None
    weight: str | None = None
    features: list[str] | None = None
    ignore: list[str] | None = None
    missing: list[str] | None = None

    @property
    def labels(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label or []

    @property
    def times(self) -> dict[str, str]:
        """The attributes that are named as times, by key."""
        named = {"time": self.time, "node_time": self.node_time, "edge_time": self.edge_time}
        return {key: name for key, name in named.items() if name is not None}
