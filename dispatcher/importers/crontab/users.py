"""Tells whether a crontab has a user before each command, which its syntax doesn't say."""

import re
import shutil
from collections.abc import Sequence
from pathlib import PurePath

USER_AND_COMMAND = re.compile(r"([A-Za-z_][\w.-]*)\s+([^\s<>|&;-].*)")

# No program has one of these names.
_SURELY_USERS = frozenset({"root", "www-data", "nobody"})
# These commonly start a command, and may be followed by a program or a script.
_PROGRAM = (
    r"(cd|test|source|exec|command|export|eval|if|for|echo|sleep|env|nice|ionice|nohup|time|timeout"
    r"|sudo|su|flock|chronic|cronic|run-one|run-parts|setsid|(ba|da|k|z|c)?sh|(python|php)[0-9.]*"
    r"|perl|ruby|node|java|Rscript|pwsh|uv|poetry|pipenv|bundle|npm|npx|make|docker|curl|wget"
    r"|find|rsync|cat|cp|mv|rm|touch|chmod|chown|ls|du)\s"
)
_RUNNABLE = re.compile(rf"{_PROGRAM}|[\[(]|\S*/s?bin/\S|\S+\.(sh|py|pl|rb|php)(\s|$)")


def has_user_field(commands: Sequence[str], path: PurePath | None) -> bool:
    fitting = [match for match in map(_fit, commands) if match]
    if any(match[1] in _SURELY_USERS for match in fitting):
        return True
    # A project may keep a user's crontab under such a path too, so the lines must agree.
    in_place = path and (path.parent.name == "cron.d" or path.parts[-2:] == ("etc", "crontab"))
    telling = fitting if in_place else [match for match in fitting if _RUNNABLE.match(match[2])]
    return len(telling) > len(commands) - len(fitting)


def may_be_user(command: str) -> bool:
    match = _fit(command)
    if not match or shutil.which(match[1]):
        return False
    return match[2].startswith("/") or bool(_RUNNABLE.match(match[2]))


def _fit(command: str) -> re.Match[str] | None:
    is_program = re.match(rf"{_PROGRAM}|\S+\.(sh|py|pl|rb|php)\s", command)
    return None if is_program else USER_AND_COMMAND.fullmatch(command)
