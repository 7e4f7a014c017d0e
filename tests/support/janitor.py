"""Kill process trees; and, run as a program, clean up after an owner that died without doing so.

The program reads from its standard input, which closes however the owner ends. Each line lists the
processes that are running now, so a process id that was freed is never signalled.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path


def living_processes():
    """Map each process to its parent. Zombies hold no port or file, so they count as gone."""
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    rows = (line.split() for line in listing.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def family(pid):
    """Return `pid` and its descendants, which may have left its process group."""
    parents = living_processes()
    members = [pid]
    for member in members:
        members.extend(child for child, parent in parents.items() if parent == member)
    return members


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def kill_family(pid):
    """SIGKILL a process and its descendants, and return once they are gone."""
    send([pid], signal.SIGSTOP)  # So that it forks no more while we list them.
    members = family(pid)
    send(members, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while living_processes().keys() & members:
        if time.monotonic() > deadline:
            raise TimeoutError(f"processes {members} outlived SIGKILL")
        time.sleep(0.02)


def release_shared_memory(folder):
    """A killed PostgreSQL strands one System V segment, whose id ends line 7 of its pid file."""
    with contextlib.suppress(FileNotFoundError, IndexError):
        pid_file = Path(folder, "data", "postmaster.pid")
        segment = pid_file.read_text().splitlines()[6].split()[-1]
        subprocess.run(["ipcrm", "-m", segment], capture_output=True)
        pid_file.unlink()


def clean_up_at_end_of_input(folder):
    running = []
    for line in sys.stdin:
        running = line.split()
    for pid in running:
        kill_family(int(pid))
    release_shared_memory(folder)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    clean_up_at_end_of_input(sys.argv[1])
