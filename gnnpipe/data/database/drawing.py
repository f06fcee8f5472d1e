"""Draws a schema as text: under each table, the tables that point to it."""

from rich.text import Text
from rich.tree import Tree

from gnnpipe.data.database.schema import DatabaseSchema


def draw(schema: DatabaseSchema, sizes: dict[str, int]) -> Tree:
    """Return a tree in which each link is a branch. A table's own branches are drawn only once."""
    root, drawn = Tree("", hide_root=True), set[str]()

    def add(parent: Tree, name: str, by: str = "") -> None:
        own, text = schema[name], f"{name}{by}"
        if name in drawn:
            parent.add(Text(text))
            return
        drawn.add(name)
        time = own.time or (own.time_link and f"its row of {own.time_link.table}")
        branch = parent.add(
            Text(f"{text}: {sizes[name]:,} rows" + f", dated by {time}" * bool(time))
        )
        for child, table in schema.items():
            for link in (link for link in table.links if link.table == name):
                add(branch, child, f" ({link.name})")

    # Tables that point to nothing come first, and those in cycles last.
    for name in sorted(schema, key=lambda name: any(k.table != name for k in schema[name].links)):
        if name not in drawn:
            add(root, name)
    return root
