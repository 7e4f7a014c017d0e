"""Check each order two hours after it is placed, unless it is confirmed first.

The store lives in the shop's own database, so an order and its check commit together.

Try it: python shop.py, and then dispatcher runs --db shop.db
"""

import sqlite3
from contextlib import closing

from consumers import handler
from dispatcher import Scheduler

DATABASE = "shop.db"


def connect() -> sqlite3.Connection:
    db = sqlite3.connect(DATABASE)
    db.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item, status)")
    return db


@handler(name="shop.check_order")
def check_order(order_id: int) -> str:
    with closing(connect()) as db, db:
        # A cancel can come too late, and a run can repeat, so the status is checked here too.
        late = db.execute(
            "UPDATE orders SET status = 'overdue' WHERE id = ? AND status = 'placed'", [order_id]
        )
        return "overdue" if late.rowcount else "nothing to do"


def place_order(scheduler: Scheduler, db: sqlite3.Connection, item: str) -> int:
    [(order_id,)] = db.execute("INSERT INTO orders VALUES (NULL, ?, 'placed') RETURNING id", [item])
    data, key = {"order_id": order_id}, f"order-{order_id}"
    scheduler.enqueue(check_order, data, after="2h", key=key, connection=db)
    return int(order_id)


def confirm_order(scheduler: Scheduler, db: sqlite3.Connection, order_id: int) -> None:
    db.execute("UPDATE orders SET status = 'confirmed' WHERE id = ?", [order_id])
    scheduler.cancel(key=f"order-{order_id}", connection=db)


if __name__ == "__main__":
    with Scheduler(DATABASE) as scheduler, closing(connect()) as db:
        with db:
            tea = place_order(scheduler, db, "tea")
            place_order(scheduler, db, "cake")
        with db:
            confirm_order(scheduler, db, tea)
