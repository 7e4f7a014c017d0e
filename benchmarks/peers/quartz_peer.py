"""Quartz 2.3.2, from Debian, on its JDBC store in PostgreSQL, with its own tables and indexes.

It is tuned to acquire triggers in batches of 100, with 100 threads and a pool of 20 connections,
and is not clustered. Its one job publishes a persistent message to a quorum queue through
RabbitMQ's Java client and waits for the confirm, on a channel that is already open. No late trigger
is treated as a misfire. Quartz keeps no history of runs. A fifth of the triggers fire first,
unmeasured, to warm up the JVM; our scheduler gets no warm-up.
"""

import subprocess
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.databases import POSTGRES, numbers
from benchmarks.workload import BODY, QUORUM, cron_times, move_due_times

QUEUE = "quartz"
JARS = [
    Path(f"/usr/share/java/{name}.jar")
    for name in ("quartz2", "postgresql", "amqp-client", "HikariCP", "slf4j-api", "slf4j-nop")
]
SETTINGS = {
    "scheduler.instanceName": "peer",
    "scheduler.batchTriggerAcquisitionMaxCount": 100,
    # The least allowed. It is how soon Quartz sees the due times that we move.
    "scheduler.idleWaitTime": 1000,
    "threadPool.threadCount": 100,
    "jobStore.class": "org.quartz.impl.jdbcjobstore.JobStoreTX",
    "jobStore.driverDelegateClass": "org.quartz.impl.jdbcjobstore.PostgreSQLDelegate",
    "jobStore.acquireTriggersWithinLock": "true",
    "jobStore.misfireThreshold": 3_600_000,
    "jobStore.dataSource": "store",
    "dataSource.store.provider": "hikaricp",
    "dataSource.store.driver": "org.postgresql.Driver",
    "dataSource.store.maxConnections": 20,
}


def burst(trial, count, expressions):
    return {"rate": trial.filling_rate(QUEUE, count, _start(trial, count, expressions, 0))}


def lateness(trial, count, gap):
    return trial.lateness(QUEUE, count, _start(trial, count, count, gap), gap)


def _start(trial, count, expressions, gap):
    classes = trial.lab.folder
    classpath = ":".join(map(str, [classes, *JARS]))
    if not (classes / "QuartzPeer.class").exists():
        source = Path(__file__).with_name("QuartzPeer.java")
        subprocess.run(["javac", "-cp", classpath, "-d", classes, source], check=True, timeout=120)
    database = trial.database(POSTGRES, _fill, count, expressions)
    url = urlsplit(database.url)
    settings = SETTINGS | {
        "dataSource.store.URL": f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}",
        "dataSource.store.user": url.username,
        "dataSource.store.password": url.password,
    }
    file = trial.folder / "quartz.properties"
    file.write_text("".join(f"org.quartz.{key} = {value}\n" for key, value in settings.items()))
    trial.declare(QUEUE, QUORUM)
    trial.spawn(
        "java", "-cp", classpath, "QuartzPeer", file, trial.lab.rabbit.port, QUEUE, len(BODY)
    )
    trial.wait_for_line("Quartz has started")

    _make_due(database, warm_up := count // 5, 0)
    trial.wait(lambda: trial.depth(QUEUE) == warm_up, "Quartz to warm up")
    trial.channel.queue_purge(QUEUE)
    return _make_due(database, count, gap)


def _make_due(database, count, gap):
    def update(due):
        number = "CAST(trigger_name AS bigint)"
        at = f"{round(due * 1000)} + {number} * {round(gap * 1000)}"
        return f"UPDATE qrtz_triggers SET next_fire_time = {at} WHERE {number} < {count}"

    return move_due_times(database, update, lead=1.5 + count / 20_000)


def _fill(database, count, expressions):
    with zipfile.ZipFile(JARS[0]) as jar:
        database.execute(jar.read("org/quartz/impl/jdbcjobstore/tables_postgres.sql").decode())
    _, _, hour = cron_times(1)[0]
    cron = f"(i % {expressions} % 60) || ' ' || (i % {expressions} / 60) || ' {hour} * * ?'"
    database.execute(f"""
        INSERT INTO qrtz_job_details
        VALUES ('peer', 'publish', 'DEFAULT', NULL, 'QuartzPeer', true, false, false, false);
        {numbers(count)} INSERT INTO qrtz_triggers
        SELECT 'peer', i, 'DEFAULT', 'publish', 'DEFAULT', NULL,
            (extract(epoch FROM now()) + 43200) * 1000, -1, 5, 'WAITING', 'CRON', 1, 0, NULL, 0
        FROM numbers;
        {numbers(count)} INSERT INTO qrtz_cron_triggers
        SELECT 'peer', i, 'DEFAULT', {cron}, 'UTC' FROM numbers
    """)
    database.analyze("qrtz_triggers, qrtz_cron_triggers")
