"""Splits an rrule's text into the lines that a calendar exports: RRULE, DTSTART and the dates."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.common.errors import InvalidInput, short_repr

LONGEST_TEXT = 100_000
MOST_DATES = 2_000

_PROPERTY = re.compile(
    r"\b(DTSTART|DTEND|DURATION|RRULE|EXRULE|EXDATE|RDATE)(?= ?[;:])", re.IGNORECASE
)
_RULE_PART = re.compile(r"\b(?:FREQ|INTERVAL|BY[A-Z]+|COUNT|UNTIL|WKST)=", re.IGNORECASE)
_LINE = re.compile(
    r'(?:\s*+;\s*+(?:TZID\s*=(?P<zone>"[^"]*+"|[^:;"]++)|(?!TZID)[A-Z-]+=(?:"[^"]*+"|[^:;"]*+)))*'
    r"\s*+:(?P<values>[^;]*+);?\s*+",
    re.IGNORECASE,
)


class Written(NamedTuple):
    """A date or a time as it was written, and its line's TZID."""

    when: str
    zone: str | None


@dataclass(slots=True)
class Properties:
    rule: str = ""
    start: Written | None = None
    added: list[Written] = field(default_factory=list)
    removed: list[Written] = field(default_factory=list)


def read_properties(text: object) -> Properties:
    if not isinstance(text, str) or len(text) > LONGEST_TEXT:
        raise InvalidInput(
            f"rrule is {short_repr(text)}; give text of at most {LONGEST_TEXT:,} characters, "
            'such as "FREQ=WEEKLY;BYDAY=MO"'
        )
    bare, *named = _PROPERTY.split(text)
    found, rules = Properties(), [bare]
    for name, line in zip(map(str.upper, named[::2]), named[1::2], strict=True):
        if name == "RRULE":
            rules.append(line.strip().removeprefix(":"))
            continue
        # A rule with no "RRULE:" may follow.
        if rule := _RULE_PART.search(line):
            rules.append(line[rule.start() :])
            line = line[: rule.start()]
        if name == "RDATE":
            # A period's start is its instant.
            periods = _values(name, line)
            found.added += [each._replace(when=each.when.partition("/")[0]) for each in periods]
        elif name == "EXDATE":
            found.removed += _values(name, line)
        elif name != "DTSTART" or found.start:
            raise InvalidInput(
                f"rrule has an extra {name}; give one RRULE, at most one DTSTART, "
                "and any EXDATE and RDATE"
            )
        elif len(starts := _values(name, line)) != 1:
            raise _malformed(name, line)
        else:
            [found.start] = starts
    rules = [rule for rule in rules if rule.strip()]
    if len(rules) > 1:
        raise InvalidInput(
            f"rrule {short_repr(text)} has {len(rules)} rules; use a trigger for each"
        )
    if (dates := len(found.added) + len(found.removed)) > MOST_DATES:
        raise InvalidInput(
            f"rrule has {dates:,} dates; the limit is {MOST_DATES:,}, so use a calendar"
        )
    # With no rule, RFC 5545 takes DTSTART and the RDATEs alone.
    found.rule = "".join(rules) or ("FREQ=DAILY;COUNT=1" if found.start and found.added else "")
    return found


def _values(name: str, line: str) -> list[Written]:
    # Calendars fold long lines anywhere, even inside a zone's name.
    if not (match := _LINE.fullmatch(re.sub(r"\r?\n[ \t]", "", line))):
        raise _malformed(name, line)
    zone = match["zone"] and match["zone"].strip().strip('"')
    return [Written(when, zone) for when in "".join(match["values"].split()).split(",") if when]


def _malformed(name: str, line: str) -> InvalidInput:
    return InvalidInput(
        f"rrule's {name} {short_repr(line.strip())} is malformed; "
        f"write {name};TZID=Europe/Berlin:20270131T090000 or {name};VALUE=DATE:20270131"
    )
