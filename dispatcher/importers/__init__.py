"""Other schedulers' definitions as a schedule file, with a note on all that differs."""
