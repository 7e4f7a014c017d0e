"""The `dispatcher` command, which reads its options, calls `Scheduler` and prints the answer."""

import os
import sys


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":
        # Arguments, paths and variables could hold no accent. Only a new start can change that.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])

    from dispatcher.cli.app import app
    from dispatcher.cli.output import allow_any_text

    allow_any_text()
    app(prog_name="dispatcher")
