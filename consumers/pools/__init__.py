"""Where handlers run: on this process's threads, or in child processes."""
