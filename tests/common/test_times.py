"""Each spelling of a time or a duration means the same, or fails the same, through every front."""

import html
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from consumers import handler
from dispatcher import Cron, InvalidInput, RunRequest
from dispatcher.operations import backfill, lookups
from dispatcher.testing import ManualScheduler
from dispatcher.web import serve_in_background
from tests.cli.support import invoke

NOW = datetime(2030, 3, 5, 12, 0, tzinfo=UTC)
TOKEN = "a-token-for-these-tests"


def march(day, hour=0, minute=0):
    return datetime(2030, 3, day, hour, minute, tzinfo=UTC)


def end_of(day):
    return march(day + 1) - timedelta.resolution


FIXED = {
    "2030-03-04T09:00:00Z": march(4, 9),
    "2030-03-04t09:00z": march(4, 9),
    "20300304T0900Z": march(4, 9),
    " 2030-03-04  10:00 +01:00 ": march(4, 9),
    "2030-03-04 09:00 UTC": march(4, 9),
    "2030/3/4 9am UTC": march(4, 9),
    "2030-03-04 9:00 Asia/Tokyo": march(4),
    "Mon 2030-03-04 04:00:00 EST": march(4, 9),
    "Mon 04 Mar 2030, 12:00:00 +03": march(4, 9),
    "2030-03-04": march(4),
    "20300304": march(4),
}
ASKED = FIXED | {
    "2030-03-04 09:00": march(4, 9),
    "2030-03-04 9:00": march(4, 9),
    "4 Mar 09:00:00": march(4, 9),
    "10:00 CET": march(5, 9),
    "30 min ago": march(5, 11, 30),
    "in 30 min": march(5, 12, 30),
    "PT2H": march(5, 10),
    "now": NOW,
    "2h": march(5, 10),
    "2h ago": march(5, 10),
    "1.5 Hours  AGO": march(5, 10, 30),
    "1d 2h": march(4, 10),
    "86400000ms": march(4, 12),
    "9:00": march(5, 9),
    "21:00": march(4, 21),
    "Yesterday 03:00": march(4, 3),
    "yesterday": march(4),
    "today": march(5),
}
DATES = {"2030-03-04": 4, "20300304": 4, "yesterday": 4, "today": 5}
BAD_FIXED = {
    "04/03/2030": "is ambiguous",
    "2030-02-30": "does not exist",
    "1900-01-01": "is out of range",
    "2030-03-04 09:00-10:00": "looks like a range",
    "2030-03-04 09:00 CST": "is ambiguous",
}
BAD_ASKED = BAD_FIXED | {
    "teatime": "is not a time",
    "25:00": "is not a time",
    "-2h": "is not a time",
    "1M ago": "could mean months or minutes",
    "yesterday 09:00-10:00": "looks like a range",
}


class Fronts:
    """Each front's method returns None if it succeeded, and otherwise the text of its error."""

    def __init__(self, scheduler, client):
        self.scheduler = scheduler
        self.client = client

    def python(self, method, *arguments, **options):
        try:
            getattr(self.scheduler, method)(*arguments, **options)
        except InvalidInput as error:
            return str(error)

    def command(self, *words):
        result = invoke(*words)
        return result.stderr.removeprefix("error: ").strip() if result.exit_code else None

    def get(self, path, **query):
        return self._error(self.client.get(path, params=query))

    def post(self, path, **fields):
        body = {"json" if path.startswith("/api/") else "data": fields}
        return self._error(self.client.post(path, **body))

    def _error(self, answer):
        if answer.status_code < 400:
            return None
        assert answer.status_code == 422, answer.text
        is_json = answer.headers["content-type"] == "application/json"
        return answer.json()["error"] if is_json else html.unescape(answer.text)


@pytest.fixture(scope="module")
def running():
    with ManualScheduler(start=march(1)) as scheduler:
        scheduler.add_job("job", "times.absent")
        scheduler.add_trigger("tick", "job", Cron("*/30 * * * *"))
        scheduler.add_trigger("tokyo", "job", Cron("0 5 * * *", timezone="Asia/Tokyo"))
        scheduler.pause("job")
        scheduler.outage(NOW - march(1))
        scheduler.run_due()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with (
            serve_in_background(scheduler, port=0, token=TOKEN) as server,
            httpx.Client(base_url=server.address, headers=headers, trust_env=False) as client,
        ):
            yield Fronts(scheduler, client)


@pytest.fixture
def fronts(running, monkeypatch):
    # Commands get the same scheduler as the other fronts, and so its clock.
    opened = nullcontext(running.scheduler)
    monkeypatch.setattr("dispatcher.cli.options.Scheduler", lambda *_, **__: opened)
    return running


