"""A private PgBouncer on loopback, in transaction mode."""

import os
import shutil
from urllib.parse import unquote, urlsplit

from tests.support.postgres import accepts_login, unprivileged
from tests.support.scratch import PrivateServer, Scratch


class PrivatePgBouncer(PrivateServer):
    """Stands before the database at `database_url`. `url` reaches that database through it."""

    def __init__(self, database_url):
        path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
        self._program = shutil.which("pgbouncer", path=path)
        if not self._program:
            raise RuntimeError("pgbouncer is not installed; install the package pgbouncer")
        self._scratch = Scratch("pgbouncer")
        server, port = urlsplit(database_url), self._scratch.reserve_port()
        login = server.netloc.rpartition("@")[0]
        self.url = server._replace(netloc=f"{login}@127.0.0.1:{port}").geturl()
        users = f'"{server.username}" "{unquote(server.password or "")}"\n'
        # Taking server connections in turn makes a client meet a different one each time.
        settings = f"""
[databases]
* = host={server.hostname} port={server.port or 5432}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
pool_mode = transaction
server_round_robin = 1
"""
        for name, content in (("users.txt", users), ("pgbouncer.ini", settings)):
            (self.folder / name).write_text(content)
            (self.folder / name).chmod(0o644)  # The folder is private; the server's user reads it.

    def start(self):
        command = [self._program, "pgbouncer.ini"]
        self._process = self._scratch.spawn(command, **unprivileged(self.folder))
        self._scratch.wait_for(self._process, lambda: accepts_login(self.url), "PgBouncer")
