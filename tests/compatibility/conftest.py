"""`release`, `current`, `lowest` and `beside_beat` are each an `Installation`, in `tmp_path`."""

import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.compatibility import environments


@pytest.fixture
def installation(tmp_path):
    shutil.copy(Path(__file__).with_name("programs") / "jobs.py", tmp_path)
    with ExitStack() as stack:
        yield lambda environment: environments.Installation(environment, tmp_path, stack)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return environments.build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def release(installation):
    return installation(environments.with_release())


@pytest.fixture
def current(installation):
    return installation(sys.prefix)


@pytest.fixture
def lowest(installation, wheel):
    return installation(environments.with_lowest_versions(wheel))


@pytest.fixture
def beside_beat(installation, wheel):
    return installation(environments.with_django_celery_beat(wheel))


@pytest.fixture
def deployment(db_url, amqp_url, namespace, monkeypatch):
    """Point every process that the test starts at one store and one broker."""
    monkeypatch.setenv("DISPATCHER_DB", db_url)
    monkeypatch.setenv("DISPATCHER_BROKER", amqp_url)
    monkeypatch.setenv("DISPATCHER_NAMESPACE", namespace)
