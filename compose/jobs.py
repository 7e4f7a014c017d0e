import socket

from consumers import handler


@handler
def greet(name: str) -> str:
    return f"Hello, {name}, from {socket.gethostname()}"
