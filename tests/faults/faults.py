"""The faults. Each is injected on entering its block, and has ended on leaving it."""

import os
import random
import re
import resource
import signal
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import pika
import psycopg
from sqlalchemy import select

from dispatcher.common.times import SECOND
from dispatcher.protocol.codec import decode_inbound
from dispatcher.protocol.messages import Reports
from dispatcher.store.schema import runs
from tests.faults.load import LONG
from tests.support import janitor

MOST_REPLAYED = 5000


@contextmanager
def nothing(load):
    yield


# Schedulers. The first is the worst one to lose, since the reports go to it.


@contextmanager
def scheduler_killed(load):
    load.rig.schedulers[0].end()
    yield
    load.rig.add_scheduler()


@contextmanager
def scheduler_killed_while_publishing(load):
    """It dies with runs leased whose messages never reach the broker."""
    victim = load.rig.schedulers[0]
    with victim.proxies["broker"].silent():
        load.wait_for(lambda: _leased(load, older_than=0.5), "it to lease a run")
        victim.end()
        victim.proxies["broker"].close()
    yield
    load.rig.add_scheduler()


def _leased(load, older_than):
    """The runs that a scheduler took to publish this many seconds ago, and has not marked."""
    with load.rig.client.store.read() as tx:
        before = tx.now - int(older_than * SECOND)
        return tx.rows(select(runs.c.id).where(runs.c.state == "pending", runs.c.sent_at < before))


@contextmanager
def scheduler_frozen(load):
    victim = load.rig.schedulers[0]
    _freeze_while_publishing(load, victim)
    try:
        yield
    finally:
        victim.thaw()


def _freeze_while_publishing(load, victim):
    """Try for the worst moment, when it has leased runs and not yet marked them as sent."""
    for _ in range(60):
        os.kill(victim.pid, signal.SIGSTOP)
        time.sleep(0.1)
        if _leased(load, older_than=0.1):
            return
        os.kill(victim.pid, signal.SIGCONT)
        time.sleep(random.uniform(0.02, 0.1))
    os.kill(victim.pid, signal.SIGSTOP)


@contextmanager
def all_schedulers_killed(load):
    victims = load.rig.schedulers
    for victim in victims:
        victim.end()
    yield
    for _ in victims:
        load.rig.add_scheduler()


@contextmanager
def all_schedulers_frozen(load):
    with _frozen(load.rig.schedulers):
        yield


@contextmanager
def _frozen(nodes):
    with ExitStack() as stack:
        for node in nodes:
            node.freeze()
            stack.callback(node.thaw)
        yield


@contextmanager
def scheduler_cut_from_broker(load):
    with load.rig.schedulers[0].proxies["broker"].silent():
        yield


@contextmanager
def scheduler_cut_from_postgres(load):
    with load.rig.schedulers[0].proxies["db"].silent():
        yield


@contextmanager
def clocks_an_hour_out(load):
    """One scheduler is ahead and one behind, and they take the place of all the others."""
    rig, others = load.rig, load.rig.schedulers
    wrong = {offset: rig.add_scheduler(offset) for offset in (3600, -3600)}
    for offset, node in wrong.items():
        node.wait_until_ready()
        [seen] = [each for each in rig.client.workers() if each.pid == node.pid]
        assert abs(seen.clock_offset.total_seconds() - offset) < 60
    for node in others:
        node.end(signal.SIGTERM)
    yield


# Workers. The victims are those that run the long jobs.


def _doom_workers(load):
    names = {call.worker for call in load.long_calls()}
    victims = [node for node in load.rig.workers if node.name in names] or load.rig.workers[:1]
    for spare in [load.rig.add_worker() for _ in range(len(victims) + 1 - len(load.rig.workers))]:
        spare.wait_until_ready()
    load.harmed_workers |= {node.name for node in victims}
    return victims


@contextmanager
def worker_killed(load):
    victims = _doom_workers(load)
    family = {pid for node in victims for pid in janitor.family(node.pid)}
    assert len(family) > len(victims)
    for node in victims:
        node.end()
    load.wait_for(lambda: not family & janitor.living_processes().keys(), "its children to die")
    yield


@contextmanager
def worker_frozen(load):
    victims = _doom_workers(load)
    load.cut_off_workers |= {node.name for node in victims}
    with _frozen(victims):
        yield


