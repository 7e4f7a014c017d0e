"""The broker fails under load, on SQLite. Every node uses TLS, and its first address is dead."""

import time

import pytest

from tests.faults import faults
from tests.faults.rig import Rig
from tests.faults.trial import all_say_not_ready, run_trial
from tests.support.scratch import Scratch
from tests.support.servers import PrivateRabbit, make_certificates


@pytest.fixture(scope="module")
def rig(request, tmp_path_factory):
    certificates = make_certificates(tmp_path_factory.mktemp("tls"))
    scratch = Scratch("dead-address")
    request.addfinalizer(scratch.close)
    with PrivateRabbit(tls=certificates, consumer_timeout=5) as rabbit:
        url = ",".join(
            f"amqps://guest:guest@localhost:{port}/?cacertfile={certificates.authority}"
            for port in (scratch.reserve_port(), rabbit.tls_port)
        )
        with Rig(rabbit, None, broker_url=url) as rig:
            yield rig


def test_a_job_outlasts_the_ack_timeout_and_nothing_is_redelivered(rig):
    run_trial(rig, faults.ack_timeout_passes, lease=30, may_repeat=False)


def test_a_job_that_waits_its_turn_goes_on_when_its_queue_is_purged(rig):
    run_trial(rig, faults.queue_purged, lease=4)


def test_firing_goes_on_through_a_restart_and_health_says_so_meanwhile(rig):

    def broker_restarts(load):
        with faults.broker_killed(load):
            all_say_not_ready(load, time.time())
        back_at = time.time()
        rig.staff()
        load.wait_for(
            lambda: any(call.due > back_at for call in load.calls("every-5s")), "the next fire"
        )
        return faults.nothing(load)

    run_trial(rig, broker_restarts, lease=10)


def test_the_broker_comes_back_with_no_data(rig):
    run_trial(rig, faults.broker_erased)


def test_the_disk_is_full(rig):
    run_trial(rig, faults.sqlite_disk_full)


def test_long_jobs_outlast_their_lease_with_every_scheduler_dead(rig):
    run_trial(rig, faults.all_schedulers_killed, lease=5, lasting=5)
