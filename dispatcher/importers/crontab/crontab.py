"""Imports a crontab as jobs for `dispatcher.run_program`. Each command still goes to a shell."""

import re
import shlex
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import PurePath, PurePosixPath

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.importers.crontab.parser import (
    Comment,
    Job,
    Setting,
    Unreadable,
    parse_crontab,
    split_input,
)
from dispatcher.importers.crontab.times import cron_expression, cron_zone
from dispatcher.importers.crontab.users import USER_AND_COMMAND, has_user_field, may_be_user
from dispatcher.importers.differences import clock_change_notes
from dispatcher.importers.draft import Draft, Entry, Imported, NotCarried
from dispatcher.protocol.topology import DEFAULT_QUEUE, checked_name
from dispatcher.schedules import Cron, parse_zone

MAX_SETTINGS_LENGTH = 16_384

_DEFAULT_SHELL = "/bin/sh"
_BOURNE_SHELLS = frozenset({"sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"})
_MAIL_SETTINGS = frozenset({"MAILTO", "MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"})
# A job is named after its program. This matches what may come first, such as `cd x &&` or `nice`.
_PRELUDE = re.compile(
    r"(cd|test|\[|sleep|command|source|\.)\s[^;&|]*[;&|]+\s*|[({]\s*|-\S*\s+"
    r"""|(export\s+)?\w+=("[^"]*"|'[^']*'|[^\s;&])*[\s;&]*"""
    r"|(\S*/)?(env|nice|ionice|exec|sudo|sh|bash|python[0-9.]*|php|perl|ruby|node)\s+|[0-9]+\s+"
)


def import_crontab(
    content: bytes,
    now: datetime,
    *,
    timezone: str | None = None,
    system: bool | None = None,
    path: PurePath | None = None,
    group: str = "cron",
    queue: str | None = None,
) -> Imported:
    """Import a crontab. `system` says whether lines have a user field, and None means guess."""
    lines = list(parse_crontab(content))
    jobs = [line for line in lines if isinstance(line, Job)]
    if not jobs:
        for line in lines:
            if isinstance(line, Unreadable):
                raise InvalidInput(f"line {line.line}: {line.reason}")
        raise InvalidInput("it has no jobs; give a crontab, such as the output of `crontab -l`")
    draft = Draft("Imported from a crontab.", now)
    if is_guessed := system is None:
        system = has_user_field([job.command for job in jobs], path)
        draft.note(
            "Read as a system crontab, with a user before each command. If it isn't, pass --user."
            if system
            else "Read as a user's crontab. If a user stands before each command, pass --system."
        )
    zone = None if timezone is None else str(parse_zone(timezone))
    queue = queue and checked_name(queue, "--queue")
    reader = _Reader(draft, zone, bool(system), is_guessed, group, queue)
    for line in lines:
        try:
            if isinstance(line, Comment):
                draft.closing_comments.append(line.text)
            elif isinstance(line, Unreadable):
                raise InvalidInput(line.reason)
            elif isinstance(line, Setting):
                reader.set(line)
            else:
                reader.add(line)
        except InvalidInput as error:
            draft.leave_out(f"line {line.line}", str(error), is_faulty=True)
    reader.explain_workers()
    return draft.finish()


