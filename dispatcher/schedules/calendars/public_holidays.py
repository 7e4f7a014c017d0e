"""Public and market holidays, from the `holidays` package."""

import re
from datetime import date
from functools import lru_cache
from itertools import islice
from typing import Any

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.zones import DAY, to_day
from dispatcher.schedules.calendars.rules import WholeDays
from dispatcher.schedules.parsing import listed

_MOST_NAMED = 4


class Holidays(WholeDays):
    def __init__(self, code: str) -> None:
        super().__init__(lambda day: day in holidays_in(code, day.year), work_per_year=300)
        self._code = code

    @property
    def all_over(self) -> int | None:
        last_year = getattr(_table(self._code.partition("-")[0]), "end_year", None)
        return last_year and to_day(date(last_year + 1, 1, 2)) * DAY

    def note_for(self, year: int) -> str | None:
        """Some countries' own lists are complete for nobody, since every part adds to them."""
        code, shared = self._code, holidays_in(self._code, year)
        parts = [] if "-" in code else [f"{code}-{part}" for part in _table(code).subdivisions]
        if not parts or not all(holidays_in(part, year) - shared for part in parts):
            return None
        named = parts if len(parts) <= _MOST_NAMED else [*parts[:_MOST_NAMED], "another"]
        return (
            f"{code} alone lacks some holidays of every part of the country; "
            f"name the part: {listed(named, 'or')}."
        )


def parse_holidays(value: object) -> str:
    """The canonical code of a country ("US"), a part of one ("DE-BY") or a market ("NYSE")."""
    if not isinstance(value, str):
        raise InvalidInput(
            f'holidays is {short_repr(value)}; give one code, such as "US", "DE-BY" or "NYSE", '
            "and a calendar to each further one"
        )
    return _canonical(value)


@lru_cache(maxsize=256)
def _canonical(value: str) -> str:
    from holidays.registry import COUNTRIES, FINANCIAL

    place, dash, part = (piece.strip() for piece in value.upper().partition("-"))
    codes = {code: entry[1] for entry in COUNTRIES.values() for code in entry[1:]}
    codes |= {code: code for entry in FINANCIAL.values() for code in entry[1:]}
    if place not in codes:
        by_name = {entry[0].upper(): entry[1] for entry in COUNTRIES.values()}
        by_name |= {
            name.upper(): f"GB-{part}" for name, part in _table("GB").subdivisions_aliases.items()
        }
        named = by_name.get(place.replace(" ", "")) or by_name.get(place)
        meant = [named] if named else _parts_called(value, codes)
        hint = (
            f"; did you mean {listed([*map(repr, meant)], 'or')}?"
            if meant
            else did_you_mean(place, codes)
        )
        raise InvalidInput(
            f'holidays {short_repr(value)} is unknown; use a country such as "US", a part of one '
            f'such as "DE-BY", or a market such as "NYSE"{hint}'
        )
    if not dash:
        return codes[place]
    entity, parts = _table(codes[place]), _parts_of(codes[place])
    if part not in parts:
        allowed = f"one of {', '.join(entity.subdivisions)}, or " if parts else ""
        raise InvalidInput(
            f"holidays {short_repr(value)} names no part of {place}; use {allowed}{place} alone"
        )
    return f"{codes[place]}-{parts[part]}"


def _parts_called(value: str, codes: dict[str, str]) -> list[str]:
    """The codes that "us_ca", "NY" or "Texas" may stand for."""
    from holidays.registry import COUNTRIES

    name = " ".join(re.split(r"[\s_/.:,]+", value.strip().upper()))
    place, _, part = name.partition(" ")
    if place in codes and part in (parts := _parts_of(codes[place])):
        return [f"{codes[place]}-{parts[part]}"]
    # Americans are the likeliest to leave their country out.
    countries = sorted((entry[1] for entry in COUNTRIES.values()), key=lambda code: code != "US")
    found = (f"{each}-{parts[name]}" for each in countries if name in (parts := _parts_of(each)))
    return list(islice(found, _MOST_NAMED))


def _parts_of(place: str) -> dict[str, str]:
    entity = _table(place)
    parts = {name.upper(): code for name, code in entity.subdivisions_aliases.items()}
    return parts | {code.upper(): code for code in entity.subdivisions}


@lru_cache(maxsize=1024)
def holidays_in(code: str, year: int) -> frozenset[date]:
    """A year's holidays, with the days on which they are observed."""
    place, _, part = code.partition("-")
    return frozenset(_table(place, subdiv=part or None, years=year))


def _table(place: str, **options: object) -> Any:
    import holidays

    return getattr(holidays, place)(**options)
