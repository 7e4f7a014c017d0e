"""Publishing frames its own messages and hands them to a private method of pika's."""

import inspect

import pika
import pytest
from pika import frame, spec

from dispatcher.broker.interface import Message
from dispatcher.broker.rabbit.frames import encode, framed

FRAME_MAX = 4096


def test_pika_still_has_the_method_that_takes_our_frames():
    method = pika.SelectConnection._adapter_emit_data
    assert list(inspect.signature(method).parameters) == ["self", "data"]


@pytest.mark.parametrize("size", [0, 1, FRAME_MAX - 8, FRAME_MAX - 7, 3 * FRAME_MAX])
def test_our_frames_are_the_bytes_that_pika_would_send(size):
    body, properties = bytes(size), {"message_id": "m", "headers": {"a": 1}}
    step = FRAME_MAX - 8
    frames = [
        frame.Method(7, spec.Basic.Publish(exchange="e", routing_key="k", mandatory=True)),
        frame.Header(7, size, spec.BasicProperties(**properties)),
        *(frame.Body(7, body[start : start + step]) for start in range(0, size, step)),
    ]
    ours = framed([encode(Message("e", "k", body, properties), FRAME_MAX)], 7, FRAME_MAX)
    assert ours == b"".join(each.marshal() for each in frames)
