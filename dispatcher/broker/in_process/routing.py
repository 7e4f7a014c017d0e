"""In-process exchanges, which decide the queues that a routing key reaches."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Exchange:
    kind: str
    bindings: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of a queue and its binding key."""

    def route(self, routing_key: str) -> list[str]:
        return sorted({queue for queue, key in self.bindings if self._matches(key, routing_key)})

    def _matches(self, binding_key: str, routing_key: str) -> bool:
        if self.kind == "topic":
            return topic_matches(binding_key, routing_key)
        return self.kind == "fanout" or binding_key == routing_key


def topic_matches(pattern: str, routing_key: str) -> bool:
    """In a pattern, `*` stands for one word and `#` for any number of them."""
    words = routing_key.split(".") if routing_key else []
    matched = {0}  # How many words the pattern so far can have used up.
    for part in pattern.split(".") if pattern else []:
        if part == "#":
            matched = set(range(min(matched), len(words) + 1))
        else:
            matched = {n + 1 for n in matched if n < len(words) and part in ("*", words[n])}
        if not matched:
            return False
    return len(words) in matched
