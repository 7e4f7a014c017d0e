"""Old runs are deleted."""

from collections import Counter

from dispatcher.common.times import parse_duration
from dispatcher.engine.service import AT_ONCE
from dispatcher.engine.services import prune_history
from dispatcher.testing import ManualScheduler
from tests.support import sample_handlers as handlers
from tests.support.run_history import history


def test_retention_prunes_finished_runs_only(db_url):
    with ManualScheduler(db_url, retention="1d") as scheduler:
        scheduler.enqueue_many(handlers.fail, [{}] * 600)
        waiting = scheduler.enqueue(handlers.note, after="30d")
        scheduler.advance("23h")
        assert len(history(scheduler)) == 601
        scheduler.advance("2h")
        assert [run.id for run in history(scheduler)] == [waiting.id]


def test_jobs_and_failures_have_their_own_retention(db_url, monkeypatch):
    for name in ("BATCH", "SCANNED_AT_ONCE", "JOBS_AT_ONCE"):
        monkeypatch.setattr(prune_history, name, 2)
    options = {
        "usual": {},
        "short": {"retention": "1h"},
        "long": {"retention": "9d"},
        "failures": {"failed_retention": "7d"},
        "both": {"retention": "1h", "failed_retention": "2h"},
    }
    with ManualScheduler(db_url) as scheduler:
        service = prune_history.PruneHistory(scheduler.store, *map(parse_duration, ("1d", "3d")))
        for key, own in options.items():
            scheduler.add_job(key, "fail", **own)
            scheduler.enqueue_many(key, [{"until_attempt": 1}, {}] * 3)
            scheduler.advance("1s")

        def gone_after(duration):
            before = Counter((run.job, run.state) for run in history(scheduler))
            scheduler.clock.advance(parse_duration(duration))
            while service.step() == AT_ONCE:
                pass
            gone = before - Counter((run.job, run.state) for run in history(scheduler))
            assert set(gone.values()) <= {3}
            return {f"{job} {state}" for job, state in gone}

        assert gone_after("59m") == set()
        assert gone_after("2m") == {"short succeeded", "both succeeded"}
        assert gone_after("1h") == {"both failed"}
        assert gone_after("1d") == {"usual succeeded", "failures succeeded"}
        assert gone_after("2d") == {"usual failed", "short failed"}
        assert gone_after("4d") == {"failures failed"}
        assert gone_after("2d") == {"long succeeded", "long failed"}


def test_a_scheduler_can_keep_failures_for_longer():
    with ManualScheduler(retention="1d", failed_retention="3d") as scheduler:
        scheduler.enqueue_many(handlers.fail, [{}, {"until_attempt": 1}])
        scheduler.advance("2d")
        assert [run.state for run in history(scheduler)] == ["failed"]
        scheduler.advance("25h")
        assert history(scheduler) == []


def test_a_jobs_short_retention_leaves_its_failures_for_the_schedulers():
    with ManualScheduler(retention="1d") as scheduler:
        scheduler.add_job("j", "fail", retention="1h")
        scheduler.enqueue_many("j", [{}, {"until_attempt": 1}])
        scheduler.advance("23h")
        assert [run.state for run in history(scheduler)] == ["failed"]
        scheduler.advance("2h")
        assert history(scheduler) == []
