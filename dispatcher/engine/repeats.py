"""Tells which redelivered messages were stored before, by a reader whose acks were lost.

Producers reuse ids, so a repeat must have the id, headers and body of a message that was seen. A
key may be scheduled, cancelled and scheduled again alike, so its messages must also match the end
of what was seen for that key. Those that don't are applied again, in order, to the same effect.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from dispatcher.broker.interface import Delivery, Message
from dispatcher.formats.delayed_message import ADDED_ON_THE_WAY

# This is a digest of a message's key, or of the message if it has no key, and then of the message.
Mark = tuple[bytes, bytes]
_NO_ID = b""


def mark_of(message: Message) -> Mark | None:
    headers = message.properties.get("headers") or {}
    digest = _NO_ID
    if (message_id := message.properties.get("message_id")) is not None:
        sent = sorted(repr(item) for item in headers.items() if item[0] not in ADDED_ON_THE_WAY)
        digest = _digest(repr((message_id, message.routing_key, sent)).encode() + message.body)
    key = headers.get("dispatcher-key")
    return (_digest(repr(key).encode()), digest) if key else (digest, digest) if digest else None


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=12).digest()


class Repeats:
    def __init__(self, seen: Iterable[Sequence[bytes]] = ()) -> None:
        self._seen: dict[bytes, list[bytes]] = defaultdict(list)
        self._tags: set[int] = set()
        self._last_tag = 0
        for group, digest in seen:
            self._seen[group].append(digest)

    def any_among(self, deliveries: Sequence[Delivery]) -> bool:
        return bool(deliveries) and not self.among(deliveries).isdisjoint(d.tag for d in deliveries)

    def among(self, deliveries: Sequence[Delivery]) -> set[int]:
        """Return the tags of the repeats. Deliveries must come in order, and may come again."""
        groups: dict[bytes, list[tuple[int, bytes]]] = defaultdict(list)
        for each in deliveries if self._seen else ():
            if each.tag > self._last_tag and each.redelivered and (mark := mark_of(each.message)):
                groups[mark[0]].append((each.tag, mark[1]))
        self._last_tag = max(self._last_tag, deliveries[-1].tag)
        for group, arrived in groups.items():
            seen, digests = self._seen.pop(group, []), [digest for _, digest in arrived]
            counts = range(min(len(seen), len(digests)), 0, -1)
            count = next((n for n in counts if seen[-n:] == digests[:n] and all(seen[-n:])), 0)
            self._tags |= {tag for tag, _ in arrived[:count]}
            if group == digests[0]:
                self._seen[group] = seen[count:]
        return self._tags
