"""A worker takes enough to keep busy, and gives back what another could be running."""

import time

from consumers import handler
from consumers.worker.prefetch import AHEAD_BYTES, QUICK_STREAK, WIDEST, Prefetch
from tests.consumers.conftest import in_both_pools, on_both_brokers
from tests.support.waiting import wait_until


def prefetch_after(seconds, count=QUICK_STREAK, slots=2, size=200):
    prefetch = Prefetch()
    prefetch.fit(slots, 0)
    for _ in range(count):
        prefetch.record(seconds, size)
    prefetch.widen(slots)
    return prefetch


def test_prefetch_widens_only_after_a_streak_of_quick_jobs():
    assert prefetch_after(0.0001, QUICK_STREAK - 1).count == 2
    assert prefetch_after(0.2).count == 2
    assert prefetch_after(0.0001).count == WIDEST


def test_a_wide_prefetch_holds_less_work_than_would_be_given_back():
    for seconds in (0.005, 0.02, 0.05, 0.099):
        prefetch = prefetch_after(seconds).count
        assert prefetch > 2
        assert prefetch / 2 * seconds < 0.25


def test_large_messages_widen_it_less_but_never_leave_a_slot_empty():
    assert 2 < prefetch_after(0.0001, size=1_000_000).count < AHEAD_BYTES / 1_000_000
    assert prefetch_after(0.0001, slots=50, size=AHEAD_BYTES).count == 50


@on_both_brokers
def test_two_runs_for_each_slot_are_enough_to_widen_it_and_to_fill_every_slot(
    scheduler, start_worker, folder
):
    worker = start_worker(concurrency=4)
    for _ in range(QUICK_STREAK):
        scheduler.results(scheduler.publish(*(scheduler.job("echo") for _ in range(8))))
        if worker._coordinator._prefetch.is_wide:
            break
    assert worker._coordinator._prefetch.count >= 8
    slow = [scheduler.send("hold", folder.data) for _ in range(8)]
    wait_until(lambda: sum(len(folder.starts(job)) for job in slow) == 4)
    wait_until(lambda: scheduler.status().ready == 4)


def test_a_pause_narrows_it_again():
    prefetch = prefetch_after(0.0001)
    prefetch.pause()
    assert prefetch.count == 0
    prefetch.fit(1, 0)
    assert (prefetch.count, prefetch.is_wide) == (1, False)


@on_both_brokers
def test_a_busy_worker_leaves_the_queue_alone_and_refills_every_slot(
    scheduler, start_worker, folder
):
    first = [scheduler.send("hold", {**folder.data, "until": f"gate{n}"}) for n in range(3)]
    later = [scheduler.send("hold", folder.data) for _ in range(4)]
    start_worker(concurrency=3)
    for job in first:
        scheduler.report(job, "started")
    wait_until(lambda: (status := scheduler.status()).consumers == 0 and status.ready == 4)
    for n in range(3):
        folder.open(f"gate{n}")
        wait_until(lambda n=n: sum(len(folder.starts(job)) for job in later) == n + 1)
    folder.open()
    scheduler.results(later)


@on_both_brokers
@in_both_pools
def test_jobs_stuck_behind_a_slow_one_go_to_an_idle_worker(scheduler, start_worker, folder, pool):
    quick = [scheduler.job("echo") for _ in range(3 * QUICK_STREAK)]
    slow = scheduler.job("hold", folder.data)
    behind = [scheduler.job("tally", folder.data) for _ in range(20)]
    scheduler.publish(*quick, slow, *behind)
    start_worker(pool=pool, concurrency=1)
    folder.wait_for_start(slow)
    wait_until(lambda: any(scheduler.about(job, "returned") for job in behind))
    start_worker()
    scheduler.results(behind)
    assert scheduler.about(slow, "result") == []
    assert [len(folder.starts(job)) for job in behind] == [1] * 20


def test_a_stalled_process_loses_its_batch_to_its_neighbour(scheduler, start_worker, folder):
    quick = [scheduler.job("echo") for _ in range(3 * QUICK_STREAK)]
    slow = scheduler.job("hold", folder.data)
    behind = [scheduler.job("tally", folder.data) for _ in range(100)]
    scheduler.publish(*quick, slow, *behind)
    start_worker(pool="process")
    scheduler.results(behind)
    assert scheduler.about(slow, "result") == []
    assert [len(folder.starts(job)) for job in behind] == [1] * 100


def test_a_backlog_in_one_queue_does_not_starve_another(scheduler, start_worker):
    order = []

    @handler(name="slow")
    def slow(queue):
        order.append(queue)
        time.sleep(0.7)

    for queue in ("default", "other"):
        scheduler.namespace.declare_jobs(scheduler.link, queue)
        for _ in range(4):
            scheduler.send("slow", {"queue": queue}, queue=queue)
    start_worker(concurrency=1, queues=["default", "other"])
    wait_until(lambda: len(order) >= 3)
    assert set(order[:3]) == {"default", "other"}
