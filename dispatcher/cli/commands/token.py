"""Commands that create, list and revoke named tokens."""

from typing import Annotated

import typer

from dispatcher.cli.options import Db, Json, open_scheduler
from dispatcher.cli.output import answer, note, print_listing, time_text
from dispatcher.cli.tables import Table
from dispatcher.operations import tokens
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.tokens import TokenRecord

commands = typer.Typer(
    rich_markup_mode=None,
    help="""Create, list and revoke tokens for the API and the dashboard.

    Example: dispatcher token create billing-app --role enqueue --only 'billing/*'
    """,
)

Name = Annotated[str, typer.Argument(metavar="NAME", help="The change log shows this name.")]


@commands.command("create")
def create(
    name: Name,
    role: Annotated[
        str, typer.Option("--role", metavar="ROLE", help="read, enqueue, operate or admin.")
    ],
    only: Annotated[
        str | None,
        typer.Option("--only", metavar="KEY", help="Limit it to a job, 'group/*' or tag:NAME."),
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Make a token, and print it once.

    The name user:NAME makes no token, and gives the role to that user of a trusted proxy.

    Example: dispatcher token create on-call --role operate
    """
    with open_scheduler(db) as scheduler, scheduler.store.write() as tx:
        record, token = tokens.create(tx, name, role, only)
    answer(as_json, [to_plain(record) | {"token": token}], *filter(None, [token]))
    if not as_json:
        keep = " Keep the token now: it cannot be shown again." if token else ""
        note(f"{record.name} has the role {record.role}, for {record.only or 'every job'}.{keep}")


@commands.command("list")
def list_(db: Db = None, as_json: Json = False) -> None:
    """List the tokens' names and roles.

    Example: dispatcher token list
    """
    with open_scheduler(db) as scheduler, scheduler.store.read() as tx:
        found = tokens.listed(tx)
    table = Table(["NAME", "ROLE", "CREATED (UTC)", "ONLY"])
    print_listing(
        as_json, [found], table, _row, "No tokens yet; `dispatcher token create` adds one."
    )


@commands.command("revoke")
def revoke(name: Name, db: Db = None, as_json: Json = False) -> None:
    """Revoke a token at once, given its name or the token itself.

    Example: dispatcher token revoke on-call
    """
    with open_scheduler(db) as scheduler, scheduler.store.write() as tx:
        record = tokens.revoke(tx, name)
    answer(as_json, [record], f"Revoked {record.name}.")


def _row(token: TokenRecord) -> list[str | None]:
    return [token.name, token.role, time_text(token.created_at), token.only]
