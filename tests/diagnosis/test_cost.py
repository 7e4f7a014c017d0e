"""Answers cost the same however long the history. Work is counted in SQLite's own steps."""

from dispatcher import Every
from dispatcher.common.times import SECOND, to_micros
from dispatcher.common.values import EMPTY_MAP
from dispatcher.diagnosis import backlog, store_findings
from dispatcher.metrics import scheduler_registry
from dispatcher.store import finished_runs
from dispatcher.store.database.sqlite import SqliteTransaction
from dispatcher.store.ids import new_id
from dispatcher.store.run_row import RunRow
from tests.diagnosis import handlers
from tests.diagnosis.support import at


def add_history(scheduler, seconds):
    rows = []
    for second in seconds:
        due, job = to_micros(at("0s")) - second * SECOND, ("poll", "other")[second % 2]
        state = ("succeeded", "failed", "skipped")[second % 3]
        row = RunRow(new_id(due), job, job, "trigger", due, due, state=state, data=EMPTY_MAP)
        row.finished_at, row.reason = due, "misfire" if state == "skipped" else None
        rows.append(row)
    with scheduler.store.write() as tx:
        finished_runs.insert_ranges(tx, rows)


def test_twenty_times_the_runs_take_no_more_work(manual_scheduler, monkeypatch):
    scheduler, steps, execute = manual_scheduler, [], SqliteTransaction._execute
    scheduler.schedule(handlers.work, Every("2s"), key="poll")
    scheduler.add_job("other", handlers.work)
    scheduler.add_job("idle", handlers.work)
    scheduler.advance("3s")
    registry = scheduler_registry(scheduler)

    def counting(tx, compiled, values):
        tx.cursor.connection.set_progress_handler(lambda: steps.append(1), 10)
        execute(tx, compiled, values)

    def work():
        steps.clear()
        for key in ("poll", "other", "idle"):
            for when in (None, "5m ago", "100d ago", "tomorrow"):
                scheduler.why(key, when)
        store_findings(scheduler.store)
        backlog(scheduler.store)
        list(registry.collect())
        return len(steps)

    monkeypatch.setattr(SqliteTransaction, "_execute", counting)
    add_history(scheduler, range(1, 1000))
    small = work()
    add_history(scheduler, range(1000, 20_000))
    assert 0 < work() < small * 1.2


def test_unsent_runs_are_counted_by_queue(scheduler):
    scheduler.standby()
    for job, queue, count in (("a", "mail", 3), ("b", "mail", 2), ("c", "video", 1)):
        scheduler.add_job(job, handlers.work, queue=queue)
        for _ in range(count):
            scheduler.enqueue(job)
        scheduler.advance("1m")
    found = {each.queue: (each.unstarted, each.oldest) for each in backlog(scheduler.store)}
    assert (found["mail"], found["video"]) == ((5, at("0s")), (1, at("2m")))
