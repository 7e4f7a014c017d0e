"""Decodes messages from the reports queue, and finds the inboxes of their senders."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dispatcher.broker.interface import Delivery
from dispatcher.common.values import describe_error
from dispatcher.formats.replies import read_reply
from dispatcher.protocol.codec import MalformedMessage, decode_inbound
from dispatcher.protocol.messages import Heartbeat, Marker, Reports
from dispatcher.protocol.topology import Namespace


@dataclass(slots=True)
class Inbound:
    delivery: Delivery
    content: Reports | Heartbeat | Marker
    # This is the run that a consumer's reply names.
    answers: str | None = None
    # If there are any problems, the message is kept as a dead letter.
    problems: list[str] = field(default_factory=list)


def decode(delivery: Delivery) -> Inbound:
    try:
        # No msgpack map starts with a brace, so such a body is a reply with no correlation_id.
        if "correlation_id" in delivery.message.properties or delivery.message.body[:1] == b"{":
            reply = read_reply(delivery.message)
            problems = [reply.problem] if reply.problem and reply.outcome is None else []
            return Inbound(delivery, Reports("", [reply]), reply.run_id, problems)
        content = decode_inbound(delivery.message.body)
    except Exception as error:
        problem = str(error) if isinstance(error, MalformedMessage) else describe_error(error)
        return Inbound(delivery, Reports("", []), problems=[problem])
    return Inbound(delivery, content, problems=list(getattr(content, "problems", ())))


def inboxes(batch: Sequence[Inbound], namespace: Namespace) -> dict[str, str]:
    """Return the inbox that each worker last named, if that is its own, or else the usual one."""
    found: dict[str, str] = {}
    for each in batch:
        if not isinstance(each.content, Marker) and (worker := each.content.worker):
            usual = namespace.inbox(worker)
            named = str(each.delivery.message.properties.get("reply_to"))
            found[worker] = named if named.startswith(f"{usual}.") else found.get(worker, usual)
    return found
