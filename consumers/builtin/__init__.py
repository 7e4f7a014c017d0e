"""Ready-made handlers. Each exists only on a worker whose options allow it something."""

from collections.abc import Sequence

from dispatcher.handlers.registry import handler


def load_builtin_handlers(programs: Sequence[str], hosts: Sequence[str], grace: float) -> None:
    if programs:
        from consumers.builtin.programs import ProgramRunner

        handler(ProgramRunner(programs, grace).run_program, name="dispatcher.run_program")
    if hosts:
        from consumers.builtin.urls import UrlCaller

        handler(UrlCaller(hosts).call_url, name="dispatcher.call_url")
