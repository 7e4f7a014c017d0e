"""What the system lets this process use: processors, open files and memory."""

import logging
import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from dispatcher.common.errors import InvalidInput, short_repr

log = logging.getLogger(__name__)

# For the broker, logs, modules and the like.
SPARE_FILES = 256

_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([KMG])(i?)B?", re.IGNORECASE)


def usable_processors(root: Path = Path("/")) -> int:
    """Count the cores that we may run on, or fewer if a container's quota allows only those."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min([cores or 1, *map(math.ceil, _quotas(root))]))


def _quotas(root: Path) -> list[float]:
    """Return the processor quotas of our control group and of those above it."""
    quotas = []
    lines = []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for line in lines:
        _, controllers, group = line.split(":", 2)
        # Version 2 names no controllers.
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        path = Path(group.lstrip("/"))
        for each in (path, *path.parents):
            folder = root / "sys/fs/cgroup" / controllers / each
            # With no limit, the quota is "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if int(quota) > 0:
                    quotas.append(int(quota) / int(period))
    return quotas


def allow_open_files(concurrency: int, for_each: int) -> None:
    """Raise the limit on open files to suit the concurrency, and warn if that is not allowed."""
    if sys.platform == "win32":
        return
    import resource

    needed = concurrency * for_each + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # A job may well open more than one, so first ask for room to spare.
    for wanted in (4 * needed, needed) if needed > soft / 2 else ():
        wanted = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                soft = wanted
    if 0 <= soft < needed:
        log.warning(
            "this process may open only %d files and sockets, too few for a concurrency of %d; "
            "raise the limit to %d or more, with `ulimit -n` or systemd's LimitNOFILE",
            *(soft, concurrency, needed),
        )


def resident_bytes() -> int:
    """Return the memory that this process holds, or where that is unknown, the most it has held."""
    import resource

    try:
        with open("/proc/self/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * resource.getpagesize()
    except OSError:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024


def parse_size(text: str, name: str) -> int:
    """Read a size such as 500MB or 2GiB as bytes."""
    found = _SIZE.fullmatch(text.strip()) if isinstance(text, str) else None
    if found is None or not float(found[1]):
        raise InvalidInput(f"{name} is {short_repr(text)}; give a size such as 500MB or 2GiB")
    power = "KMG".index(found[2].upper()) + 1
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)
