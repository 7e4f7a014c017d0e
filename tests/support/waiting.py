"""Wait for a condition instead of sleeping and hoping."""

import time


def wait_until(condition, timeout=30, what=None):
    """Call `condition` until it returns something truthy, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            subject = what or getattr(condition, "__qualname__", "a condition")
            raise TimeoutError(f"waited {timeout} s for {subject}; last saw {value!r}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
