"""The Compose file, as Compose itself reads it. No container is started."""

import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from dispatcher.broker.addresses import parse_addresses

ROOT = Path(__file__).parents[1]
OURS = ("apply", "scheduler", "worker")


@pytest.fixture(scope="module")
def services():
    command = ["docker", "compose"]
    if not shutil.which("docker") or subprocess.run([*command, "version"]).returncode:
        command = ["docker-compose"]
    command += ["--file", ROOT / "compose" / "compose.yaml", "config"]
    return yaml.safe_load(subprocess.check_output(command))["services"]


def test_ports_are_published_on_loopback_only(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    # Compose 1 prints a port as text, and later versions as a table.
    hosts = [port.split(":")[0] if isinstance(port, str) else port.get("host_ip") for port in ports]
    assert hosts == ["127.0.0.1"] * 3


def test_there_are_two_schedulers_and_workers_can_scale(services):
    assert services["scheduler"]["deploy"]["replicas"] == 2
    for name in ("scheduler", "worker"):
        assert not services[name].keys() & {"ports", "container_name"}


def test_every_lasting_service_has_a_health_check(services):
    checked = {name for name, service in services.items() if "healthcheck" in service}
    assert checked == services.keys() - {"apply"}
    for name in ("scheduler", "worker"):
        command = services[name]["command"]
        port = command[command.index("--monitor-port") + 1]
        assert f"127.0.0.1:{port}/readyz" in services[name]["healthcheck"]["test"][-1]


def test_the_servers_keep_their_data_in_volumes(services):
    assert services["rabbitmq"]["volumes"]
    assert services["postgres"]["volumes"]


def test_workers_get_the_brokers_login_and_no_database(services):
    environment, server = services["worker"]["environment"], services["rabbitmq"]["environment"]
    (address,) = parse_addresses(environment["DISPATCHER_BROKER"])
    assert address.host == "rabbitmq"
    assert address.user == server["RABBITMQ_DEFAULT_USER"]
    assert address.password == server["RABBITMQ_DEFAULT_PASS"]
    assert "DISPATCHER_DB" not in environment


def test_our_image_copies_files_that_exist_and_does_not_run_as_root(services):
    (dockerfile,) = {services[name]["build"]["dockerfile"] for name in OURS}
    lines = [line.split() for line in (ROOT / dockerfile).read_text().splitlines() if line]
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in lines:
        if line[0] == "COPY" and not line[1].startswith("--from"):
            for source in (word for word in line[1:-1] if not word.startswith("--")):
                assert (ROOT / source).exists()
                assert f"!{source}" in allowed
    assert [line for line in lines if line[0] in ("FROM", "USER")][-1] == ["USER", "10001"]
    assert not any("user" in services[name] for name in OURS)
