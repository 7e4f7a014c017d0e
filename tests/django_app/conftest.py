"""Django runs only in subprocesses, since a process can be set up for just one project."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from tests.compatibility import environments
from tests.support import janitor

# Without cached bytecode, every process would spend seconds compiling Django.
NOT_INHERITED = ("DJANGO_", "PYTEST_", "DATABASE_URL", "BROKER_URL", "PYTHONDONTWRITEBYTECODE")


class Project:
    """A copy of a Django project, and commands that run in it."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.python = sys.executable
        self.variables = {}
        self.settings = {}
        self._stack = stack

    def use_postgres(self, url, **more):
        parts = urlsplit(url)
        database = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": parts.path[1:],
            "USER": parts.username,
            "PASSWORD": unquote(parts.password),
            "HOST": parts.hostname,
            "PORT": parts.port,
        }
        self.settings["DATABASES"] = {"default": database | more}

    def run(self, *arguments, status=0):
        """Run Python to its end, and return all that it printed."""
        done = subprocess.run(
            [self.python, *arguments], stdout=subprocess.PIPE, timeout=170, **self._options()
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def manage(self, *arguments, status=0):
        return self.run("manage.py", *arguments, status=status)

    def start(self, *arguments, **options):
        """Run Python until the test ends, and return the path of its log."""
        log = self.folder / f"{len(list(self.folder.glob('*.log')))}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self.python, *arguments], stdout=output, **self._options(), **options
            )
        self._stack.callback(lambda: print(log.read_text()[-4000:]))
        self._stack.callback(process.wait)
        self._stack.callback(janitor.kill_family, process.pid)
        return log

    def _options(self):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)
        }
        return {
            "cwd": self.folder,
            "env": inherited | {"MORE_SETTINGS": json.dumps(self.settings)} | self.variables,
            "stdin": subprocess.DEVNULL,
            "stderr": subprocess.STDOUT,
            "text": True,
        }


@pytest.fixture
def copy_project(tmp_path):
    ignored = shutil.ignore_patterns("*.db*", "__pycache__")
    with ExitStack() as stack:
        yield lambda source: Project(shutil.copytree(source, tmp_path / "p", ignore=ignored), stack)


@pytest.fixture
def project(copy_project):
    made = copy_project(Path(__file__).with_name("project"))
    made.variables["DJANGO_SETTINGS_MODULE"] = "settings"
    return made


@pytest.fixture
def example(copy_project):
    return copy_project(environments.ROOT / "examples/django-app")


@pytest.fixture(scope="session")
def python_with_django_6():
    return environments.with_django_6() / "bin/python"
