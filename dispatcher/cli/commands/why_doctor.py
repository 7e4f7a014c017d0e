"""Commands that find out what is wrong: why, and doctor."""

from typing import Annotated

import typer

from dispatcher.cli.options import Db, Json, open_scheduler
from dispatcher.cli.output import answer, print_json, say
from dispatcher.common.masking import masked
from dispatcher.process.options import Broker, Namespace


def why(
    key: Annotated[
        str, typer.Argument(metavar="KEY", help="A trigger, a job, a feed, or a run's id or key.")
    ],
    at: Annotated[
        str | None,
        typer.Option(
            "--at",
            metavar="TIME",
            help="In the trigger's zone: 03:00, 'yesterday 03:00', '2h ago', 2027-01-31 or "
            "2027-01-31T03:00. A date sums up its day. Default: the last time that it was due.",
        ),
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Say why something ran or didn't, and what to do.

    Example: dispatcher why ops/nightly --at 23:30
    """
    with open_scheduler(db) as scheduler:
        told = scheduler.why(key, at)
    answer(as_json, [told], *masked([*told.lines, "", told.advice]))


def doctor(
    db: Db = None, broker: Broker = None, namespace: Namespace = None, as_json: Json = False
) -> None:
    """Check the store, broker, schedulers and workers.

    It changes nothing, and exits with 1 if it finds a problem. Warnings don't count.

    Example: dispatcher doctor
    """
    with open_scheduler(db, broker, namespace=namespace) as scheduler:
        findings = scheduler.doctor()
    if as_json:
        print_json(*findings)
    else:
        width = max(len(finding.check) for finding in findings)
        for finding in findings:
            level = "PROBLEM" if finding.level == "problem" else finding.level
            say(f"{level:<7}  {finding.check:<{width}}  {masked(finding.message)}")
            if finding.advice:
                say(f"{'':<{width + 11}}{finding.advice}")
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)
