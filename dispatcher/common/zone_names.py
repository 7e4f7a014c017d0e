"""What people call time zones: IANA and Windows names, offsets and abbreviations.

The tables are tzdata's and icalendar's. Each is loaded only when a name needs it.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import cache
from itertools import chain
from zoneinfo import ZoneInfo

WESTMOST, _EASTMOST = timedelta(hours=-12), timedelta(hours=14)

_OFFSET = r"(?:utc|gmt)? ?([-+\u2212]) ?([0-9]{1,2})(?::?([0-5][0-9]))?"
_FILLER = ("standard", "daylight", "summer", "saving", "savings", "time", "us", "canada")
# A far-off year shows each zone's standing rules, whatever the date is today.
_SEASONS = (datetime(2100, 1, 15), datetime(2100, 7, 15))
_MOST_HINTS = 4


def find_zone(name: str) -> tzinfo | None:
    """The zone that a name or an offset stands for. "GMT+2" is two hours ahead of UTC."""
    folded = name.casefold()
    if folded in ("utc", "etc/utc", "z"):
        return UTC
    if folded in _iana_names():
        return ZoneInfo(_iana_names()[folded])
    if (offset := read_offset(name)) is not None:
        return timezone(offset) if WESTMOST <= offset <= _EASTMOST else None
    return ZoneInfo(_windows_names()[folded]) if folded in _windows_names() else None


def read_offset(text: str) -> timedelta | None:
    """Read text such as "+02:00", "-0330" or "GMT+2"."""
    if not (match := re.fullmatch(_OFFSET, text.lower())):
        return None
    size = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    return size if match[1] == "+" else -size


def zone_hint(name: str) -> str:
    """Return "; did you mean ...?" for a name that is no zone's, or nothing."""
    words = re.findall(r"[^\W\d]+", name[:200].casefold())
    if len(words) == 1 and len(name) <= 4 and (users := _places_called(name.upper())):
        return f"; did you mean {' or '.join(map(repr, users[:_MOST_HINTS]))}?"
    words = [word for word in words if word not in ("utc", "gmt", "etc")]
    region = " ".join(word for word in words if word not in _FILLER)
    # Abbreviations and offsets that look alike are hours apart, so only places are offered.
    places = {key: known for key, known in _iana_names().items() if re.match("(?!etc).*/", key)}
    cities = {key.rpartition("/")[2]: known for key, known in places.items()}
    pairs = ["_".join(words[index : index + 2]) for index in range(len(words))]
    in_name = (cities[word] for word in ("_".join(words), *pairs, *words) if word in cities)
    places |= cities
    alike = (places[key] for key in get_close_matches(name[:200].casefold(), places, 1, 0.8))
    meant = _windows_names().get(f"{region} standard time") or next(chain(in_name, alike), None)
    return f"; did you mean {meant!r}?" if meant else ""


def abbreviated(abbreviation: str, wall: datetime) -> dict[timedelta | None, str]:
    """Each offset that an abbreviation has at a wall time, with a place that has it then.

    None stands for the best known place, if that has another abbreviation at the time.
    """
    found: dict[timedelta | None, str] = {}
    for place in _places_using(abbreviation):
        if (moment := as_abbreviated(wall, abbreviation, ZoneInfo(place))) or not found:
            found.setdefault(moment.utcoffset() if moment else None, place)
    return found


def as_abbreviated(wall: datetime, abbreviation: str, zone: tzinfo) -> datetime | None:
    """A wall time in a zone, if the zone has this abbreviation then. That settles a repeat."""
    readings = (wall.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    return next((each for each in readings if str(each.tzname()).upper() == abbreviation), None)


def _places_called(abbreviation: str) -> list[str]:
    """One place for each way in which the users of an abbreviation set their clocks."""
    # "ET" is short for both EST and EDT.
    standard = re.sub("^(.)T$", r"\1ST", abbreviation)
    by_offsets: dict[object, str] = {}
    for place in _places_using(standard):
        by_offsets.setdefault(tuple(map(ZoneInfo(place).utcoffset, _SEASONS)), place)
    return list(by_offsets.values())


def _places_using(abbreviation: str) -> list[str]:
    """The best known come first: those that Windows names with these initials, then its others."""
    initials = abbreviation.replace("DT", "ST").casefold()
    is_namesake = {
        place: "".join(word[0] for word in name.split()) == initials
        for name, place in _windows_names().items()
    }
    users = _abbreviations().get(abbreviation, ())
    return sorted(users, key=lambda place: (-is_namesake.get(place, -1), place))


@cache
def _abbreviations() -> dict[str, set[str]]:
    users: dict[str, set[str]] = {}
    for place in _places():
        for name in map(ZoneInfo(place).tzname, _SEASONS):
            users.setdefault(str(name).upper(), set()).add(place)
    return users


@cache
def _places() -> list[str]:
    return [line.split()[2] for line in _tzdata("zoneinfo/zone.tab") if not line.startswith("#")]


@cache
def _iana_names() -> dict[str, str]:
    # The machine's own list would include "localtime", which differs from host to host.
    return {name.casefold(): name for name in _tzdata("zones")}


@cache
def _windows_names() -> dict[str, str]:
    from icalendar.timezone.windows_to_olson import WINDOWS_TO_OLSON

    return {name.casefold(): place for name, place in WINDOWS_TO_OLSON.items()}


def _tzdata(path: str) -> list[str]:
    # This import is slow, and most workers never need it.
    from importlib.resources import files

    return files("tzdata").joinpath(path).read_text(encoding="utf-8").splitlines()
