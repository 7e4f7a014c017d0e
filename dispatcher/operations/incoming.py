"""Feeds and delays: what each reads from, and what its messages do to runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput
from dispatcher.definitions.feed import stored_feed
from dispatcher.formats.delayed_message import hold
from dispatcher.formats.delays import DELAYS_GROUP, due_at, key_and_action
from dispatcher.formats.feed_message import read_message
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.operations import dead_letters
from dispatcher.operations.enqueue import store_runs
from dispatcher.protocol.messages import Packed, PackedRequest
from dispatcher.store import jobs, keyed_runs, readers, runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.named_options import feeds
from dispatcher.store.run_row import Origin, Reason, RunRow


@dataclass(frozen=True, slots=True)
class Inlet:
    """A feed or a delay. `name` is a feed's queue, or a delay's exchange."""

    kind: Literal["feed", "delay"]
    name: str
    job: str
    max_backlog: int | None = None
    # A delay's messages go on to these exchanges, through other delays too.
    onward: frozenset[str] = frozenset()
    # A feed has these options from a newer release.
    unknown: tuple[str, ...] = ()
    description: str | None = field(default=None, compare=False)

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name}"


def inlets(tx: Transaction) -> list[Inlet]:
    found = [
        Inlet(
            "feed", row.key, feed.job, feed.max_backlog, frozenset(), feed.unknown, feed.description
        )
        for row in feeds.every(tx)
        if (feed := stored_feed(row.options))
    ]
    keys = jobs.keys_in_group(tx, DELAYS_GROUP)
    targets = {
        key.removeprefix(f"{DELAYS_GROUP}/"): job.publish.exchange
        for key, job in (jobs.readable_options(tx, keys) if keys else {}).items()
        if job.publish is not None and job.publish.format == "forward"
    }
    return found + [
        Inlet("delay", name, f"{DELAYS_GROUP}/{name}", onward=_onward(name, targets))
        for name in sorted(targets)
    ]


def _onward(name: str, targets: Mapping[str, str]) -> frozenset[str]:
    exchanges: set[str] = set()
    while name in targets and targets[name] not in exchanges:
        exchanges.add(name := targets[name])
    return frozenset(exchanges)


def take_in(changes: ChangeSet, inlet: Inlet, queue: str, messages: Sequence[Message]) -> None:
    """Make each message a run, a cancel or a dead letter. One key's messages act in order."""
    # In each round, the runs are stored and then the cancels are applied.
    rounds: list[tuple[list[RunRow], set[str]]] = [([], set())]
    round_of: dict[str | None, int] = {}
    for message in messages:
        try:
            key, cancels = key_and_action(headers := message.properties.get("headers") or {})
            run = None if cancels else _run_for(changes, inlet, message, headers, key)
        except InvalidInput as error:
            dead_letters.keep(changes.tx, message, queue, str(error))
            continue
        number = round_of.get(key, 0)
        if run is not None and key in rounds[number][1]:
            round_of[key] = number = number + 1
            rounds += [([], set())] * (number == len(rounds))
        if run is not None:
            rounds[number][0].append(run)
        elif key is not None:
            rounds[number][1].add(key)
    # All the locks are taken at once, in order, so that this cannot deadlock with a large call.
    keys = {run.job_and_key for made, _ in rounds for run in made if run.key}
    keyed_runs.lock(tx := changes.tx, keys, wait=True)
    if inlet.kind == "feed":
        named = {key for _, key in keys}.union(*(cancelled for _, cancelled in rounds))
        _cancel(changes, inlet, readers.fed_to_other_jobs(tx, inlet.name, inlet.job, named))
    for made, cancelled in rounds:
        store_runs(changes, made)
        lines = (keyed_runs.unfinished_ids(tx, inlet.job, key) for key in cancelled)
        _cancel(changes, inlet, [run_id for line in lines for run_id in line])


def _run_for(
    changes: ChangeSet,
    inlet: Inlet,
    message: Message,
    headers: Mapping[str, object],
    key: str | None,
) -> RunRow:
    if inlet.kind == "feed":
        request = read_message(message, inlet.name, inlet.job)
    elif message.exchange in inlet.onward:
        # A message names the exchange that it was published to, however many it has crossed since.
        raise InvalidInput(
            f"forwarding would send it to exchange {message.exchange!r} again, for ever; "
            "remove the binding or the forward_to that leads back to the delay"
        )
    else:
        request = PackedRequest(inlet.job, Packed(hold(message)))
    request.at = due_at(headers, changes.now)
    request.key, request.on_duplicate = key, "replace" if key else None
    return run_for(changes, request, Origin.FEED if inlet.kind == "feed" else Origin.ENQUEUE)


def _cancel(changes: ChangeSet, inlet: Inlet, ids: Sequence[str]) -> None:
    for run in changes.track(runs.lock(changes.tx, ids)):
        transitions.cancel(changes, run, Reason.REQUESTED, f"a message to {inlet.key}")
    changes.write()
