"""A feed's intake, beside a bare pika consumer that inserts the same messages in batches.

The peer has our prefetch. It commits whatever has arrived as one insert, and then acks it all.
"""

import json
import sys

import pika
import psycopg

from benchmarks import fillings
from benchmarks.ours import Deployment
from benchmarks.report import Row
from benchmarks.trial import QUORUM
from dispatcher import Scheduler
from dispatcher.engine.inlet_reader import PREFETCH

POSTGRES = "PostgreSQL"
QUEUE = "orders"


def feed(lab):
    """A feed takes in 50,000 JSON messages, beside bare pika inserting them into PostgreSQL."""
    if POSTGRES not in lab.stores:
        return
    count = lab.scaled(50_000, least=10_000)
    entries = {"plain": (_ours, count, False), "with keys": (_ours, count, True)}
    got = lab.take_turns(entries, {"bare pika": (_bare, count)})
    work, bare = f"A feed takes in {count:,} messages", got["bare pika"]["rate"]
    yield Row(work, "/s", got["plain"]["rate"], "bare pika", bare, at_least=0.5)
    yield Row(f"{work}, each with a key and a delay", "/s", got["with keys"]["rate"])


def _fill(trial, count, keyed):
    trial.declare(QUEUE, QUORUM)
    for n in range(count):
        headers = {"dispatcher-key": f"order-{n}", "x-delay": 3_600_000} if keyed else None
        properties = pika.BasicProperties(delivery_mode=2, message_id=f"m-{n}", headers=headers)
        body = json.dumps({"order_id": n, "customer": f"c-{n % 997}", "total": n / 100})
        trial.channel.basic_publish("", QUEUE, body, properties)
    trial.wait(lambda: trial.depth(QUEUE) == count, "the messages to be queued")


def _ours(trial, count, keyed):
    ours = Deployment(trial, POSTGRES, fillings.jobs)
    _fill(trial, count, keyed)
    with Scheduler(ours.database.url) as scheduler:
        scheduler.add_feed(QUEUE, "noop", max_backlog=10 * count)
    ours.launch("run")
    return _drained(trial, ours.database, "dispatcher_live_runs", count)


def _bare(trial, count):
    database = trial.database(POSTGRES)
    database.execute("CREATE TABLE messages (id bigserial PRIMARY KEY, sent_as text, body bytea)")
    _fill(trial, count, keyed=False)
    trial.python(__name__, trial.broker_url, database.url)
    return _drained(trial, database, "messages", count)


def _drained(trial, database, table, count):
    rate = trial.draining_rate(QUEUE, count)
    trial.wait(lambda: database.value(f"SELECT count(*) FROM {table}") == count, "every row")
    return {"rate": rate}


def consume(broker_url, database_url):
    database, arrived = psycopg.connect(database_url), []
    insert = "INSERT INTO messages (sent_as, body) SELECT * FROM unnest(%b::text[], %b::bytea[])"

    def store(channel):
        tags, ids, bodies = zip(*arrived, strict=True)
        arrived.clear()
        database.execute(insert, (list(ids), list(bodies)))
        database.commit()
        channel.basic_ack(tags[-1], multiple=True)

    def on_message(channel, method, properties, body):
        if not arrived:
            connection.ioloop.call_later(0, lambda: store(channel))
        arrived.append((method.delivery_tag, properties.message_id, body))

    def on_channel(channel):
        channel.basic_qos(prefetch_count=PREFETCH)
        channel.basic_consume(QUEUE, on_message)

    connection = pika.SelectConnection(
        pika.URLParameters(broker_url),
        on_open_callback=lambda _: connection.channel(on_open_callback=on_channel),
    )
    connection.ioloop.start()


if __name__ == "__main__":
    consume(*sys.argv[1:])
