"""Keys and paths with accents work whatever the locale."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.cli.support import DISPATCHER

FILE = """
[jobs."büro/日報"]
handler = "jobs.report"

[triggers."büro/täglich"]
job = "büro/日報"
cron = "@daily"
"""


@pytest.mark.parametrize(
    "variables", [{"LC_ALL": "C", "PYTHONUTF8": "0"}, {"PYTHONIOENCODING": "cp1252"}], ids=str
)
def test_a_locale_that_lacks_the_characters(variables):
    def run(*words):
        done = subprocess.run([DISPATCHER, *words], env=os.environ | variables, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    Path("pläne.toml").write_text(FILE, encoding="utf-8")
    assert "büro/日報" in run("plan", "pläne.toml")
    run("apply", "pläne.toml")
    assert "büro/täglich" in run("next", "büro/täglich")
