"""Waiting for SQLite's write lock while another process has it."""

import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from dispatcher import Scheduler
from dispatcher.common.errors import StoreUnavailable
from dispatcher.store.database import sqlite


@pytest.mark.parametrize("held_for", [5, 60])
def test_a_writer_keeps_looking_often_and_gives_up_after_30_s(tmp_path, monkeypatch, held_for):
    now, naps = 0.0, []

    def sleep(seconds):
        nonlocal now
        naps.append(seconds)
        if (now := now + 1) == held_for:
            rival.execute("ROLLBACK")

    path = tmp_path / "store.db"
    with Scheduler(path) as scheduler, closing(sqlite3.connect(path)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr(
            sqlite,
            "time",
            SimpleNamespace(monotonic=lambda: now, sleep=sleep, time_ns=time.time_ns),
        )
        if held_for < 30:
            scheduler.add_job("j", "any")
            assert naps == [0.002] * 5
        else:
            with pytest.raises(StoreUnavailable, match="no other program locks it"):
                scheduler.add_job("j", "any")
            assert naps == [0.002] * 31
