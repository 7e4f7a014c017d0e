"""`dispatcher web`, as a process."""

import subprocess
import sys

import httpx
import pytest

from tests.web.sample import TOKEN


@pytest.mark.parametrize("given", [None, TOKEN])
def test_it_serves_until_stopped_and_prints_only_a_token_of_its_own(
    scheduler, store, monkeypatch, given
):
    if given:
        monkeypatch.setenv("DISPATCHER_WEB_TOKEN", given)
    command = [sys.executable, "-m", "dispatcher", "web", "--db", store, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = httpx.URL(process.stdout.readline().removeprefix("Dashboard: ").strip())
            assert link.host == "127.0.0.1"
            assert ("token" in link.params) == (given is None)
            httpx.post(
                link.join("/api/pause"),
                json={"selector": "billing/hourly"},
                headers={"Authorization": f"Bearer {given or link.params['token']}"},
                trust_env=False,
                timeout=30,
            )
            assert scheduler.get_trigger("billing/hourly").state == "paused"
        finally:
            process.terminate()
    assert process.returncode == 0


def test_without_the_extra_it_says_what_to_install():
    program = "import sys; sys.modules['fastapi'] = None; from dispatcher.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "web"], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "install Dispatcher with its `web` extra" in line
