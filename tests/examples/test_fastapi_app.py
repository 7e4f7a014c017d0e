"""The FastAPI example under uvicorn, with a real scheduler, worker, broker and database."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psycopg

from dispatcher import Scheduler
from tests.cli.support import DISPATCHER
from tests.support.postgres import PrivatePostgres
from tests.support.scratch import Scratch
from tests.support.waiting import wait_until

# Otherwise uvicorn may close an idle connection just as the next request goes out on it.
CLOSE = {"Connection": "close"}


def test_only_committed_orders_get_receipts_before_and_after_a_restart(
    example, spawn, amqp_url, namespace, monkeypatch
):
    example("fastapi-app")
    with PrivatePostgres() as server, closing(Scratch("shop")) as scratch:
        monkeypatch.setenv("DISPATCHER_DB", server.url)
        monkeypatch.setenv("DISPATCHER_BROKER", amqp_url)
        monkeypatch.setenv("DISPATCHER_NAMESPACE", namespace)
        port = str(scratch.reserve_port())
        web = spawn(sys.executable, "-m", "uvicorn", "app:app", "--port", port)
        others = [spawn(DISPATCHER, "run"), spawn(DISPATCHER, "worker", "jobs", "--pool", "async")]
        web.wait_for("Uvicorn running")
        placed = {}
        with (
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False, headers=CLOSE
            ) as shop,
            ThreadPoolExecutor(20) as customers,
            Scheduler(server.url) as scheduler,
        ):

            def order(total, **options):
                return shop.post("/orders", params={"total": total, **options})

            for is_restarted in (False, True):
                if is_restarted:
                    server.stop()
                    server.start()
                answers = list(customers.map(order, ["19.99", "5000"] * 50))
                assert [answer.status_code for answer in answers] == [201, 402] * 50
                placed |= {each.json()["run"]: each.json()["order"] for each in answers[::2]}
                wait_until(lambda: all(run.finished_at for run in scheduler.runs(limit=500)), 120)
                runs = scheduler.runs(limit=500)
                assert {(run.state, run.attempt) for run in runs} == {("succeeded", 1)}
                assert {run.id: run.result["order"] for run in runs} == placed
                with psycopg.connect(server.url) as connection:
                    counts = connection.execute("SELECT count(*), count(receipt) FROM orders")
                    assert counts.fetchone() == (100 if is_restarted else 50,) * 2

            assert order("5", wait=True).json()["receipt"] == "Received 5.00, with thanks"
        web.end(signal.SIGINT)
        assert "Application shutdown complete" in web.output
        assert "Traceback" not in web.output
        assert [each.end(signal.SIGTERM) for each in reversed(others)] == [0, 0]
