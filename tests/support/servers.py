"""Real servers for tests, demos and benchmarks. Nothing here needs pytest."""

import contextlib
import functools
import os

from tests.support.certificates import Certificates, make_certificates
from tests.support.postgres import PrivatePostgres, fresh_database
from tests.support.rabbit import PrivateRabbit, PrivateRabbitCluster

__all__ = [
    "Certificates",
    "PrivatePostgres",
    "PrivateRabbit",
    "PrivateRabbitCluster",
    "any_postgres",
    "any_rabbit",
    "fresh_database",
    "make_certificates",
]

RABBIT_IMAGE = "rabbitmq:4.2"
POSTGRES_IMAGE = "postgres:17"


@functools.cache
def docker_answers():
    try:
        import docker
    except ImportError:
        return False
    try:
        with contextlib.closing(docker.from_env(timeout=3)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def on_loopback(container):
    """Docker would otherwise publish the container's ports on every interface."""
    container.ports = dict.fromkeys(container.ports, ("127.0.0.1", None))
    return container


@contextlib.contextmanager
def any_rabbit():
    """Yield a broker's URL: DISPATCHER_TEST_BROKER, else a container, else a private node.

    DISPATCHER_TEST_RABBITMQ names the programs of a private node, so it rules out a container.
    """
    if url := os.environ.get("DISPATCHER_TEST_BROKER"):
        yield url
    elif not os.environ.get("DISPATCHER_TEST_RABBITMQ") and docker_answers():
        from testcontainers.community.rabbitmq import RabbitMqContainer

        container = RabbitMqContainer(RABBIT_IMAGE, username="tests", password="tests")
        with on_loopback(container):
            address = container.get_connection_params()
            yield f"amqp://tests:tests@{address.host}:{address.port}/"
    else:
        with PrivateRabbit() as server:
            yield server.url


@contextlib.contextmanager
def any_postgres():
    """Yield a server's URL: DISPATCHER_TEST_POSTGRES, else a container, else a private server."""
    if url := os.environ.get("DISPATCHER_TEST_POSTGRES"):
        yield url
    elif docker_answers():
        from testcontainers.community.postgres import PostgresContainer

        with on_loopback(PostgresContainer(POSTGRES_IMAGE, driver=None)) as container:
            yield container.get_connection_url()
    else:
        with PrivatePostgres() as server:
            yield server.url
