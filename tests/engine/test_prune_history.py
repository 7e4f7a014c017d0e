"""Old runs are deleted."""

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
