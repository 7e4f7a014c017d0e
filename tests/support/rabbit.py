"""Private RabbitMQ nodes on loopback, started from the installed programs."""

import os
import secrets
import shutil
import signal
import socket
import subprocess

import pika

from tests.support.scratch import PrivateServer, Scratch

# One scheduler that sleeps when idle; Erlang's default is one for each core, spinning.
ERLANG_FLAGS = "+S 1:1 +SDcpu 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"


def rabbit_program(name):
    """Find a program in the folder DISPATCHER_TEST_RABBITMQ, or else among those installed."""
    if folder := os.environ.get("DISPATCHER_TEST_RABBITMQ"):
        if found := shutil.which(name, path=os.path.abspath(folder)):
            return found
        raise RuntimeError(
            f"DISPATCHER_TEST_RABBITMQ is {folder!r}, which has no {name}; name a folder with "
            "rabbitmq-server, rabbitmqctl, rabbitmq-queues and epmd"
        )
    # The one on Debian's PATH is a wrapper that refuses ordinary users.
    found = shutil.which(name, path=f"/usr/lib/rabbitmq/bin:{os.environ.get('PATH', '')}")
    if not found:
        raise RuntimeError(f"{name} is not installed; install the package rabbitmq-server")
    return found


def is_listening(port):
    with socket.socket() as trial:
        return trial.connect_ex(("127.0.0.1", port)) == 0


class ErlangNetwork:
    """The port mapper and cookie that a cluster's nodes share.

    Left to itself, Erlang starts a mapper that listens everywhere and outlives the broker.
    """

    def __init__(self, scratch):
        self.port = scratch.reserve_port()
        self.cookie = secrets.token_hex(16)
        self._scratch = scratch
        self._process = None

    def start(self):
        if self._process is None:
            command = [rabbit_program("epmd"), "-address", "127.0.0.1", "-port", str(self.port)]
            self._process = self._scratch.spawn(command)
            self._scratch.wait_for(self._process, lambda: is_listening(self.port), "epmd")


class PrivateRabbit(PrivateServer):
    """One node, with the login guest:guest.

    `config` adds settings to rabbitmq.conf. `consumer_timeout` is the ack timeout in seconds.
    `tls`, a `certificates.Certificates`, adds a listener at `tls_port`.
    """

    def __init__(self, config=None, *, consumer_timeout=None, tls=None, network=None):
        self._server = rabbit_program("rabbitmq-server")
        self._scratch = Scratch("rabbit")
        self._network = network or ErlangNetwork(self._scratch)
        self.port = self._scratch.reserve_port()
        self._distribution_port = self._scratch.reserve_port()
        self.node = f"rabbit{self.port}@localhost"
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/"
        self.config = {"listeners.tcp.default": f"127.0.0.1:{self.port}", **(config or {})}
        self._advanced = ""
        if consumer_timeout is not None:
            self.config["consumer_timeout"] = round(consumer_timeout * 1000)
            self._advanced = "{rabbit, [{channel_tick_interval, 250}]}"
        if tls is not None:
            self.tls_port = self._scratch.reserve_port()
            self.config = {
                "listeners.ssl.default": f"127.0.0.1:{self.tls_port}",
                "ssl_options.cacertfile": tls.authority,
                "ssl_options.certfile": tls.certificate,
                "ssl_options.keyfile": tls.key,
                **self.config,
            }

    def start(self):
        """Start, or start again, and return once a login works."""
        self.launch()
        self.wait_until_ready()

    def launch(self):
        """Start without waiting."""
        if self.is_running:
            return
        self._network.start()
        files = {
            "rabbitmq.conf": "".join(f"{key} = {value}\n" for key, value in self.config.items()),
            "advanced.config": f"[{self._advanced}].\n",
            "enabled_plugins": "[].\n",
            "rabbitmq-env.conf": "",
            ".erlang.cookie": self._network.cookie,
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        (self.folder / ".erlang.cookie").chmod(0o600)
        self._process = self._scratch.spawn([self._server], env=self._environment())

    def wait_until_ready(self):
        self._scratch.wait_for(self._process, self._accepts_login, "RabbitMQ")

    def stop(self):
        """Shut down cleanly."""
        if self._process:
            self._scratch.stop(self._process, signal.SIGTERM)

    def erase(self):
        """Kill the node if it runs, and delete its data, as if it had a new disk."""
        self.kill()
        shutil.rmtree(self.folder / "data", ignore_errors=True)

    def ctl(self, *arguments, program="rabbitmqctl"):
        """Run rabbitmqctl, or another of RabbitMQ's tools, on this node and return its output."""
        done = subprocess.run(
            [rabbit_program(program), "-q", "-n", self.node, *map(str, arguments)],
            env=self._environment(),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        if done.returncode:
            raise RuntimeError(f"{program} {arguments} failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def _accepts_login(self):
        if not is_listening(self.port):
            return False
        try:
            pika.Connection(pika.URLParameters(self.url)).close()
        except (pika.exceptions.AMQPError, OSError):
            return False
        return True

    def _environment(self):
        folder = self.folder
        flags = f"{ERLANG_FLAGS} -kernel inet_dist_use_interface {{127,0,0,1}}"
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(self._network.port),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            # With this the script execs Erlang, so the process that we hold is the broker itself.
            "RABBITMQ_ALLOW_INPUT": "true",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{flags} -noinput",
            "RABBITMQ_CTL_ERL_ARGS": flags,
        }


class PrivateRabbitCluster:
    """Three `PrivateRabbit` nodes in one cluster. `url` lists them all, separated by commas."""

    def __init__(self, config=None, *, size=3, **options):
        self._scratch = Scratch("cluster")
        network = ErlangNetwork(self._scratch)
        self.nodes = [PrivateRabbit(config, network=network, **options) for _ in range(size)]
        self.url = ",".join(node.url for node in self.nodes)
        self._is_formed = False

    def start(self):
        # Nodes that have been in a cluster wait for each other, so they must start together.
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            node.wait_until_ready()
        for node in [] if self._is_formed else self.nodes[1:]:
            node.ctl("stop_app")
            node.ctl("join_cluster", self.nodes[0].node)
            node.ctl("start_app")
        self._is_formed = True

    def stop(self):
        for node in self.nodes:
            node.stop()

    def kill(self):
        for node in self.nodes:
            node.kill()

    def ctl(self, *arguments, **options):
        return next(node for node in self.nodes if node.is_running).ctl(*arguments, **options)

    def leader_of(self, queue):
        """Return the node that leads this quorum queue."""
        listing = self.ctl("list_queues", "--no-table-headers", "name", "leader")
        # Erlang prints its warnings among the rows.
        leaders = dict(line.split("\t") for line in listing.splitlines() if "\t" in line)
        return next(node for node in self.nodes if node.node == leaders[queue])

    def close(self):
        for node in self.nodes:
            node.close()
        self._scratch.close()

    __enter__ = PrivateServer.__enter__
    __exit__ = PrivateServer.__exit__