@pytest.fixture
def spy(fronts, monkeypatch):
    """Collect what `pick(arguments, options, result)` takes from each call of a method."""

    def watch(method, pick):
        real, seen = getattr(fronts.scheduler, method), []

        def call(*arguments, **options):
            result = real(*arguments, **options)
            seen.append(pick(arguments, options, result))
            return result

        monkeypatch.setattr(fronts.scheduler, method, call)
        return seen

    return watch


@pytest.fixture
def periods(monkeypatch):
    """Collect the two ends of each period that the store is searched for."""
    real, seen = lookups.run_filter, []

    def run_filter(job, trigger, state, since, until):
        seen.append((since, until))
        return real(job, trigger, state, since, until)

    monkeypatch.setattr(lookups, "run_filter", run_filter)
    return seen


def filter_runs(fronts, **period):
    options = [f"--{name}={text}" for name, text in period.items()]
    return [
        fronts.python("runs", **period),
        fronts.python("retry_failed", **period),
        fronts.command("runs", *options),
        fronts.command("retry", *options),
        fronts.get("/api/runs", **period),
        fronts.post("/api/retry-failed", **period),
        fronts.get("/runs", **period),
        fronts.get("/ask/runs", action="retry", **period),
    ]


def ask_why(fronts, at):
    return [
        fronts.python("why", "tick", at),
        fronts.command("why", "tick", f"--at={at}"),
        fronts.get("/api/why", key="tick", at=at),
        fronts.get("/why", key="tick", at=at),
    ]


def enqueue(fronts, **fields):
    options = [f"--{name}={value}" for name, value in fields.items()]
    return [
        fronts.command("enqueue", "job", *options),
        fronts.post("/api/enqueue", job="job", **fields),
        fronts.post("/api/enqueue-many", job="job", items=[fields]),
    ]


def pause(fronts, duration):
    return [
        fronts.python("pause", "tokyo", duration=duration),
        fronts.command("pause", "tokyo", f"--for={duration}"),
        fronts.post("/api/pause", selector="tokyo", duration=duration),
        fronts.post("/do/pause", selector="tokyo", duration=duration),
    ]


def define(fronts, **fields):
    return fronts.python("apply", {"triggers": {"defined": {"job": "job", **fields}}})


def assert_same_error(errors, words):
    first, *others = errors
    assert words in first
    # A page holds the error among other text, and may begin it with a capital.
    assert all(first[1:] in other for other in others), errors


@pytest.mark.parametrize("text", ASKED)
def test_a_time_as_the_ends_of_a_period(fronts, periods, text):
    assert not any(filter_runs(fronts, since=text, until=text))
    assert periods == [(ASKED[text], end_of(DATES[text]) if text in DATES else ASKED[text])] * 8


@pytest.mark.parametrize("text", ASKED)
def test_a_time_that_why_is_asked_about(fronts, spy, text):
    seen = spy("why", lambda _, __, told: told.instant)
    assert not any(ask_why(fronts, text))
    assert seen == [ASKED[text]] * 4


@pytest.mark.parametrize("text", BAD_ASKED)
def test_a_time_that_cannot_be_asked_about(fronts, text):
    assert_same_error(filter_runs(fronts, since=text), BAD_ASKED[text])
    assert_same_error(filter_runs(fronts, until=text), BAD_ASKED[text])
    assert_same_error(ask_why(fronts, text), BAD_ASKED[text])


def test_a_period_that_ends_before_it_starts(fronts):
    assert_same_error(filter_runs(fronts, since="1h", until="2h"), "swap the two")


def test_a_far_off_end_leaves_the_period_open(fronts, periods):
    assert not any(filter_runs(fronts, until="9999-12-31"))
    assert periods == [(None, None)] * 8


def test_datetimes_of_any_year_bound_a_period(fronts):
    first, last = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
    assert fronts.scheduler.runs(since=first, until=last) == fronts.scheduler.runs() != []
    assert fronts.scheduler.runs(since=last, until=first) == []
    assert len(fronts.scheduler.backfill_instants("tokyo", march(1), last)) == 4
    assert "no time zone" in fronts.python("runs", until=datetime(2030, 3, 4))


def test_text_with_no_offset_is_read_in_the_given_zone(fronts, periods):
    scheduler, tokyo = fronts.scheduler, {"timezone": "asia/tokyo"}
    scheduler.runs(since="2030-03-04 09:00", **tokyo)
    scheduler.retry_failed(since="yesterday 09:00", **tokyo)
    assert periods == [(march(4), None)] * 2
    run = scheduler.enqueue("job", at="2030-03-08 09:00", **tokyo)
    assert run.record().scheduled_for == march(8)
    assert scheduler.move(run, at="2030-03-09 09:00", **tokyo).record().scheduled_for == march(9)
    assert "is unknown" in fronts.python("enqueue", "job", at="2030-03-08", timezone="Mars")


