"""A job with an option from a newer release: its runs wait, in whatever state they are."""

from dataclasses import replace

import pytest

from dispatcher.common.values import pack, unpack
from dispatcher.definitions.job import stored_options
from dispatcher.store import jobs
from tests.engine.scripted_cluster import Scripted


def store_options(cluster, change):
    with cluster.api.store.write() as tx:
        job = jobs.whole(tx, ["j"])["j"]
        options = stored_options(pack(change(unpack(job.packed_options))))
        jobs.put(tx, [(replace(job, options=options), None)])


@pytest.mark.parametrize("options", [{}, {"overlap": "wait"}])
def test_runs_wait_until_a_scheduler_knows_their_jobs_options(db_url, options):
    cluster = Scripted(db_url, **options)
    [running] = cluster.enqueue_and_start()
    unsent = [cluster.api.enqueue("j")]
    if options:
        cluster.settle()
    store_options(cluster, lambda stored: stored | {"colour": "red"})
    unsent.append(cluster.api.enqueue("j"))
    cluster.finish_all()
    cluster.pass_seconds(40)
    assert (running.record().state, running.record().attempt) == ("running", 1)
    for run in unsent:
        record = run.record()
        assert (record.state, record.reason, record.detail) == ("waiting", "too_new", "colour")

    store_options(cluster, lambda stored: {k: v for k, v in stored.items() if k != "colour"})
    cluster.pass_seconds(2)
    for _ in unsent:
        cluster.take_all()
        cluster.finish_all()
    assert {run.record().state for run in (running, *unsent)} == {"succeeded"}
