"""The `web` command, which serves the dashboard and the HTTP API."""

import logging
from typing import Annotated

import typer

from dispatcher.cli.options import Db, open_scheduler
from dispatcher.cli.output import note, say
from dispatcher.common.errors import StoreUnavailable
from dispatcher.process.logs import configure_logging
from dispatcher.process.options import Broker, LogJson, LogLevel, Namespace
from dispatcher.process.signals import serve_until_signalled

log = logging.getLogger("dispatcher")


def web(
    port: Annotated[
        int, typer.Option("--port", metavar="PORT", min=0, max=65535, help="0 takes a free one.")
    ] = 8080,
    host: Annotated[
        str, typer.Option("--host", metavar="HOST", help="The address to listen on.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            envvar="DISPATCHER_WEB_TOKEN",
            metavar="TOKEN",
            help="The server's own token, which may do everything. Default: a new one each time.",
        ),
    ] = None,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A host name to answer to; repeatable."),
    ] = None,
    path_prefix: Annotated[
        str, typer.Option(metavar="PATH", help="The path at which a proxy serves it.")
    ] = "",
    trusted_proxies: Annotated[
        list[str] | None,
        typer.Option(
            "--trusted-proxy", metavar="ADDRESS", help="A proxy's address or network; repeatable."
        ),
    ] = None,
    user_header: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The header in which a trusted proxy names the user."),
    ] = None,
    user_role: Annotated[
        str, typer.Option(metavar="ROLE", help="The role of a user who is not listed.")
    ] = "none",
    db: Db = None,
    broker: Broker = None,
    namespace: Namespace = None,
    log_level: LogLevel = "info",
    log_json: LogJson = False,
) -> None:
    """Serve the dashboard and the HTTP API.

    It needs only the store, and fires nothing itself. With a broker, /api/doctor checks that too.

    Example: dispatcher web --port 8080
    """
    # These are imported late: the extra may be missing, and other commands don't need it.
    from dispatcher.web import serve_in_background
    from dispatcher.web.proxies import is_loopback

    configure_logging(log_level, log_json)
    with open_scheduler(db, broker, namespace=namespace) as scheduler:
        try:
            scheduler.store.open()
        except StoreUnavailable as error:
            # Each request tries again, and /readyz says when that works.
            log.warning("waiting for the store: %s", error)
        server = serve_in_background(
            scheduler,
            host,
            port,
            token,
            allowed_hosts=allowed_hosts or (),
            trusted_proxies=trusted_proxies or (),
            user_header=user_header,
            user_role=user_role,
            path_prefix=path_prefix,
        )

        def serve() -> None:
            if not is_loopback(host):
                note("This is plain HTTP; outside a trusted network, put a TLS proxy in front.")
            say(f"Dashboard: {server.printable_url}")
            server.wait()

        with server:
            serve_until_signalled(serve, server.close)