@pytest.mark.parametrize(
    ("start", "end"),
    [("2030-03-04", "2030-03-04"), ("2030-03-04 05:00", "yesterday"), ("2d ago", "1d")],
)
def test_a_backfill_is_read_in_its_triggers_zone(fronts, monkeypatch, start, end):
    seen, instants = [], backfill.instants
    monkeypatch.setattr(backfill, "instants", lambda *a: seen.append(instants(*a)) or seen[-1])
    assert not fronts.python("backfill", "tokyo", start, end)
    assert not fronts.command("backfill", "tokyo", "--from", start, "--to", end, "--yes")
    assert not fronts.get("/api/backfill", trigger="tokyo", start=start, end=end)
    assert not fronts.post("/api/backfill", trigger="tokyo", start=start, end=end)
    # The command looks at the instants first, and then makes their runs.
    assert seen == [[march(3, 20)]] * 5


@pytest.mark.parametrize("after", ["2030-03-04", "2030-03-04 04:00"])
def test_upcoming_fires_are_sought_in_the_triggers_zone(fronts, spy, after):
    seen = spy("upcoming", lambda _, __, fires: fires[0])
    assert not fronts.python("upcoming", "tokyo", after=after)
    assert not fronts.command("next", "tokyo", "--after", after)
    assert not fronts.get("/api/upcoming", trigger="tokyo", after=after)
    assert seen == [march(3, 20)] * 3


@pytest.mark.parametrize("text", FIXED)
def test_a_fixed_time(fronts, spy, text):
    one = spy("enqueue", lambda _, __, run: run)
    many = spy("enqueue_many", lambda _, __, runs: runs[0])
    assert not fronts.python("enqueue", "job", at=text)
    assert not fronts.python("enqueue_many", "job", [RunRequest(at=text)])
    assert not any([*enqueue(fronts, at=text), define(fronts, at=text)])
    due = [run.record().scheduled_for for run in one + many]
    assert due + fronts.scheduler.upcoming("defined", 1, march(1)) == [FIXED[text]] * 6


def test_a_follow_up_takes_a_fixed_time():
    @handler(name="times.asks")
    def asks(context):
        context.enqueue("later", at="2030-03-04 10:00 +01:00")

    with ManualScheduler(start=march(1)) as scheduler:
        scheduler.add_job("later", "times.absent")
        scheduler.enqueue(asks).result()
        scheduler.assert_enqueued("later", at=march(4, 9))


@pytest.mark.parametrize(
    ("text", "words"),
    [*BAD_FIXED.items(), ("2030-03-04 09:00", "has no offset"), ("2h", "is not a date")],
)
def test_a_fixed_time_that_cannot_be_read(fronts, text, words):
    in_python = fronts.python("enqueue", "job", at=text)
    assert_same_error([in_python, *enqueue(fronts, at=text), define(fronts, at=text)], words)


@pytest.mark.parametrize(
    "text", ["90m", "1h 30m", "1.5h", " 90 Minutes ", "90min", "PT1H30M", "5400000ms"]
)
def test_a_duration(fronts, spy, text):
    ends = spy("pause", lambda _, __, pauses: pauses[0].until)
    one = spy("enqueue", lambda _, __, run: run)
    many = spy("enqueue_many", lambda _, __, runs: runs[0])
    assert not any([*pause(fronts, text), *enqueue(fronts, after=text), define(fronts, every=text)])
    due = [run.record().scheduled_for for run in one + many]
    assert ends + due == [march(5, 13, 30)] * 7
    first, second = fronts.scheduler.upcoming("defined", 2)
    assert second - first == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("5", "is not a duration"),
        ("5M", "months or minutes"),
        ("-2h", "a unit"),
        ("9999w", "100 years"),
    ],
)
def test_a_duration_that_cannot_be_read(fronts, text, words):
    assert_same_error(pause(fronts, text), words)
    assert_same_error(
        [fronts.python("enqueue", "job", after=text), *enqueue(fronts, after=text)], words
    )
    assert words in define(fronts, every=text)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"priority": 256}, "-100 to 255"),
        ({"data": [1]}, "give a mapping"),
        ({"key": " "}, "not empty"),
    ],
)
def test_one_validator_refuses_a_request_from_any_front(fronts, fields, words):
    assert_same_error(
        [fronts.python("enqueue", "job", **fields), *enqueue(fronts, **fields)], words
    )


@pytest.mark.parametrize("name", ["data", "after", "key", "priority"])
def test_http_leaves_a_value_of_the_wrong_type_to_the_validator(fronts, name):
    error = fronts.post("/api/enqueue", job="job", **{name: True})
    assert_same_error([fronts.python("enqueue", "job", **{name: True}), error], "True")
