"""A loopback proxy whose link can go silent: nothing passes, and nothing is closed."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit


class Proxy:
    """Stands before the loopback server at `url`. Use `self.url` in its place."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._target = ("127.0.0.1", parts.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = {self._listener}
        self._passing = threading.Event()
        self._passing.set()
        self.url = url.replace(f":{parts.port}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    @contextlib.contextmanager
    def silent(self):
        """Afterwards what was held up arrives late, as it does when a cable is plugged back in."""
        self._passing.clear()
        try:
            yield
        finally:
            self._passing.set()

    def close(self):
        self._drop(*self._sockets)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        self._passing.wait()
        try:
            server = socket.create_connection(self._target)
        except OSError:
            client.close()
            return
        self._sockets |= {client, server}
        threading.Thread(target=self._pump, args=[server, client], daemon=True).start()
        self._pump(client, server)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._hold()
                sink.sendall(data)
        self._passing.wait()
        self._drop(source, sink)

    def _hold(self):
        self._passing.wait()

    def _drop(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