@dataclass
class _Reader:
    """Holds the settings in force, since each applies to the lines below it."""

    draft: Draft
    machine_zone: str | None
    system: bool
    is_guessed: bool
    group: str
    queue: str | None
    cron_zone: str | None = None
    jitter: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    #: The shells that each queue's worker must allow, by queue and user.
    shells: dict[tuple[str, str | None], set[str]] = field(default_factory=dict)

    def set(self, setting: Setting) -> None:
        name, value, place = setting.name, setting.value, f"Line {setting.line}"
        if name == "CRON_TZ":
            self.cron_zone = value or None  # A wrong one leaves out the triggers below it.
            self.draft.note("CRON_TZ is followed, as cronie does. Debian's cron ignores it.")
        elif name == "RANDOM_DELAY":
            if not re.fullmatch("[0-9]{1,4}", value):
                raise InvalidInput(f"RANDOM_DELAY is {short_repr(value)}; give a number of minutes")
            self.jitter = f"{int(value)}m" if int(value) else None
            self.draft.note(f"{place}: RANDOM_DELAY became jitter, which differs for each fire.")
        elif name in _MAIL_SETTINGS:
            self.draft.note(f"{place}: {name} is not carried over. To be told, add on_failure.")
        elif not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            self.draft.note(
                f"{place}: {short_repr(name)} is not carried over; a shell can't set it."
            )
        else:
            variables = self.variables | {name: value}
            if sum(len(k) + len(v) for k, v in variables.items()) > MAX_SETTINGS_LENGTH:
                raise InvalidInput(
                    f"the variables come to over {MAX_SETTINGS_LENGTH:,} characters; "
                    f"set {name} in the worker's environment"
                )
            self.variables = variables
            self.draft.note(
                "Variables are exported at the start of each command. Whoever can see jobs can "
                "read them, so move secrets to the worker's environment."
            )
            if name == "TZ":
                self.draft.note(f"{place}: TZ applies to the commands, not to the times of fires.")
            if "$" in value or value.startswith("~"):
                self.draft.note(f"{place}: $ and ~ in {name} are not expanded, as in most crons.")

    def add(self, line: Job) -> None:
        user, text = self._user_and_command(line.command)
        command, stdin = split_input(text)
        place, name = f"line {line.line}", _name_for(command)
        queue = self.queue or DEFAULT_QUEUE
        if user:
            queue = checked_name(f"{self.queue or 'cron'}-{user}", "the user's queue")
        job = self.draft.add("jobs", self.group, name, place, named=False)
        job.comments, self.draft.closing_comments = self.draft.closing_comments, []
        if self.is_guessed and not self.system and may_be_user(text):
            job.notes.append(
                f"{text.split()[0]!r} is read as a program. If it is a user, pass --system."
            )
        shell, script = self._script(command)
        self.shells.setdefault((queue, user), set()).add(shell)
        # A worker finds "sh" whether it allows that or /bin/sh.
        data: dict[str, object] = {"args": [shell.removeprefix("/bin/"), "-c", script]}
        if stdin is not None:
            data["stdin"] = stdin
            job.notes.append(
                r"As in cron, the text after % is the command's input. A plain % is written \%."
            )
        if "\\\\" in text:
            job.notes.append(r"\\ reaches the shell as it is. Debian's cron makes it one \.")
        job.fields = {
            "handler": "dispatcher.run_program",
            "queue": None if queue == DEFAULT_QUEUE else queue,
            "recover": False,
            "data": data,
        }
        trigger = self.draft.add("triggers", self.group, name, place, named=False)
        trigger.fields = {"job": job.key}
        try:
            self._time(trigger, line.times)
        except NotCarried as reason:
            trigger.left_out_because = str(reason)
        except InvalidInput as error:
            trigger.left_out_because, trigger.is_faulty = str(error), True
            # With a field too few, the command would start at the wrong word.
            job.left_out_because = "The times on its line can't be read."

    def explain_workers(self) -> None:
        for (queue, user), shells in self.shells.items():
            options = [] if queue == DEFAULT_QUEUE else ["--queue", queue]
            options += [word for shell in sorted(shells) for word in ("--allow-program", shell)]
            self.draft.note(
                f"As {user or 'the owner of the crontab'}, on its host, run: "
                f"dispatcher worker {shlex.join(options)}"
            )
        self.draft.note(
            "Allowing a shell lets anyone who can define a job, or publish to the queue, run any "
            "command as that user."
        )
        self.draft.note(
            "Commands get the worker's environment, not cron's. Their output is kept with the "
            "run, not mailed, and what they leave running in the background is killed."
        )
        self.draft.note(
            'As in cron, a missed fire is not made up (misfire = "skip") and an interrupted '
            "command is not run again (recover = false). Remove those lines to have both."
        )

    def _user_and_command(self, text: str) -> tuple[str | None, str]:
        if re.match(r"[*?](/[0-9]+)?\s", text):
            raise InvalidInput("it has more than five time fields; cron has no seconds or years")
        if not self.system:
            return None, text
        if not (match := USER_AND_COMMAND.fullmatch(text)):
            raise InvalidInput(
                "a system crontab needs a user and then a command; add the user, or pass --user"
            )
        return match[1], match[2]

    def _script(self, command: str) -> tuple[str, str]:
        """The shell and its script, which exports the variables since `env` can't set most."""
        shell = self.variables.get("SHELL") or _DEFAULT_SHELL
        if PurePosixPath(shell).name not in _BOURNE_SHELLS:
            shell, command = _DEFAULT_SHELL, f"exec {shlex.join([shell, '-c', command])}"
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self.variables.items()]
        # Cron starts each command in the home folder.
        return shell, "; ".join([*exports, "cd || exit", command])

    def _time(self, trigger: Entry, times: str) -> None:
        expression = cron_expression(times, trigger.notes)
        zone = cron_zone(self.cron_zone, trigger.notes) if self.cron_zone else self.machine_zone
        if zone is None:
            self.draft.note(
                "UTC was assumed for times with no CRON_TZ. Cron uses its host's zone; "
                "name that with --timezone."
            )
        elif self.cron_zone is None:
            self.draft.note(f"Times with no CRON_TZ are read in {zone}, from --timezone.")
        schedule = Cron(expression, timezone=zone, dialect="unix")
        # For a fixed time of day, cron treats clock changes as Dispatcher does.
        if any(part.startswith("*") for part in expression.split()[:2]):
            theirs = "With * in the minute or hour, cron just follows the clock."
            trigger.notes += clock_change_notes(schedule, self.draft.now, theirs)
        trigger.fields |= {
            "cron": expression,
            "timezone": zone or "UTC",
            "misfire": "skip",
            "jitter": self.jitter,
        }


def _name_for(command: str) -> str:
    """Name a job after its program, so that its key stays the same when lines move."""
    start = 0
    while prelude := _PRELUDE.match(command, start):
        start = prelude.end()
    program = re.split(r"[\s;&|<>)]", command[start:], maxsplit=1)[0]
    return "-".join(re.findall(r"\w+", PurePosixPath(program).stem))[:60] or "command"
