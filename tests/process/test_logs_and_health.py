"""Logs and the monitoring port."""

import contextlib
import logging

import pytest

from consumers import Context
from dispatcher.common.errors import InvalidInput
from dispatcher.handlers.context import current_run
from dispatcher.process import logs
from dispatcher.process.health_server import serve_monitor
from tests.consumers.test_cli import get


@contextlib.contextmanager
def own_logging():
    """Set pytest's handlers aside too: it can't pass a lone surrogate between its processes."""
    root = logging.getLogger()
    level = root.level
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(root, "handlers", [])
        patch.setattr(logs, "_settings", None)
        yield
    root.setLevel(level)


@own_logging()
def test_a_line_names_its_run_and_cannot_drive_the_terminal(capsys):
    logs.configure_logging("debug")
    logs.configure_logging("INFO")
    token = current_run.set(Context("run-1", "ops/\x9bjob"))
    logging.getLogger("jobs").info("caf\u00e9\x1b[2J\r\u202e\ud800\nforged line")
    current_run.reset(token)
    logging.getLogger("jobs").debug("hidden")
    assert capsys.readouterr().err.partition(" ")[2] == (
        "INFO    [ops/\\x9bjob run-1] caf\u00e9\\x1b[2J\\r\\u202e\\ud800\n    forged line\n"
    )


def test_an_unknown_level_is_refused():
    with pytest.raises(InvalidInput, match="'loud' is unknown"):
        logs.configure_logging("loud")


def test_the_monitor_survives_a_failing_check_and_explains_what_is_missing():
    with serve_monitor(0, is_live=lambda: True, is_ready=lambda: 1 / 0) as monitor:
        assert monitor.server_address[0] == "127.0.0.1"
        base = f"http://127.0.0.1:{monitor.port}"
        statuses = [get(f"{base}/{path}")[0] for path in ("readyz", "healthz?x", "metrics")]
        assert statuses == [503, 200, 501]
        with pytest.raises(InvalidInput, match=f"port {monitor.port}"):
            serve_monitor(monitor.port, is_live=bool, is_ready=bool)
