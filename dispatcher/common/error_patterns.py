"""Gives errors that differ only in ids, numbers and addresses one pattern, to group them by."""

import re
from functools import lru_cache

_LONGEST = 200
_VARIES = re.compile(r"(?<![\w@.-])[A-Za-z_.-]*+[0-9@][\w@.-]*+", re.ASCII)
_BEFORE_A_CODE = re.compile(r"(http|status|code|errno|error|answered|returned)\W{1,3}$", re.I)
_ALL_FOURS = str.maketrans("0123456789", "4" * 10)
_STATUS_LINE = re.compile(r"[45][0-9]{2} [A-Z]")


def pattern_of(error: str | None) -> str:
    error = error or "no error was given"
    # A flood of errors differs mostly in digits. If none of them is kept, they share this answer.
    shared = _pattern(error.translate(_ALL_FOURS))
    return _pattern(error) if "4" in shared else shared


@lru_cache(maxsize=1024)
def _pattern(error: str) -> str:
    line = " ".join(error.lstrip().partition("\n")[0][:1000].split())
    # An exception's name may hold a digit.
    name, colon, rest = line.partition(": ")
    kept = f"{name}{colon}" if rest and " " not in name else ""
    return (kept + _VARIES.sub(_unless_a_code, line[len(kept) :]))[:_LONGEST].strip()


def _unless_a_code(match: re.Match[str]) -> str:
    """A 404 and a 502 have different causes."""
    line, start = match.string, match.start()
    is_code = len(match[0]) <= 3 and (
        _STATUS_LINE.match(line, start) or _BEFORE_A_CODE.search(line, max(0, start - 12), start)
    )
    return match[0] if is_code else "…"
