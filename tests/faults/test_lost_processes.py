"""Schedulers and workers die under load, on PostgreSQL. scripts/faults has the longer trials."""

import pytest

from tests.faults import faults
from tests.faults.jobs import PATIENCE
from tests.faults.rig import SLOTS, Rig
from tests.faults.trial import long_jobs_move, run_trial
from tests.support.servers import PrivatePostgres, PrivateRabbit
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def rig():
    with PrivateRabbit() as rabbit, PrivatePostgres() as postgres, Rig(rabbit, postgres) as rig:
        yield rig


def test_three_schedulers_with_one_host_name_run_nothing_twice(rig):
    run_trial(rig, faults.nothing, lease=30, may_repeat=False, nodes=(3, 3))

    # A worker that started before any scheduler is listed only after its next heartbeat.
    pids = {node.pid for node in rig.nodes}
    wait_until(lambda: {node.pid for node in rig.client.workers()} == pids)
    assert len({node.host for node in rig.client.workers()}) == 1


def test_a_handler_that_always_crashes_fails_after_three_attempts_and_harms_no_other(rig):
    outcome = run_trial(rig, faults.handler_always_crashes, lease=30)

    assert (outcome.given_up, outcome.duplicates) == (1, 2)


def test_repeated_reordered_and_stale_reports_change_nothing(rig):
    outcome = run_trial(rig, faults.reports_replayed, lease=30)

    # The three long jobs, whose processes it kills: one must not start again, and two must.
    assert (outcome.given_up, outcome.duplicates) == (1, 2)


def test_jobs_go_on_by_themselves_when_their_worker_is_killed(rig):
    run_trial(rig, faults.worker_killed, until=long_jobs_move, lease=4)


def test_postgres_is_killed(rig):
    run_trial(rig, faults.postgres_killed, lasting=0.5)


def test_sessions_that_stay_read_only_are_replaced(rig):
    run_trial(rig, faults.postgres_read_only)


def test_the_workers_command_lists_the_living_and_not_the_killed(rig):
    def of_the_living():
        listed = rig.listed()
        return listed.keys() == {node.pid for node in rig.nodes} and listed

    listed = wait_until(of_the_living, PATIENCE, "the dead to leave the list")
    assert {listed[node.pid]["kind"] for node in rig.schedulers} == {"scheduler"}
    for node in rig.workers:
        seen = listed[node.pid]
        assert (seen["kind"], seen["queues"], seen["concurrency"]) == ("worker", ["default"], SLOTS)
        assert seen["heartbeat_at"] >= seen["started_at"]


def test_schedulers_whose_clocks_are_an_hour_out_fire_on_time(rig):
    run_trial(rig, faults.clocks_an_hour_out, lease=30, may_repeat=False)
