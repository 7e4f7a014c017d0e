"""What an operator can do to a queue, done to one of the in-process broker's."""


def purge(broker, queue):
    """Discard the messages that wait in a queue."""
    with broker._state.change():
        broker._state.queues[queue].ready.clear()


def delete_queue(broker, queue):
    """Delete a queue and its messages, and cancel its consumers."""
    with broker._state.change():
        broker._state.delete_queue(queue)
