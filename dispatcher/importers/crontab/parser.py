"""The lines of a crontab, read by the rules that Vixie cron and its descendants share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dispatcher.common.errors import InvalidInput

_SETTING = re.compile(r"""(?P<name>"[^"=]+"|'[^'=]+'|[^\s=]+)\s*=\s*(?P<value>.*)""")
# In cronie, a leading "-" only keeps the job out of the system log.
_JOB = re.compile(r"-?(?P<times>@\S+|[0-9*~]\S*(?:\s+\S+){4})\s+(?P<command>\S.*)")
_ESCAPE_OR_PERCENT = re.compile(r"(\\.|%)")


@dataclass(frozen=True, slots=True)
class Comment:
    line: int
    text: str


@dataclass(frozen=True, slots=True)
class Setting:
    line: int
    name: str
    value: str


@dataclass(frozen=True, slots=True)
class Job:
    line: int
    times: str
    #: In a system crontab this starts with the user.
    command: str


@dataclass(frozen=True, slots=True)
class Unreadable:
    line: int
    reason: str


def parse_crontab(content: bytes) -> Iterator[Comment | Setting | Job | Unreadable]:
    for number, raw in enumerate(content.splitlines(), 1):
        text = raw.decode("utf-8-sig", "replace").lstrip()
        if "\0" in text:
            raise InvalidInput(f"line {number} holds a NUL; save the crontab as UTF-8 text")
        if text.startswith("#"):
            yield Comment(number, text[1:].removeprefix(" "))
        elif "\ufffd" in text:
            yield Unreadable(number, "It is not UTF-8; save the file as UTF-8")
        elif setting := _SETTING.fullmatch(text):
            yield Setting(number, _unquoted(setting["name"]), _unquoted(setting["value"].rstrip()))
        elif job := _JOB.fullmatch(text):
            yield Job(number, " ".join(job["times"].split()), _trimmed(job["command"]))
        elif text.startswith("<"):
            raise InvalidInput(f"line {number} is XML, not a crontab; try `import quartz`")
        elif "\x1b" in text:
            yield Unreadable(number, "It holds a terminal's colour codes; remove them")
        elif text:
            # The line itself isn't shown, since commands hold passwords.
            yield Unreadable(
                number,
                "It is not a crontab line; write five time fields and a command, "
                "or NAME=value, all on one line, and start a comment with #",
            )


def split_input(command: str) -> tuple[str, str | None]:
    r"""The first bare % ends the command and starts its input; later ones are line breaks.

    \% is a plain %, and every other backslash stays.
    """
    pieces = [""]
    for token in _ESCAPE_OR_PERCENT.split(command):
        if token == "%":
            pieces.append("")
        else:
            pieces[-1] += "%" if token == r"\%" else token
    stdin = "\n".join(pieces[1:])
    if stdin and not stdin.endswith("\n"):
        stdin += "\n"
    return pieces[0], stdin if len(pieces) > 1 else None


def _trimmed(command: str) -> str:
    """Drop trailing blanks, unless the shell or the command's input would see them."""
    trimmed = command.rstrip(" \t")
    return command if trimmed.endswith("\\") or split_input(command)[1] else trimmed


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
