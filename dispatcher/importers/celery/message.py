"""The message that beat would send for an entry, as the fields of a `publish` job."""

import json
from typing import Any

from celery.app.task import extract_exec_options
from kombu.utils.json import JSONEncoder

from dispatcher.common.errors import short_repr
from dispatcher.common.models import without_none
from dispatcher.formats.placeholders import escaped
from dispatcher.importers.draft import NotCarried

_CARRIED = frozenset({"queue", "exchange", "routing_key", "exchange_type", "priority", "headers"})


def job_fields(app: Any, entry: Any, notes: list[str]) -> dict[str, Any]:
    task = app.tasks.get(entry.task)
    args, kwargs = _as_json(entry.args or (), "args"), _as_json(entry.kwargs or {}, "kwargs")
    if not isinstance(args, list) or not isinstance(kwargs, dict):
        raise NotCarried("args must be a list or a tuple, and kwargs a dict.")
    if task is None:
        notes.append("The app doesn't register this task, so a queue set on it was not seen.")
    own = {} if task is None else extract_exec_options(task)
    options = without_none(own) | entry.options
    try:
        route = app.amqp.router.route(dict(options), entry.task, args, kwargs, task)
    except Exception as error:  # Routers are the app's own code.
        raise NotCarried(f"Routing it failed: {short_repr(error, 200)}.") from None
    exchange, routing_key = _destination(app, route)
    headers = _as_json(route.get("headers") or {}, "headers") | {"celery_beat_task": True}
    properties = {"priority": route.get("priority", app.conf.task_default_priority)}
    if isinstance(expires := route.get("expires"), int | float):
        properties["expiration"] = round(expires * 1000)
        notes.append(
            "expires became the message's expiration: RabbitMQ drops it if it waits that long, "
            "but a worker that has already fetched it still runs it."
        )
    notes += _lost_options(route, entry.options)
    args, kwargs, routing_key = escaped([args, kwargs, routing_key])
    publish = {
        "format": "celery",
        "task": entry.task,
        "exchange": exchange or None,
        "routing_key": routing_key,
        "args": args or None,
        "headers": headers,
        "properties": without_none(properties) or None,
    }
    return {"publish": without_none(publish), "data": kwargs or None}


def _destination(app: Any, route: dict[str, Any]) -> tuple[str, str]:
    """The exchange and routing key that Celery's own sender derives from a route."""
    queue, exchange, key = route.get("queue"), route.get("exchange"), route.get("routing_key")
    exchange = getattr(exchange, "name", exchange)
    if queue is None and exchange is None:
        queue = app.amqp.default_queue
    declared = getattr(queue, "exchange", None)
    kind = route.get("exchange_type") or getattr(declared, "type", "direct")
    if queue is not None and kind == "direct" and not (exchange and key):
        return "", queue.name
    if exchange is None:
        exchange = getattr(declared, "name", None) or app.amqp.default_exchange.name
        key = key or getattr(queue, "routing_key", None) or app.conf.task_default_routing_key
    return exchange, key or ""


def _lost_options(route: dict[str, Any], of_entry: dict[str, Any]) -> list[str]:
    notes = []
    for name, value in route.items():
        if value is None or name in _CARRIED:
            continue
        if name == "expires" and isinstance(value, int | float):
            continue
        # A Celery worker already applies the limits that its task declares.
        if name in ("time_limit", "soft_time_limit") and name not in of_entry:
            continue
        if (name, value) in (("serializer", "json"), ("delivery_mode", 2)):
            continue
        result = {
            "serializer": "the message is JSON",
            "countdown": "the task starts without that delay",
            "time_limit": "set it on the task",
            "soft_time_limit": "set it on the task",
        }.get(name, "the message goes without it")
        notes.append(f"The option {short_repr(name)} is not carried over; {result}.")
    return notes


def _as_json(value: object, what: str) -> Any:
    """Encode as Kombu does, so that dates, decimals and UUIDs reach the task with their types."""
    try:
        return json.loads(json.dumps(value, cls=JSONEncoder))
    except (TypeError, ValueError, RecursionError) as error:
        raise NotCarried(
            f"Its {what} are not plain data ({error}). Compute them in the task."
        ) from None
