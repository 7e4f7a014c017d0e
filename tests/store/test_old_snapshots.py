"""While another connection holds a snapshot, dead rows cost little and no live one is missed."""

from collections import Counter
from datetime import timedelta

import psycopg
import pytest

from dispatcher import Every
from dispatcher.common.times import parse_duration
from dispatcher.engine.services import track_fronts
from dispatcher.engine.services.recover_runs import PUBLISH_LEASE
from dispatcher.store import backlog, leases, retention, runs, timers
from dispatcher.testing import ManualScheduler
from tests.support import sample_handlers as handlers
from tests.support.in_process import purge
from tests.support.waiting import wait_until

ENTRIES_READ = "SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes"
ROWS_SCANNED = "SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE relname LIKE '%runs'"
OUR_CONNECTIONS = """SELECT count(*) FROM pg_stat_activity
    WHERE application_name = 'dispatcher' AND datname = current_database()"""


class Beside:
    """A scheduler beside another connection. It steps `TrackFronts`, as a real engine would."""

    def __init__(self, url, scheduler, other):
        self.url, self.scheduler, self.other = url, scheduler, other
        self._tracker = track_fronts.TrackFronts(scheduler.store)

    def hold_snapshot(self):
        self.other.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        self.other.execute("SELECT 1")
        with psycopg.connect(self.url, autocommit=True) as writer:
            for _ in range(2):
                for _ in range(track_fronts.OLD_AFTER_TRANSACTIONS):
                    writer.execute("SELECT pg_current_xact_id()")
                self._tracker.step()
        assert self.scheduler.store.floors

    def advance(self, duration):
        self.scheduler.clock.advance(parse_duration(duration))
        self.scheduler.run_due()
        self._tracker.step()
        if self.scheduler.store.floors:
            self.scheduler.run_due()

    def state(self, run):
        return self.scheduler.get_run(run).state

    def reads(self):
        # A connection hands in the last of its counts when it closes.
        self.scheduler.store.close()
        with psycopg.connect(self.url, autocommit=True) as reader:
            wait_until(lambda: not reader.execute(OUR_CONNECTIONS).fetchone()[0])
            return Counter(dict([*reader.execute(ENTRIES_READ), *reader.execute(ROWS_SCANNED)]))


@pytest.fixture
def beside(postgres_url, monkeypatch):
    # The clock is manual, so how long a search really took must not put off the next.
    monkeypatch.setattr(track_fronts, "REST", 0)
    with ManualScheduler(postgres_url) as scheduler, psycopg.connect(postgres_url) as other:
        scheduler.add_job("note", handlers.note)
        yield Beside(postgres_url, scheduler, other)


def reads_for_a_second_of_runs(beside):
    before = Counter()
    for step in range(14):
        # By now there are as many dead entries above the floors as there will be.
        before = beside.reads() if step == 4 else before
        beside.scheduler.enqueue_many("note", [{}] * 30)
        beside.advance("100ms")
        with beside.scheduler.store.read() as tx:
            timers.earliest(tx)
    return beside.reads() - before


def test_reads_do_not_grow_with_the_dead_rows_even_beside_a_stalled_queue(beside, monkeypatch):
    # A real engine prunes seldom, but under a manual clock it does so in every round.
    monkeypatch.setattr(retention, "prune_the_rest", lambda *_: 0)
    scheduler = beside.scheduler
    scheduler.add_job("stalled", handlers.note, queue="stalled", lease="10m")
    with scheduler.workers_away():
        scheduler.enqueue_many("stalled", [{}] * 5)
        scheduler.run_due()
        # These runs stay at the front of their queue, and hold its floor back.
        purge(scheduler.broker, "dispatcher.jobs.stalled")
    scheduler.enqueue("note")
    beside.hold_snapshot()
    # By now the engine has begun to tend the stalled queue, which has a cost of its own.
    for _ in range(2):
        beside.advance("3s")
    early = reads_for_a_second_of_runs(beside)

    # These leave dead entries among the timers and the triggers, and in the backlog and the window.
    soon = {"job": "note", "at": scheduler.now + timedelta(seconds=1), "jitter": "4s"}
    scheduler.apply({"triggers": {f"once/{n}": soon for n in range(2000)}})
    for _ in range(4):
        beside.advance("3s")
    late = reads_for_a_second_of_runs(beside)

    assert late.total() <= 1.5 * early.total(), (late.most_common(5), early.most_common(5))
    assert len(scheduler.runs(job="note", state="succeeded", limit=1000)) == 1000
    assert not scheduler.runs(job="note", state="pending")
    assert scheduler.runs(job="stalled", state="queued")


