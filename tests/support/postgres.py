"""A private PostgreSQL server on loopback, and throwaway databases on any server."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support import janitor
from tests.support.scratch import PrivateServer, Scratch


def postgres_program(name):
    # Debian keeps the server's programs off the PATH, in a folder for each major version.
    versions = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    found = max(versions, key=lambda path: float(path.parts[-3]), default=shutil.which(name))
    if not found:
        raise RuntimeError(f"{name} is not installed; install the package postgresql")
    return str(found)


def unprivileged(folder):
    """Return options with which to spawn a server that refuses to run as root, in `folder`."""
    options = {"env": {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return options


def accepts_login(url):
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


class PrivatePostgres(PrivateServer):
    """One server. `url` names its `postgres` database; `config` adds to postgresql.conf."""

    def __init__(self, config=None):
        self._server = postgres_program("postgres")
        self._scratch = Scratch("postgres")
        self._data = self.folder / "data"
        self._password = secrets.token_hex(12)
        self.port = self._scratch.reserve_port()
        self.url = f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/postgres"
        self.config = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            # In the data folder, where a SIGKILL can't strand it.
            "dynamic_shared_memory_type": "mmap",
            **(config or {}),
        }
        self._options = unprivileged(self.folder)

    def start(self):
        """Start, or start again, and return once a login works."""
        if self.is_running:
            return
        if not self._data.exists():
            self._initialise()
        settings = [f"--{key}={value}" for key, value in self.config.items()]
        command = [self._server, "-D", self._data, *settings]
        self._process = self._scratch.spawn(command, **self._options)
        self._scratch.wait_for(self._process, lambda: accepts_login(self.url), "PostgreSQL")

    def stop(self):
        """Shut down cleanly, ending open sessions."""
        if self._process:
            self._scratch.stop(self._process, signal.SIGINT)

    def kill(self):
        super().kill()
        janitor.release_shared_memory(self.folder)

    def erase(self):
        """Kill the server if it runs, and delete its data."""
        self.kill()
        shutil.rmtree(self._data, ignore_errors=True)

    def close(self):
        self.kill()
        super().close()

    def standby(self):
        """Return a server, not yet started, that follows this one."""
        standby = PrivatePostgres()
        standby.url = self.url.replace(f":{self.port}/", f":{standby.port}/")
        command = [postgres_program("pg_basebackup"), "-d", self.url, "-D", standby._data]
        command += ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        if standby._scratch.spawn(command, **self._options).wait(120):
            raise RuntimeError(f"pg_basebackup failed:\n{standby._scratch.output()}")
        return standby

    def _initialise(self):
        password_file = self.folder / "password"
        password_file.write_text(self._password)
        password_file.chmod(0o644)  # The folder is private; the server's user must read this.
        command = [
            *(postgres_program("initdb"), "-D", self._data, "--username=postgres"),
            *("--auth=scram-sha-256", f"--pwfile={password_file}"),
            *("--encoding=UTF8", "--no-locale", "--no-sync"),
        ]
        if self._scratch.spawn(command, **self._options).wait(120):
            raise RuntimeError(f"initdb failed:\n{self._scratch.output()}")


@contextlib.contextmanager
def fresh_database(server_url, options="", search_path="public, dispatcher"):
    """Yield the URL of a new, empty database, and drop it afterwards.

    The default search path lets a test's own SQL name the store's tables without their schema.
    """
    name = f"test_{secrets.token_hex(8)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} {options}")
        connection.execute(f"ALTER DATABASE {name} SET search_path = {search_path}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
