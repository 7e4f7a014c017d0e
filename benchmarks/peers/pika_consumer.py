"""A bare pika consumer that inserts a queue's messages into PostgreSQL, as the peer of a feed.

It has our prefetch. It commits whatever has arrived as one insert, and then acks it all.
"""

import sys

import pika
import psycopg

from dispatcher.engine.inlet_reader import PREFETCH


def consume(broker_url, database_url, queue):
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
        channel.basic_consume(queue, on_message)

    connection = pika.SelectConnection(
        pika.URLParameters(broker_url),
        on_open_callback=lambda _: connection.channel(on_open_callback=on_channel),
    )
    connection.ioloop.start()


if __name__ == "__main__":
    consume(*sys.argv[1:])
