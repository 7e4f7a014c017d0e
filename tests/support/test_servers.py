"""The private servers: other tests trust their faults to be real, and their cleanup complete."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tests.support import janitor
from tests.support.servers import PrivatePostgres
from tests.support.waiting import wait_until


def tables(server):
    with psycopg.connect(server.url) as connection:
        return connection.execute("SELECT relname FROM pg_stat_user_tables").fetchall()


def test_postgres_keeps_its_data_through_a_kill_but_not_an_erasure():
    with PrivatePostgres() as server:
        with psycopg.connect(server.url) as connection:
            connection.execute("CREATE TABLE kept ()")
        processes = janitor.family(server.pid)

        server.kill()
        assert len(processes) > 1
        assert not janitor.living_processes().keys() & processes
        with pytest.raises(psycopg.OperationalError):
            tables(server)

        server.start()
        assert tables(server) == [("kept",)]
        server.erase()
        server.start()
        assert tables(server) == []
    assert not server.folder.exists()


def test_a_server_does_not_outlive_a_killed_owner():
    code = """
from tests.support.servers import PrivatePostgres
with PrivatePostgres() as server:
    print(server.pid, server.folder, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    root = Path(__file__).parents[2]
    with subprocess.Popen([sys.executable, "-c", code], cwd=root, **pipes) as owner:
        pid, folder = owner.stdout.readline().rstrip().split(maxsplit=1)
        processes = janitor.family(int(pid))
        owner.kill()
    wait_until(lambda: not os.path.exists(folder), what="the folder to go")
    assert not janitor.living_processes().keys() & processes
