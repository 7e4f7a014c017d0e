"""The `dispatcher` command: a thin front on `Scheduler`."""


def main() -> None:
    from dispatcher.cli.app import app

    app(prog_name="dispatcher")
