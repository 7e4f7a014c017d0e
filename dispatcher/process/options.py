"""Options that the commands of schedulers and workers share, and the checks of their values."""

from collections.abc import Sequence
from typing import Annotated

import typer

from dispatcher.common.errors import InvalidInput
from dispatcher.handlers import framework
from dispatcher.handlers.registry import handler_names
from dispatcher.process.module_loader import load_modules, set_up_django

Broker = Annotated[
    str | None,
    typer.Option("--broker", envvar="DISPATCHER_BROKER", metavar="URL", help="RabbitMQ's URL."),
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        envvar="DISPATCHER_NAMESPACE",
        metavar="NAME",
        help="Prefix of our queues. Default: dispatcher.",
    ),
]
MonitorPort = Annotated[
    int | None,
    typer.Option(metavar="PORT", help="Serve /healthz, /readyz and /metrics on this port."),
]
MonitorHost = Annotated[str, typer.Option(metavar="HOST", help="The address to serve them on.")]
LogLevel = Annotated[
    str, typer.Option("--log-level", metavar="LEVEL", help="debug, info, warning or error.")
]
Reload = Annotated[
    bool, typer.Option("--reload", help="Start again when code in the current folder changes.")
]
LogJson = Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")]


def require_broker(broker: str | None) -> str:
    if not (broker := (broker or "").strip()):
        ways = filter(None, (framework.setting("BROKER"), "--broker amqp://..."))
        raise InvalidInput(
            f"no broker is set; give {', '.join(ways)} or DISPATCHER_BROKER, "
            "or use `dispatcher dev` to run without RabbitMQ"
        )
    return broker


def require_handlers(modules: Sequence[str]) -> None:
    """Import the modules, and refuse them if they register no handler."""
    set_up_django()
    if not (modules or handler_names()):
        raise InvalidInput("name the modules with your handlers, as in `dispatcher worker jobs`")
    load_modules(modules)
    if not handler_names():
        raise InvalidInput(
            f"there are no handlers in {', '.join(modules)}; "
            "mark functions with @handler, from consumers"
        )