@contextmanager
def worker_cut_from_broker(load):
    victims = _doom_workers(load)
    load.cut_off_workers |= {node.name for node in victims}
    with ExitStack() as stack:
        for node in victims:
            stack.enter_context(node.proxies["broker"].silent())
        yield


def _children_with_long_jobs(load):
    ours = {pid for node in load.rig.workers for pid in janitor.family(node.pid)}
    return [call for call in load.long_calls() if call.pid in ours]


@contextmanager
def child_killed(load):
    calls = _children_with_long_jobs(load)
    load.harmed_workers |= {call.worker for call in calls}
    janitor.send([call.pid for call in calls], signal.SIGKILL)
    yield


@contextmanager
def child_frozen(load):
    """Its worker still vouches for it, so nothing may be started again."""
    pids = [call.pid for call in _children_with_long_jobs(load)]
    janitor.send(pids, signal.SIGSTOP)
    try:
        yield
    finally:
        janitor.send(pids, signal.SIGCONT)


@contextmanager
def handler_always_crashes(load):
    run = load.enqueue("crash")
    load.wait_for(lambda: run.record().finished_at, "the crashing run to be given up")
    calls = load.calls("crash")
    assert [call.attempt for call in calls] == [1, 2, 3]
    assert "3 lost attempts" in run.record().error
    load.harmed_workers |= {call.worker for call in calls}
    yield


# The broker


@contextmanager
def broker_killed(load):
    rig = load.rig
    rig.rabbit.kill()
    try:
        yield
    finally:
        rig.rabbit.start()


@contextmanager
def broker_erased(load):
    load.back_up()
    load.reports_were_erased = True
    with broker_killed(load):
        load.rig.rabbit.erase()
        load.make_room()
        yield


@contextmanager
def queue_purged(load):
    load.back_up()
    with load.rig.channel() as channel:
        assert channel.queue_purge(load.rig.namespace.jobs("default")).method.message_count
    load.make_room()
    logged = re.compile("sending the run again: .*(empty|sent after it)")
    load.wait_for(
        lambda: any(logged.search(node.output()) for node in load.rig.schedulers),
        "a scheduler to say why it sends a run again",
    )
    yield


@contextmanager
def queue_deleted(load):
    load.back_up()
    with load.rig.channel() as channel:
        assert channel.queue_delete(load.rig.namespace.jobs("default")).method.message_count
    load.make_room()
    yield


def _erase_reports(load, name):
    load.reports_were_erased = True
    with load.rig.channel() as channel:
        channel.queue_declare(name, passive=True)
        channel.queue_delete(name)


@contextmanager
def reports_queue_deleted(load):
    _erase_reports(load, load.rig.namespace.reports(load.rig.client.store.id))
    yield


@contextmanager
def results_queue_deleted(load):
    _erase_reports(load, load.rig.namespace.results(load.rig.client.store.id))
    yield


@contextmanager
def memory_alarm(load):
    load.rig.rabbit.ctl("set_vm_memory_high_watermark", "0")
    try:
        yield
    finally:
        load.rig.rabbit.ctl("set_vm_memory_high_watermark", "0.4")


@contextmanager
def ack_timeout_passes(load):
    """Wait until the broker takes back a message that is younger than the long jobs."""
    queue, received = load.rig.namespace.jobs("probe"), []

    def is_back():
        with load.rig.channel() as other:
            return other.queue_declare(queue, passive=True).method.message_count

    with load.rig.channel() as channel:
        # From RabbitMQ 4.3 on, only quorum queues have the timeout, and it closes no channel.
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "quorum"})
        channel.basic_publish("", queue, b"never acked")
        channel.basic_consume(queue, lambda *delivery: received.append(delivery))
        load.wait_for(lambda: received and is_back(), "the broker's ack timeout")
    yield


@contextmanager
def leader_killed(load):
    load.rig.rabbit.leader_of(load.rig.namespace.jobs("default")).kill()
    yield


@contextmanager
def node_cut_from_its_cluster(load):
    """The node that everyone is connected to. It keeps its clients, and takes new ones."""
    quarrel = "[{erlang:set_cookie(N, other), erlang:disconnect_node(N)} || N <- nodes()]."
    load.rig.rabbit.nodes[0].ctl("eval", quarrel)
    yield


@contextmanager
def heartbeats_exchange_deleted(load):
    with load.rig.channel() as channel:
        channel.exchange_declare(load.rig.namespace.heartbeats, passive=True)
        channel.exchange_delete(load.rig.namespace.heartbeats)
    yield


