"""Virtual environments with other versions of Dispatcher or of its dependencies.

Each is kept in the project's root as `.venv-NAME`, and is built again when its inputs change.
"""

import fcntl
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = "40bbf77"
OLDEST_PYTHON = "3.11"


def run(*command, **options):
    """Run a command that must succeed, and return its standard output."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def uv(*arguments):
    program = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    return run(program, "--quiet", *arguments, cwd=ROOT)


def release_files(*paths):
    """The release's files, or those under `paths`, as an open tar archive."""
    done = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, capture_output=True)
    assert done.returncode == 0, f"these tests need the git history: {done.stderr.decode()}"
    return tarfile.open(fileobj=io.BytesIO(done.stdout))


def build_wheel(folder):
    uv("build", "--wheel", "--out-dir", folder)
    [wheel] = folder.glob("*.whl")
    return wheel


def with_release():
    """The last release, with every extra and the newest dependencies that it allows."""

    def install(pip):
        with tempfile.TemporaryDirectory() as source, release_files() as archive:
            for member in archive:
                if member.isfile():
                    (path := Path(source, member.name)).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(archive.extractfile(member).read())
            pip(f"{source}[all]")

    return _cached("release", RELEASE.encode(), install)


def with_lowest_versions(wheel):
    """The wheel, with every extra and each dependency at its lower bound."""

    def install(pip):
        # To uv, a wheel's dependencies are not direct ones, so it must read pyproject.toml itself.
        pip("--resolution", "lowest-direct", "--all-extras", "--requirements", "pyproject.toml")
        pip("--no-deps", wheel)

    return _cached("lowest", wheel.read_bytes(), install)


def with_django_celery_beat(wheel):
    return _cached("beat", wheel.read_bytes(), lambda pip: pip(wheel, "django-celery-beat==2.9.*"))


def with_django_6():
    """The working copy beside Django 6, which needs a newer Python than our oldest."""

    def install(pip):
        pip("--editable", ".[postgres]", "django>=6,<7", "gunicorn", "pytest-django")

    return _cached("django6", (ROOT / "pyproject.toml").read_bytes(), install, _newer_python)


def _newer_python():
    """Find Python 3.12 or later on this machine, or else install one."""
    if sys.version_info >= (3, 12):
        return sys.executable
    own = ROOT / ".venv-python"
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for version in ("3.13", "3.12", "3.14"):
        # A shim on the PATH may not work, and a Python built by hand may lack a module.
        found = [shutil.which(f"python{version}"), own / f"bin/python{version}"]
        for python in filter(None, [*found, *pyenv.glob(f"versions/*/bin/python{version}")]):
            if _succeeds(python, "-c", "import ctypes, sqlite3, ssl, zlib"):
                return python
    if _succeeds("micromamba", "create", "-y", "-p", own, "-c", "conda-forge", "python=3.13"):
        return own / "bin/python"
    # uv downloads this, or fails and says why.
    return "3.13"


def _succeeds(*command):
    try:
        return subprocess.run(command, capture_output=True, timeout=600).returncode == 0
    except OSError:
        return False


def _cached(name, inputs, install, find_python=lambda: OLDEST_PYTHON):
    folder = ROOT / f".venv-{name}"
    stamp = folder / "built-from"
    digest = hashlib.sha256(inputs + Path(__file__).read_bytes()).hexdigest()
    # The lock keeps two test processes from building at once.
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (
            stamp.exists() and stamp.read_text() == digest and (folder / "bin/python").exists()
        ):
            shutil.rmtree(folder, ignore_errors=True)
            uv("venv", "--python", find_python(), folder)
            install(lambda *arguments: uv("pip", "install", "--python", folder, *arguments))
            uv("pip", "check", "--python", folder)
            stamp.write_text(digest)
    return folder


class Installation:
    """Runs code and commands with one environment's Dispatcher, in a test's folder.

    `stack` is an ExitStack, which ends the background processes.
    """

    def __init__(self, environment, folder, stack):
        self._bin = Path(environment, "bin")
        self._folder = folder
        self._stack = stack

    def python(self, code, *arguments):
        """Run Python source, and return what it printed."""
        return run(self._bin / "python", "-c", code, *arguments, **self._options())

    def program(self, name, *arguments):
        """Run a file in `programs/`, and return what it printed."""
        path = Path(__file__).with_name("programs") / name
        return run(self._bin / "python", path, *arguments, **self._options())

    def command(self, *arguments):
        """Run `dispatcher ARGUMENTS`, and return what it printed."""
        return run(self._bin / "dispatcher", *arguments, **self._options())

    def start(self, *arguments, **options):
        """Start `dispatcher ARGUMENTS`, which runs until the test ends, and return its process."""
        command = [self._bin / "dispatcher", *arguments]
        process = subprocess.Popen(command, **self._options(), **options)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def refusal(self, *arguments):
        """Run `dispatcher ARGUMENTS`, which must fail with one line, and return that line."""
        process = self.start(*arguments, stderr=subprocess.PIPE, text=True)
        [line] = process.communicate(timeout=120)[1].splitlines()
        assert process.returncode != 0
        return line

    def converse(self, name):
        """Start a file in `programs/`, with pipes to its standard input and output."""
        command = [self._bin / "python", "-u", Path(__file__).with_name("programs") / name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = self._stack.enter_context(subprocess.Popen(command, **self._options() | pipes))
        self._stack.callback(process.kill)
        return process

    def _options(self):
        # Neither the folder nor PYTHONPATH may lead to the working copy's packages.
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return {"cwd": self._folder, "env": variables, "stdin": subprocess.DEVNULL}
