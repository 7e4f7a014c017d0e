"""The scheduler that routes get when the caller's token is limited to a selector."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from dispatcher.common.errors import InvalidInput, NotFound
from dispatcher.common.keys import Kind, Selector, parse_key, parse_name
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.diagnosis import Explanation
from dispatcher.handlers.request import RunRequest
from dispatcher.lifecycle.job_for_request import workers_handlers
from dispatcher.operations import lookups, records
from dispatcher.operations.apply.outcome import Applied
from dispatcher.operations.pause import pauses_over
from dispatcher.scheduler import Scheduler
from dispatcher.scheduler.batch_handle import Batch
from dispatcher.store import definition_index
from dispatcher.store.ids import ID
from dispatcher.store.queries import definitions
from dispatcher.web.reach import Reach
from dispatcher.web.rights import Refusal

_PAGE = 200
_SHARED = ("calendar", "limit", "queue", "feed")
_HINT = re.compile(r"; did you mean .*\?$")
_DEFAULT_HINT = "; check the key"
# Messages quote keys with `repr`. A run's own key or lane is the caller's text, and is left alone.
_QUOTED = re.compile(r"""(?<!\w)(?<!key )(?<!key, )(?<!lane )(['"])(.{1,200}?)\1(?!\w)""")


class LimitedScheduler:
    """Has those of `Scheduler`'s methods that can be kept within a selector.

    Every other attribute is refused, the store included. So a new route is closed to a limited
    token until the methods that it calls are here.
    """

    def __init__(self, scheduler: Scheduler, only: Selector) -> None:
        self._whole = scheduler
        self.reach = Reach(scheduler.store, only)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise self.reach.refusal("what is shared by all jobs")

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Call the real method, and keep others' keys out of its errors."""
        try:
            return getattr(self._whole, method)(*arguments, **options)
        except NotFound as error:
            raise NotFound(_HINT.sub(_DEFAULT_HINT, str(error))) from None
        except InvalidInput as error:
            # If what the caller sent were hidden, that would tell it which keys exist.
            raise type(error)(self._hidden(str(error), repr((arguments, options)))) from None

    def _hidden(self, text: str, known: str) -> str:
        quoted = {match[2] for match in _QUOTED.finditer(text) if match[2] not in known}
        if not quoted:
            return text
        with self.reach.store.read() as tx:
            stored = {k: definition_index.existing(tx, k, quoted) for k in ("job", "trigger")}
            stored["job"] |= quoted & workers_handlers(tx)
        others = {key for k, keys in stored.items() for key in keys - self.reach.keys(k, keys)}
        return _QUOTED.sub(lambda match: "(hidden)" if match[2] in others else match[0], text)

    def jobs(self, selector: str | None = None, **paging: Any) -> Any:
        return self._call("jobs", self.reach.narrowed("job", selector), **paging)

    def triggers(
        self,
        selector: str | None = None,
        *,
        job: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[records.TriggerRecord]:
        self.reach.require("job", [] if job is None else [job])
        if selector is None and self.reach.only.by == "key":
            job = self.reach.only.value
        else:
            selector = self.reach.narrowed("trigger", selector)
        pages = _in_pages(partial(self._call, "triggers", selector, job=job), after)
        return list(islice(self._reached(pages, lambda _: "trigger"), limit))

    def changes(
        self, key: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> list[records.LoggedChange]:
        names = [] if key in (None, str(self.reach.only)) else [parse_name(key, "key")]
        if names and not any(self.reach.keys(kind, names) for kind in ("job", "trigger")):
            raise self.reach.refusal("that key")
        fetch = self._own_changes if key is None else partial(self._call, "changes", key)
        pages = _in_pages(fetch, after and parse_name(after, "after"), "id")
        return list(islice(self._reached(pages, _kind_changed), limit))

    def _own_changes(self, after: str | None, limit: int) -> list[records.LoggedChange]:
        with self.reach.store.read() as tx:
            counts = Counter(definitions.changed_keys(tx, self.reach.only, limit, after))
            found = [c for key, n in counts.items() for c in lookups.changes(tx, key, after, n)]
        return sorted(found, key=lambda change: change.id, reverse=True)

    def pauses(self) -> list[records.Pause]:
        own = self._reached([self._whole.pauses()], lambda pause: pause.kind, "selector")
        with self.reach.store.read() as tx:
            # These have no count of what they match, which would be about other teams too.
            wider = [
                each for each in pauses_over(tx, self.reach.only) if not _is_key(each.selector)
            ]
        wider = [each for each in wider if each.selector != str(self.reach.only)]
        return sorted([*_without_hints(own), *wider], key=lambda each: each.paused_at)

    def _reached(
        self, pages: Iterable[Sequence[Any]], kind_of: Callable[[Any], str], field: str = "key"
    ) -> Iterator[Any]:
        for page in pages:
            pairs = [(kind_of(each), getattr(each, field)) for each in page]
            own = {
                kind: self.reach.keys(kind, {key for k, key in pairs if k == kind and _is_key(key)})
                | ({str(self.reach.only)} if self.reach.only.by != "key" else set())
                for kind in ("job", "trigger")
            }
            yield from (
                each for each, (k, key) in zip(page, pairs, strict=True) if key in own.get(k, ())
            )

    def _of_key(self, method: str, kind: Kind, key: str, *more: Any, **options: Any) -> Any:
        self.reach.require(kind, [key])
        return self._call(method, key, *more, **options)

    def get_job(self, key: str) -> Any:
        return self._of_key("get_job", "job", key)

    def fire(self, job: str, *data: Any) -> Any:
        return self._of_key("fire", "job", job, *data)

    def enqueue_many(self, job: str, items: Sequence[RunRequest[Any]]) -> Any:
        self.reach.require("job", (item.job for item in items if item.job is not None))
        return self._of_key("enqueue_many", "job", job, items)

    def get_trigger(self, key: str) -> Any:
        return self._of_key("get_trigger", "trigger", key)

    def upcoming(self, trigger: str, *more: Any) -> Any:
        return self._of_key("upcoming", "trigger", trigger, *more)

    def backfill_instants(self, trigger: str, *period: Any, **options: Any) -> Any:
        return self._of_key("backfill_instants", "trigger", trigger, *period, **options)

    def backfill(self, trigger: str, **options: Any) -> Any:
        return self._of_key("backfill", "trigger", trigger, **options)

    def enqueue_batch(
        self, requests: Iterable[RunRequest[Any]], *, then: RunRequest[Any] | None
    ) -> Any:
        members = list(requests)
        self.reach.require("job", (each.job for each in [*members, then] if each is not None))
        return self._call("enqueue_batch", members, then=then)

    def get_batch(self, batch_id: str) -> Any:
        self.reach.require_batch(batch_id)
        return self._call("get_batch", batch_id)

    def runs(self, *, job: str | None = None, **filters: Any) -> Any:
        return self._call("runs", job=self.reach.narrowed("job", job), **filters)

    def retry_failed(self, *, job: str | None = None, **filters: Any) -> Any:
        self._require_related({"batch": filters.get("batch")})
        return self._call("retry_failed", job=self.reach.narrowed("job", job), **filters)

    def cancel_many(self, *, job: str | None = None, **filters: Any) -> Any:
        if job is None and not any(value for name, value in filters.items() if name != "dry_run"):
            raise InvalidInput('no filter is given; to cancel every run, give job="*"')
        self._require_related(filters)
        return self._call("cancel_many", job=self.reach.narrowed("job", job), **filters)

    def _require_related(self, filters: Mapping[str, Any]) -> None:
        """An unknown trigger or batch is an error, which must not tell that another's exists."""
        if filters.get("trigger") is not None:
            self.reach.require("trigger", [filters["trigger"]])
        if filters.get("batch") is not None:
            self.reach.require_batch(filters["batch"])

    def retry(self, *runs: str, **options: Any) -> Any:
        self.reach.require_runs(runs)
        return self._call("retry", *runs, **options)

    def _of_run(self, method: str, run: Any, key: str | None, job: str | None, **more: Any) -> Any:
        if isinstance(run, Batch):
            self.reach.require_batch(run)
        elif run is not None:
            self.reach.require_runs([run])
        elif job is not None:
            self.reach.require("job", [job])
        elif self.reach.only.by == "key":
            job = self.reach.only.value
        else:
            raise InvalidInput(
                f"this token is only for {self.reach.only}; give run, or job and key"
            )
        return self._call(method, run, key=key, job=job, **more)

    def get_run(self, run: Any = None, *, key: str | None = None, job: str | None = None) -> Any:
        return self._of_run("get_run", run, key, job)

    def cancel(self, run: Any = None, *, key: str | None = None, job: str | None = None) -> Any:
        return self._of_run("cancel", run, key, job)

    def move(self, run: Any, *, key: str | None, job: str | None, **timing: Any) -> Any:
        return self._of_run("move", run, key, job, **timing)

    def pause(self, selector: str, *, kind: Kind | None = None, **options: Any) -> Any:
        self._require_selector(selector, kind)
        return _without_hints(self._call("pause", selector, kind=kind, **options))

    def resume(self, selector: str, *, kind: Kind | None = None, **options: Any) -> Any:
        self._require_selector(selector, kind)
        resumed = self._call("resume", selector, kind=kind, **options)
        return replace(resumed, lifted=_without_hints(resumed.lifted))

    def _require_selector(self, selector: str, kind: Kind | None) -> None:
        if selector.strip() == "*":
            raise self.reach.refusal("that selector")
        asked = Selector.parse(selector)
        if kind is None and asked.by == "key":
            self.reach.require_key(asked.value)
        else:
            self.reach.narrowed(kind or "job", selector)
        if kind != "job" and asked.by == "group":
            self.reach.require_triggers_in(asked)

    def why(self, key: str, at: str | None = None, **options: Any) -> Explanation:
        if ID.fullmatch(key.strip().lower()):
            try:
                self.reach.require_batch(key)
            except Refusal:
                self.reach.require_runs([key])
        else:
            self.reach.require_key(key := parse_key(key))
            # Otherwise it would be looked for among the keys of every job's runs.
            if not self.reach.stored_kinds(key):
                raise NotFound(f"there is no trigger or job {key!r}{_DEFAULT_HINT}")
        told: Explanation = self._call("why", key, at, **options)
        if told.outcome == "shared_limit":
            # The rest is about the other jobs under the limit, and their runs.
            lines = (told.lines[0], "It waits for its turn under its job's shared limit.")
            told = replace(told, lines=lines, advice="Wait, or have that limit raised.")
        handler = ""
        with suppress(NotFound):
            handler = (told.job and self._whole.get_job(told.job).handler) or ""
        *lines_shown, advice = (self._hidden(line, handler) for line in (*told.lines, told.advice))
        is_own = told.trigger and self.reach.keys("trigger", [told.trigger])
        trigger = told.trigger if is_own else None
        return replace(told, lines=tuple(lines_shown), advice=advice, trigger=trigger)

    def apply(self, file: Mapping[str, Any], *, prune: bool = False, **options: Any) -> Any:
        wanted = self._own_definitions(file, prune)
        return self._own_part(self._call("apply", wanted, prune=prune, **options))

    def plan(self, file: Mapping[str, Any], *, prune: bool = False, **options: Any) -> Any:
        wanted = self._own_definitions(file, prune)
        return self._own_part(self._call("plan", wanted, prune=prune, **options))

    def _own_part(self, applied: Applied) -> Applied:
        """A source may also own shared definitions, which the token cannot see."""
        left = applied.unpruned
        own = {
            kind: self.reach.keys(kind, [key for each, key in left if each == kind])
            for kind in {kind for kind, _ in left}
        }
        return replace(applied, unpruned=[(kind, key) for kind, key in left if key in own[kind]])

    def _own_definitions(self, file: Mapping[str, Any], prune: bool) -> Definitions:
        wanted = Definitions.given(file)
        self.reach.require("job", (each.key for each in wanted.jobs))
        self.reach.require("trigger", (each.key for each in wanted.triggers))
        self.reach.require("job", (each.options.job for each in wanted.feeds))
        self.reach.require("job", (job for each in wanted.triggers for job in each.jobs))
        for job in wanted.jobs:
            self.reach.require("job", job.options.on_success + job.options.on_failure)
            self.reach.require("job", job.options.renamed_from or ())
        owned = self.reach.require_source(wanted)
        if prune:
            dropped = {kind: owned[kind] - set(keys) for kind, keys in wanted.keys().items()}
            if any(keys - self.reach.keys(kind, keys) for kind, keys in dropped.items()):
                raise self.reach.refusal("prune that source")
            self.reach.require_unshared(dropped["job"])
        shared = {f"{kind}s": getattr(wanted, f"{kind}s") for kind in _SHARED}
        if any(shared.values()) and self._whole.plan(Definitions(**shared)).changes:
            raise self.reach.refusal("add or change a calendar, limit, queue or feed")
        # Repeating a shared definition must not make this source its owner.
        kept: dict[str, Any] = {
            f"{kind}s": [each for each in shared[f"{kind}s"] if each.key in owned[kind]]
            for kind in _SHARED
        }
        return replace(wanted, **kept)

    def remove_job(self, selector: str, **options: Any) -> Any:
        selector = self.reach.narrowed("job", selector)
        self.reach.require_unshared([job.key for job in self._call("jobs", selector)])
        return self._call("remove_job", selector, **options)

    def remove_trigger(self, selector: str, **options: Any) -> Any:
        selector = self.reach.narrowed("trigger", selector)
        self.reach.require("trigger", (each.key for each in self._call("triggers", selector)))
        return self._call("remove_trigger", selector, **options)


def own_jobs(scheduler: Scheduler, selector: str | None) -> str | None:
    """Narrow a selector to the jobs that the caller may see. None stands for all of them."""
    if isinstance(scheduler, LimitedScheduler):
        return scheduler.reach.narrowed("job", selector)
    return selector


def own_keys(scheduler: Scheduler, kind: Kind, keys: Sequence[str]) -> list[str]:
    """Leave out the keys that the caller may not see."""
    if not isinstance(scheduler, LimitedScheduler):
        return list(keys)
    reached = scheduler.reach.keys(kind, keys)
    return [key for key in keys if key in reached]


def _in_pages(
    fetch: Callable[..., Sequence[Any]], after: str | None, position: str = "key"
) -> Iterator[Sequence[Any]]:
    while page := fetch(after=after, limit=_PAGE):
        yield page
        after = getattr(page[-1], position)


def _without_hints(pauses: Iterable[records.Pause]) -> list[records.Pause]:
    """The name that is near a selector may be another team's."""
    return [replace(each, warning=each.warning and _HINT.sub("", each.warning)) for each in pauses]


def _is_key(text: str) -> bool:
    return "*" not in text and not text.startswith("tag:")


def _kind_changed(change: records.LoggedChange) -> str:
    """An action on runs is logged under their job's key or, for a backfill, their trigger's."""
    if change.kind != "runs":
        return change.kind
    return "trigger" if change.action == "backfilled" else "job"