def test_work_in_known_queues_is_not_delayed(beside):
    scheduler = beside.scheduler
    scheduler.add_job("limited", handlers.note, rate_limit="1/s")
    scheduler.add_job("flaky", handlers.fail, retries=1, backoff="1s", data={"until_attempt": 2})
    scheduler.enqueue("note")
    beside.hold_snapshot()
    beside.advance("1s")
    scheduler.add_trigger("often", "note", Every("1s"))
    others = [scheduler.enqueue(job) for job in ("limited", "limited", "flaky")]
    others.append(scheduler.enqueue("note", after="1s"))
    at_once = scheduler.enqueue("note")
    scheduler.run_due()
    assert beside.state(at_once) == "succeeded"
    scheduler.advance("2s")
    assert {beside.state(run) for run in others} == {"succeeded"}
    assert len(scheduler.runs(trigger="often", state="succeeded")) >= 2


def test_a_new_queue_or_priority_is_found_within_a_second_and_served_in_order(beside):
    scheduler = beside.scheduler
    beside.hold_snapshot()
    scheduler.add_job("elsewhere", handlers.note, queue="other")
    scheduler.add_job("message", publish={"routing_key": "theirs"})
    message, other = scheduler.enqueue("message"), scheduler.enqueue("elsewhere")
    scheduler.enqueue_many("note", [{}] * 30)
    urgent = scheduler.enqueue("note", priority=7)
    handlers.calls.clear()
    beside.advance("1s")
    assert (beside.state(message), beside.state(other)) == ("delivered", "succeeded")
    started = [call.run_id for call in handlers.calls if call.run_id != other.id]
    assert (started[0], len(started)) == (urgent.id, 31)


@pytest.mark.parametrize(("late_by", "found_within"), [("3s", "1s"), ("20s", "30s")])
def test_a_late_commit_is_found(beside, late_by, found_within):
    scheduler = beside.scheduler
    scheduler.enqueue("note")
    beside.hold_snapshot()
    with psycopg.connect(beside.url) as caller:
        caller.execute("SELECT 1")
        late = scheduler.enqueue("note", connection=caller)
        beside.advance(late_by)
    scheduler.run_due()
    assert beside.state(late) == "pending"
    beside.advance(found_within)
    assert beside.state(late) == "succeeded"


def test_a_run_that_is_taken_back_is_sent_again_at_once(beside):
    scheduler = beside.scheduler
    scheduler.add_job("paused", handlers.note)
    beside.hold_snapshot()
    with scheduler.workers_away():
        scheduler.enqueue("paused")
        bystander = scheduler.enqueue("note")
        for _ in range(5):
            beside.advance("2s")
        scheduler.pause("paused")
        beside.advance("1s")
    beside.advance("1s")
    assert (beside.state(bystander), scheduler.runs(job="paused")[0].state) == (
        "succeeded",
        "waiting",
    )


def test_a_lost_message_returns_to_its_old_place_and_is_sent_again(beside):
    scheduler = beside.scheduler
    scheduler.add_job("brief", handlers.note, lease="10s")
    beside.hold_snapshot()
    with scheduler.workers_away():
        lost = scheduler.enqueue("brief")
        beside.advance("1s")
        assert beside.state(lost) == "queued"
        purge(scheduler.broker, "dispatcher.jobs.default")
    for _ in range(16):
        beside.advance("2s")
    assert beside.state(lost) == "succeeded"


@pytest.mark.parametrize("options", [{"handler": "note"}, {"publish": {"routing_key": "theirs"}}])
def test_a_run_that_a_dead_scheduler_was_publishing_is_recovered(beside, options):
    scheduler = beside.scheduler
    scheduler.add_job("job", **options)
    run = scheduler.enqueue("job")
    with scheduler.store.work() as tx:
        [row] = runs.lock(tx, [run.id])
        row.sent_at = tx.now
        runs.save(tx, [row])
    beside.hold_snapshot()
    with scheduler.store.work() as tx:
        assert not list(backlog.queues(tx))
        tx.now += PUBLISH_LEASE + 1
        assert [each.id for each in leases.claim_unmarked(tx, PUBLISH_LEASE, 10)] == [run.id]


def test_the_floors_go_when_the_snapshot_does(beside):
    beside.hold_snapshot()
    beside.other.rollback()
    # A transaction in another database of this server may hold the horizon back for a moment.
    wait_until(lambda: beside.advance("3s") or beside.scheduler.store.floors is None)
