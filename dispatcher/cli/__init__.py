"""The `dispatcher` command, which reads its options, calls `Scheduler` and prints the answer."""


def main() -> None:
    from dispatcher.cli.app import app

    app(prog_name="dispatcher")
