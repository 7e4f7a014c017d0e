"""Two ways to type a command: in this process, which is quick, and as a real one."""

import json
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from dispatcher.cli.app import app
from tests.support.waiting import wait_until

DISPATCHER = str(Path(sys.executable).with_name("dispatcher"))


def invoke(*arguments, **options):
    return CliRunner().invoke(
        app, list(arguments), prog_name="dispatcher", catch_exceptions=False, **options
    )


def out(*arguments, **options):
    """The output of a command that must succeed."""
    result = invoke(*arguments, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def objects(*arguments):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    lines = out(*arguments, "--json").splitlines()
    return [json.loads(line, parse_constant=refuse) for line in lines]


def refusal(*arguments, **options):
    """The one line of a command that must fail."""
    result = invoke(*arguments, **options)
    assert result.exit_code != 0, result.output
    assert result.stdout == ""
    [line] = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


class Background:
    """A real process, whose output goes to a file."""

    def __init__(self, command, log):
        self._log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.output, 90, repr(text))
        assert text in self.output
        return self

    def end(self, number=None):
        """Send a signal, if one is given, and return the exit status."""
        if number is not None:
            self.process.send_signal(number)
        return self.process.wait(90)

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()
