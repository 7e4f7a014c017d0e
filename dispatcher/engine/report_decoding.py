"""Decodes messages from the reports queue, and finds the inboxes that answers go to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.broker.interface import Delivery
from dispatcher.common.values import describe_error
from dispatcher.formats.replies import read_reply
from dispatcher.protocol.codec import MalformedMessage, decode_inbound
from dispatcher.protocol.messages import Command, Heartbeat, Marker, Report, Reports
from dispatcher.protocol.topology import Namespace


@dataclass(slots=True)
class Inbound:
    delivery: Delivery
    content: Reports | Heartbeat | Marker
    is_reply: bool = False
    # If there are any problems, the message is set aside in the dead-letter queue.
    problems: list[str] = field(default_factory=list)
    # These reports wait because their runs are locked. The message stays unacked meanwhile.
    deferred: list[Report] = field(default_factory=list)


def decode(delivery: Delivery) -> Inbound:
    try:
        # No msgpack map starts with a brace, so such a body is a reply with no correlation_id.
        if "correlation_id" in delivery.message.properties or delivery.message.body[:1] == b"{":
            reply = read_reply(delivery.message)
            return Inbound(delivery, Reports("", [reply] if reply else []), is_reply=True)
        content = decode_inbound(delivery.message.body)
    except Exception as error:
        problem = str(error) if isinstance(error, MalformedMessage) else describe_error(error)
        return Inbound(delivery, Reports("", []), problems=[problem])
    return Inbound(delivery, content, problems=list(getattr(content, "problems", ())))


def addressed(
    by_worker: Mapping[str, list[Command]], batch: Sequence[Inbound], namespace: Namespace
) -> dict[str, list[Command]]:
    """Key each worker's commands by the inbox that it last named, if that inbox is its own."""
    inboxes = {worker: namespace.inbox(worker) for worker in by_worker}
    for each in batch:
        if not isinstance(each.content, Marker) and (worker := each.content.worker) in inboxes:
            named = str(each.delivery.message.properties.get("reply_to"))
            if named.startswith(f"{namespace.inbox(worker)}."):
                inboxes[worker] = named
    return {inboxes[worker]: commands for worker, commands in by_worker.items()}
