"""Describes the hardware and the versions that the results were measured on."""

import os
import platform
import re
import sqlite3
import subprocess
from importlib.metadata import version

from tests.support.postgres import postgres_program


def machine(lab):
    """The hardware and the versions, as a sentence or two."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    model = re.search(r"Model name:\s*(\w.*)", _output("lscpu"))
    processor = f"{model[1]}, {platform.machine()}" if model else platform.machine()
    packages = ("dispatcher-mq", "pika", "APScheduler", "Celery", "Dramatiq", "Taskiq", "PgQueuer")
    versions = [
        f"Python {platform.python_version()}",
        f"RabbitMQ {lab.rabbit.ctl('version').strip()} (one node, one Erlang scheduler)",
        f"PostgreSQL {_output(postgres_program('postgres'), '--version').split()[2]}",
        f"SQLite {sqlite3.sqlite_version}",
        *(f"{name} {version(name)}" for name in packages),
        f"Quartz 2.3.2 on Java {_output('java', '--version').split()[1]}",
    ]
    return (
        f"{len(os.sched_getaffinity(0))} cores ({processor}) and {memory:.0f} GiB, "
        f"shared by the servers and the contenders. {', '.join(versions)}."
    )


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