@contextmanager
def reports_replayed(load):
    """Record all that reaches the collector, and send it again: backwards, then shuffled.

    The long jobs' processes are killed first, so that some of it is of an earlier attempt.
    """
    rig, heard, chance = load.rig, {}, random.Random(5)
    results = rig.namespace.results(rig.client.store.id)

    def on_traced(_channel, _method, properties, body):
        if results in properties.headers["routing_keys"]:
            heard[body] = decode_inbound(body)

    def holds_stale_reports():
        lists = [each.reports for each in list(heard.values()) if isinstance(each, Reports)]
        crashed = {each.run_id for some in lists for each in some if each.outcome == "crashed"}
        again = [run for run in load.runs(*LONG, state="running") if run.attempt == 2]
        return len(again) == 2 and {run.id for run in again} <= crashed

    rig.rabbit.ctl("trace_on")
    with rig.channel() as channel:
        tap = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(tap, "amq.rabbitmq.trace", "publish.")
        channel.basic_consume(tap, on_traced, auto_ack=True)
        load.wait_for(lambda: len(heard) > 20, "reports to record")
        with child_killed(load):
            load.wait_for(holds_stale_reports, "reports of an earlier attempt")
        for shuffled in (False, True, True):
            bodies = list(heard)[-MOST_REPLAYED:][::-1]
            if shuffled:
                chance.shuffle(bodies)
            for body in bodies:
                channel.basic_publish("", results, body, pika.BasicProperties(delivery_mode=2))
        # The collector reads in order, so newer work is recorded only after all of that.
        load.wait_for_progress(since=time.time())
    assert [run.attempt for run in load.runs("long", "long-alone")] == [2, 2]
    yield
    rig.rabbit.ctl("trace_off")


# The store


@contextmanager
def postgres_killed(load):
    load.rig.postgres.kill()
    try:
        yield
    finally:
        load.rig.postgres.start()


def _cut_connections(rig):
    with psycopg.connect(rig.postgres.url, autocommit=True) as connection:
        ending = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
        return len(connection.execute(ending, [urlsplit(rig.db).path[1:]]).fetchall())


@contextmanager
def postgres_connections_cut(load):
    cut = 0
    for _ in range(10):
        cut += _cut_connections(load.rig)
        time.sleep(0.15)
    assert cut
    yield


@contextmanager
def postgres_read_only(load):
    """Sessions that began meanwhile stay read-only, like those left on a standby by a failover."""
    rig = load.rig
    alter = f"ALTER DATABASE {urlsplit(rig.db).path[1:]} SET default_transaction_read_only ="
    with psycopg.connect(rig.postgres.url, autocommit=True) as connection:
        connection.execute(f"{alter} on")
        try:
            _cut_connections(rig)
            load.wait_for(
                lambda: all("read-only" in node.output() for node in rig.schedulers),
                "every scheduler to say that its writes are refused",
            )
            yield
        finally:
            connection.execute(f"{alter} off")


@contextmanager
def sqlite_locked(load):
    with closing(sqlite3.connect(load.rig.db, timeout=60, isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def sqlite_disk_full(load):
    """No scheduler can write a byte to any file."""
    with ExitStack() as stack:
        for node in load.rig.schedulers:
            before = resource.prlimit(node.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (0, before[1]))
            stack.callback(resource.prlimit, node.pid, resource.RLIMIT_FSIZE, before)
        load.wait_for(lambda: not load.rig.schedulers[0].is_ready(), "a write to be refused")
        yield


# Several at once


def random_mix(seed, rounds, longest):
    """Rounds of two faults that overlap: one of a process, and one of a server."""

    @contextmanager
    def mix(load):
        chance = random.Random(seed)
        of_schedulers = [scheduler_killed, all_schedulers_killed, all_schedulers_frozen]
        # A third lost attempt would rightly fail the long jobs.
        of_workers = chance.sample([worker_killed, worker_frozen, child_killed], 2)
        of_processes = chance.sample(of_schedulers * rounds, rounds - 2) + of_workers
        chance.shuffle(of_processes)
        of_store = [postgres_killed, postgres_connections_cut] if load.rig.postgres else []
        of_servers = [broker_killed, memory_alarm, results_queue_deleted, *of_store]
        for of_process in of_processes:
            of_server = chance.choice(of_servers)
            with of_process(load), of_server(load):
                time.sleep(chance.uniform(0.5, longest))
            load.rig.staff()
            load.wait_for_progress(since=time.time())
        yield

    return mix
