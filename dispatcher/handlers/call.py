"""A handler with the options of a call, as `Handler.using` returns it."""

from typing import TYPE_CHECKING, Any, Generic, Unpack

from dispatcher.common.errors import InvalidInput
from dispatcher.handlers.handler import Handler, P, R_co, no_such_call
from dispatcher.handlers.request import RunOptions, RunRequest, refuse_unknown_options

if TYPE_CHECKING:
    from dispatcher.scheduler.run_handle import Run
    from dispatcher.scheduler.scheduler import Scheduler


class CallOptions(RunOptions, total=False):
    """The options of a run, and where it goes. docs/jobs-in-code.md explains them."""

    job: str | None
    connection: object
    scheduler: "Scheduler | None"


class Call(Generic[P, R_co]):
    """A handler with options. It never changes, so it can be kept and used for many calls."""

    __slots__ = ("_handler", "_options")

    _has_found_scheduler = False

    def __init__(self, handler: Handler[P, R_co], options: CallOptions) -> None:
        if not options.keys() <= CallOptions.__optional_keys__:
            refuse_unknown_options(options, CallOptions.__optional_keys__)
        self._handler = handler
        self._options = options

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in self._options.items())
        return f"{self._handler.name}.using({options})"

    if not TYPE_CHECKING:

        def __call__(self, /, *args, **kwargs):
            raise InvalidInput(f"{self!r} only sets options; add .enqueue(...) or .request(...)")

        def __getattr__(self, name):
            raise no_such_call("what using() returns", name)

    def using(self, **options: Unpack[CallOptions]) -> "Call[P, R_co]":
        """Add more options, or replace some."""
        return Call(self._handler, self._options | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run[R_co]":
        """Have a worker call the function with these arguments."""
        request = self._request(args, kwargs)
        return self._scheduler().enqueue(request, connection=self._options.get("connection"))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Run[R_co]":
        """Like `enqueue`, without blocking the event loop. A `connection` must be async."""
        request = self._request(args, kwargs)
        if Call._has_found_scheduler:
            scheduler = self._scheduler()
        else:
            # The first time, this imports the store's libraries, and may open a SQLite file.
            import asyncio

            scheduler = await asyncio.to_thread(self._scheduler)
        return await scheduler.aenqueue(request, connection=self._options.get("connection"))

    def request(self, /, *args: P.args, **kwargs: P.kwargs) -> RunRequest[R_co]:
        """Describe a run without making it, for `context.enqueue` or `enqueue_many`."""
        for name in ("connection", "scheduler"):
            if self._options.get(name) is not None:
                raise InvalidInput(
                    f"a request cannot carry {name}=; leave it out of using(), and write "
                    "scheduler.enqueue(request, connection=...)"
                )
        return self._request(args, kwargs)

    def _request(self, args: tuple[object, ...], kwargs: dict[str, object]) -> RunRequest[R_co]:
        handler = self._handler
        options: dict[str, Any] = dict(self._options)
        options.pop("connection", None)
        options.pop("scheduler", None)
        try:
            data = handler.parameters.to_plain(handler.parameters.by_name(args, kwargs), exact=True)
        except InvalidInput:
            for name in sorted(kwargs.keys() & CallOptions.__optional_keys__):
                if not handler.parameters.takes(name):
                    raise InvalidInput(
                        f"{handler.name} has no parameter {name!r}; "
                        f"to set the option, write using({name}=...) before the call"
                    ) from None
            raise
        return RunRequest(data, handler=handler, **options)

    def _scheduler(self) -> "Scheduler":
        # Imported here, so that a worker loads no database library until a handler enqueues.
        from dispatcher.scheduler.default import scheduler_for

        scheduler = scheduler_for(self._options.get("scheduler"), self._handler.name)
        if not Call._has_found_scheduler:
            Call._has_found_scheduler = True
        return scheduler
