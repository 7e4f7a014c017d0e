"""Chooses the name under which a renamed job's handler is asked for, so that any worker has it."""

from collections import defaultdict
from datetime import timedelta

from dispatcher.engine.service import IDLE, Service
from dispatcher.store import definition_index, jobs, nodes
from dispatcher.store.definition_index import Relation
from dispatcher.store.store import Store


class ChooseHandlerNames(Service):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._chosen: dict[tuple[str, str | None], str] = {}

    def name_for(self, job: str, handler: str | None) -> str | None:
        return self._chosen.get((job, handler), handler)

    def step(self) -> timedelta:
        former = defaultdict(list)
        with self._store.read() as tx:
            for key, name in definition_index.all_references(tx, Relation.ALSO_RUN_BY):
                former[key].append(name)
            workers = nodes.live(tx) if former else []
            options = jobs.readable_options(tx, former) if workers else {}
        chosen = {}
        for key, job in options.items():
            # In a tie, `max` takes the first, which is the present name.
            names = [job.handler or "", *former[key]]
            slots = {n: sum(each.slots_for(job.queue, n) for each in workers) for n in names}
            chosen[key, job.handler] = max(slots, key=slots.__getitem__)
        self._chosen = chosen
        return IDLE
