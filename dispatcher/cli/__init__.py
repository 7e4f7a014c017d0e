"""The `dispatcher` command: a thin front on `Scheduler`."""


def main() -> None:
    # Not at the top: a worker's child processes import this module, and need no command line.
    from dispatcher.cli.app import app

    app(prog_name="dispatcher")
