"""Write the made-up shop of examples/shop, at any size.

    python scripts/make_shop.py FOLDER [CUSTOMERS [csv|parquet]]

Customers order at their own pace, and leave after an order with a chance that grows if they rated
it badly or returned it. Each customer makes about 30 rows.
"""

import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

START, DAYS = pd.Timestamp("2022-01-01"), 1096
CATEGORIES = {"books": -1.5, "garden": -0.7, "kitchen": -0.3, "shoes": 1.6, "shirts": 0.9}


def make_shop(count: int = 400, seed: int = 0) -> dict[str, pd.DataFrame]:
    """Return the tables of a shop with this many customers."""
    rng = np.random.default_rng(seed)
    products = pd.DataFrame({"product_id": np.arange(max(40, count // 50)) + 1})
    products["category"] = rng.choice(list(CATEGORIES), len(products))
    products["price"] = rng.lognormal(3, 0.6, len(products)).round(2)
    risk = products["category"].map(CATEGORIES).to_numpy()

    joined = np.sort(rng.integers(0, DAYS - 60, count))
    plan = rng.choice(["basic", "plus"], count, p=[0.7, 0.3])
    gap, fussiness = rng.lognormal(3.2, 0.5, count), rng.normal(0, 1, count)
    customer, day = np.arange(count), joined + rng.integers(0, 10, count)
    rounds, lines, placed = [], [], 0
    while len(customer):
        # One more order of each customer who is still there.
        order = np.arange(len(customer)).repeat(1 + rng.poisson(0.5, len(customer)))
        product = rng.integers(0, len(products), len(order))
        odds = np.bincount(order, risk[product]) / np.bincount(order) + fussiness[customer] - 1.5
        returned = rng.logistic(size=len(customer)) < odds
        rating = rng.normal(4 - 0.3 * fussiness[customer], 1.1).round().clip(1, 5).astype(int)
        columns = {"customer_id": customer + 1, "day": day, "rating": rating, "returned": returned}
        rounds.append(pd.DataFrame(columns))
        lines.append(pd.DataFrame({"order_id": placed + order, "product_id": product + 1}))
        placed += len(customer)
        odds = -4.2 + 3.5 * (rating <= 2) + 1.0 * returned - 1.0 * (plan[customer] == "plus")
        day = day + 1 + rng.gamma(2, gap[customer] / 2).astype(int)
        stays = (rng.logistic(size=len(customer)) > odds) & (day < DAYS)
        customer, day = customer[stays], day[stays]

    orders = pd.concat(rounds, ignore_index=True).sort_values("day", kind="stable")
    number = pd.Series(np.arange(len(orders)) + 1, orders.index).sort_index().to_numpy()
    orders.insert(0, "order_id", number[orders.index])
    orders.insert(2, "order_date", START + pd.to_timedelta(orders.pop("day"), "D"))
    items = pd.concat(lines, ignore_index=True)
    items["order_id"], items["quantity"] = (
        number[items["order_id"]],
        1 + rng.poisson(0.4, len(items)),
    )
    by_customer = orders.groupby("customer_id")["order_date"]
    customers = {
        "customer_id": np.arange(count) + 1,
        "signup_date": START + pd.to_timedelta(joined, "D"),
        "country": rng.choice(["DE", "FR", "NL", "UK"], count),
        "plan": plan,
        # As in a real export, these two know all that the customer ever did.
        "last_order": by_customer.max().to_numpy(),
        "total_orders": by_customer.size().to_numpy(),
    }
    return {
        "customers": pd.DataFrame(customers),
        "products": products,
        "orders": orders.reset_index(drop=True),
        "order_items": items.sort_values("order_id", kind="stable", ignore_index=True),
    }


if __name__ == "__main__":
    folder, size, suffix = [*sys.argv[1:], *["400", "csv"][len(sys.argv) - 2 :]]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, table in make_shop(int(size)).items():
        if suffix == "csv":
            table.to_csv(Path(folder, f"{name}.csv"), index=False, lineterminator="\n")
        else:
            duckdb.from_df(table).write_parquet(str(Path(folder, f"{name}.parquet")))
