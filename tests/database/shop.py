"""The shop of examples/, and short ways to read it and train on it."""

import shlex
from pathlib import Path

import pandas as pd

from gnnpipe import config
from gnnpipe.pipeline import Pipeline
from tests.support import ROOT

SHOP = ROOT / "examples" / "shop"
SCHEMA = """
customers: {key: customer_id, time: signup_date}
products: {key: product_id}
orders:
  key: order_id
  time: order_date
  links: [{column: customer_id, table: customers}]
order_items:
  time_from: order_id
  links: [{column: order_id, table: orders}, {column: product_id, table: products}]
"""
ENTITY = "dataset.entity=customers dataset.events=orders dataset.horizon=90d"
CHURN = f"""{ENTITY} dataset.active=120d "dataset.outcome='count(*) = 0'" """
RETURNS = "dataset.label=orders.returned"
QUICK = "device=cpu encoder.hidden=8 trainer.epochs=1 trainer.steps=2 baseline=false quiet=true"
DATES = {"customers": ["signup_date", "last_order"], "orders": ["order_date"]}


def shop():
    return {
        path.stem: pd.read_csv(path, parse_dates=DATES.get(path.stem, False))
        for path in sorted(SHOP.iterdir())
    }


def write(tables, folder="shop", schema=None):
    """Write tables to a folder, and return the arguments that name it."""
    Path(folder).mkdir()
    for name, table in tables.items():
        table.to_csv(Path(folder, f"{name}.csv"), index=False)
    if schema is None:
        return f"dataset.path={folder}"
    Path(f"{folder}.yaml").write_text(schema)
    return f"dataset.path={folder} dataset.schema={folder}.yaml"


def words(*parts):
    return ["dataset=database", *shlex.split(" ".join(parts))]


def load(*parts):
    return Pipeline(config.compose(words(*parts))).load()


def columns_of(dataset):
    named = zip(dataset.graph.types.nodes, dataset.tables, strict=True)
    return {name: [column.name for column in table.columns] for name, table in named}


def relations_of(dataset):
    graph = dataset.graph
    return {
        str(one): int((graph.edge_type == k).sum()) for k, one in enumerate(graph.types.relations)
    }
