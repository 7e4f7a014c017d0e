"""The guarantees hold under any order of steps that Hypothesis picks for a `Cluster`."""

import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from dispatcher.common.times import to_micros
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Marker
from tests.engine.cluster import Cluster
from tests.engine.limited_cluster import LimitedCluster
from tests.support.servers import fresh_database

if "DISPATCHER_TEST_EXAMPLES" in os.environ:
    pytestmark = pytest.mark.timeout(0)


def check(make_store, examples):
    run_state_machine_as_test(
        lambda: LimitedCluster(make_store()),
        settings=settings(
            max_examples=int(os.environ.get("DISPATCHER_TEST_EXAMPLES", examples)),
            stateful_step_count=60,
            derandomize=True,
            database=None,
            # Shrinking takes minutes, and the steps that are printed are enough to go on.
            phases=[Phase.generate],
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )


def test_on_sqlite():
    check(lambda: "memory", examples=15)


def test_on_postgres(postgres_server):
    with ExitStack() as stack:
        check(lambda: stack.enter_context(fresh_database(postgres_server)), examples=3)


def test_a_collector_that_is_behind_still_ends_a_dead_workers_lease():
    cluster = Cluster("memory")
    run, engine = cluster.api.enqueue("plain"), cluster.engines[0]
    cluster.settle()
    cluster.a_worker_takes_a_message(1)
    cluster.reports_and_answers_flow()
    assert run.record().state == "running"
    cluster.clock.advance("4s")
    for _ in range(10):
        cluster.clock.advance("1s")
        cluster.send(codec.encode_marker(Marker(to_micros(cluster.clock.now()) - 4_000_000)))
        engine.relay.step()
        engine.collect.step()
        engine.recover.step()
    assert (run.record().attempt, run.record().reason) == (2, "worker_lost")
