"""Short ways to ask, and to check an answer."""

from dispatcher import Cron
from dispatcher.common.times import parse_duration
from dispatcher.testing.engine import ManualEngine
from dispatcher.testing.scheduler import DEFAULT_START
from tests.engine.cluster import NAMES
from tests.engine.scripted_cluster import Scripted

NINE = Cron("0 9 * * *")
HOURLY = Cron("0 * * * *")


def at(offset):
    """The clock starts on Tuesday 1 January 2030, at midnight UTC."""
    return DEFAULT_START + parse_duration(offset)


def check(told, outcome, *phrases):
    assert told.outcome == outcome, str(told)
    for phrase in phrases:
        assert phrase in str(told)
    assert told.advice
    assert 1 <= len(told.lines) <= 8
    assert "None" not in str(told)
    print(told, end="\n\n")
    return told


def tick(scheduler, seconds):
    """Leases end only while markers keep coming, so time must pass in small steps."""
    for _ in range(seconds):
        scheduler.advance("1s")


def troubles(scheduler, name):
    found = [each for each in scheduler.doctor() if each.check == name and each.level != "ok"]
    assert all(each.advice for each in found)
    return [(each.level, each.message) for each in found]


class Firing(Scripted):
    """Its schedulers say that they are firing, although they have no threads."""

    def new_engine(self):
        engine = ManualEngine(self.api.store, self.broker, NAMES, retention=parse_duration("1d"))
        engine.join()
        return engine


def one_worker(db, **options):
    """A job, `j`, and a scripted worker, `w`, that has its handler and two slots."""
    cluster = Firing(db, **options)
    cluster.worker = {"handlers": ["any"], "concurrency": 2}
    cluster.pass_seconds(2)
    return cluster


def late_success(db, **options):
    """A run whose worker reported success after it had been given up, and is now draining."""
    cluster = one_worker(db, **options)
    [run] = cluster.enqueue_and_start()
    [work] = cluster.lose_the_worker()
    cluster.say(work, "result", outcome="succeeded")
    cluster.reports_and_answers_flow()
    cluster.worker["draining"] = True
    cluster.pass_seconds(2)
    return cluster, run
