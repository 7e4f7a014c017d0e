"""examples/django-app, and the samples in the guide."""

import re
import socket

import httpx
import psycopg
import pytest

from dispatcher import Scheduler
from tests.compatibility.environments import ROOT
from tests.support.postgres import PrivatePostgres
from tests.support.waiting import wait_until

SAMPLE = re.compile(r"^```py\n# (\S+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("django", ["5.2", "6"])
def test_only_committed_orders_run_jobs_before_and_after_a_restart(
    example, django, amqp_url, namespace, request
):
    if django == "6":
        example.python = request.getfixturevalue("python_with_django_6")
    with PrivatePostgres() as server, socket.create_server(("127.0.0.1", 0)) as listener:
        example.variables = {
            "DATABASE_URL": server.url,
            "BROKER_URL": amqp_url,
            "DISPATCHER_NAMESPACE": namespace,
        }
        example.manage("migrate")
        example.start("manage.py", "dispatcher", "run")
        example.start("manage.py", "dispatcher", "worker", "-c", "2")
        gunicorn = ("--preload", "--workers", "2", "--timeout", "120", "config.wsgi")
        bound = listener.fileno()
        example.start("-m", "gunicorn", "--bind", f"fd://{bound}", *gunicorn, pass_fds=[bound])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/orders"

        accepted = place_orders(url, server, [])
        server.stop()
        server.start()
        accepted = place_orders(url, server, accepted)

        assert len(accepted) == 100


def place_orders(url, server, earlier):
    """Make 100 requests, of which half roll back, and check that only the others ran jobs."""
    with httpx.Client(timeout=120, trust_env=False) as client:
        answers = [client.post(url, data={"total": total}) for total in [10, 5000] * 50]
    assert [answer.status_code for answer in answers] == [201, 402] * 50
    accepted = earlier + [answer.json() for answer in answers[::2]]

    with Scheduler(server.url, create=False) as scheduler, psycopg.connect(server.url) as database:

        def runs():
            return scheduler.runs(job="shop.jobs.write_receipt", limit=1000)

        wait_until(lambda: all(run.finished_at for run in runs()), 150)
        expected = {(each["run"], "succeeded", 1) for each in accepted}
        assert {(run.id, run.state, run.attempt) for run in runs()} == expected
        receipts = database.execute("SELECT order_id FROM shop_receipt ORDER BY 1").fetchall()
        assert receipts == [(each["order"],) for each in accepted]
    return accepted


def test_the_examples_own_tests_pass_beside_the_guides_samples(example):
    samples = SAMPLE.findall((ROOT / "docs/django.md").read_text("utf-8"))
    assert len(samples) > 3
    for name, code in samples:
        with (example.folder / name).open("a", encoding="utf-8") as file:
            file.write(f"\n{code}")
    example.variables["DJANGO_SETTINGS_MODULE"] = "config.settings"

    assert "5 passed" in example.run("-m", "pytest", "-q", "shop/tests.py")
