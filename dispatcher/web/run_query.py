"""The filters of a listing of runs, as the pages and the API take them from a URL."""

from dataclasses import asdict, dataclass, replace
from datetime import tzinfo
from typing import Annotated, Any, cast

from fastapi import Depends, Query

from dispatcher.common.data_search import DataSearch
from dispatcher.common.errors import refuse_unknown
from dispatcher.common.instants import parse_period
from dispatcher.common.keys import parse_name
from dispatcher.common.times import to_micros
from dispatcher.common.values import readable
from dispatcher.operations import lookups
from dispatcher.scheduler import Scheduler
from dispatcher.store.queries.causes import CAUSES, Cause
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.runs import UNFINISHED
from dispatcher.store.store import Store
from dispatcher.web.dependencies import QueryTime
from dispatcher.web.limited_scheduler import own_jobs
from dispatcher.web.withheld import require_token


def _about(text: str) -> Any:
    return Query(description=text)


@dataclass
class RunQuery:
    """A form sends its empty fields too, so blank text means that a filter is not given."""

    state: Annotated[list[str] | None, _about("A state, or `unfinished`. Repeatable.")] = None
    job: Annotated[str, _about("A key, `group/*` or `tag:name`.")] = ""
    data: Annotated[str, _about("`field=value`, or a value in any field.")] = ""
    error: Annotated[str, _about("Part of the error, in either case.")] = ""
    failure: Annotated[str, _about("An error's pattern, as the Failures page shows it.")] = ""
    key: Annotated[str, _about("The key that the run was enqueued with.")] = ""
    trigger: Annotated[str, _about("A trigger's key.")] = ""
    queue: Annotated[str, _about("A job queue's name.")] = ""
    lane: Annotated[str, _about("The value of the job's `per` field.")] = ""
    batch: Annotated[str, _about("A batch's id.")] = ""
    parent: Annotated[str, _about("The id of the run or batch that it follows.")] = ""
    waits_for: Annotated[str, _about(f"One of {', '.join(CAUSES)}.")] = ""
    since: Annotated[QueryTime, _about("Due at this time or later.")] = None
    until: Annotated[QueryTime, _about("Due at this time or earlier.")] = None
    finished_since: Annotated[QueryTime, _about("Finished at this time or later.")] = None
    finished_until: Annotated[QueryTime, _about("Finished at this time or earlier.")] = None

    @property
    def given(self) -> dict[str, Any]:
        typed = asdict(self) | {"state": [each for each in self.state or () if each.strip()]}
        return {name: value for name, value in typed.items() if value and str(value).strip()}

    def parse(self, scheduler: Scheduler, store: Store, zone: tzinfo) -> RunFilter:
        """Check the filters, and keep them within the jobs that the caller may see."""
        get = self.given.get
        if any(map(get, ("data", "error", "failure", "key", "lane"))):
            require_token("searching by data, error, key or lane")
        with store.read() as tx:
            now = tx.now
        states = [s for each in get("state", ()) for s in _states(each)]
        due = parse_period(self.since, self.until, zone, now)
        wanted = lookups.run_filter(own_jobs(scheduler, get("job")), get("trigger"), states, *due)
        names = ("finished_since", "finished_until")
        first, last = parse_period(self.finished_since, self.finished_until, zone, now, names)
        refuse_unknown(filter(None, [get("waits_for")]), CAUSES, "cause")
        key, queue, error = (get(n) and parse_name(get(n), n) for n in ("key", "queue", "error"))
        return replace(
            lookups.related_to(wanted, get("batch"), get("parent"), get("lane")),
            finished_since=None if first is None else to_micros(first),
            finished_until=None if last is None else to_micros(last),
            key=key,
            queue=queue,
            waits_for=cast(Cause | None, get("waits_for")),
            error=error,
            failure=get("failure") and readable(self.failure.strip(), 1000),
            data=get("data") and DataSearch.parse(self.data),
        )


def _states(name: str) -> tuple[str, ...]:
    return UNFINISHED if name.strip().lower() == "unfinished" else (name,)


Filters = Annotated[RunQuery, Depends()]
