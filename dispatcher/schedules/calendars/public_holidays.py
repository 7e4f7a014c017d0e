"""Public and market holidays, from the `holidays` package."""

from datetime import date
from functools import lru_cache

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr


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
    import holidays
    from holidays.registry import COUNTRIES, FINANCIAL

    place, dash, part = (piece.strip() for piece in value.upper().partition("-"))
    codes = {code: entry[1] for entry in COUNTRIES.values() for code in entry[1:]}
    codes |= {code: code for entry in FINANCIAL.values() for code in entry[1:]}
    if place not in codes:
        by_name = {entry[0].upper(): entry[1] for entry in COUNTRIES.values()}
        named = by_name.get(place.replace(" ", ""))
        hint = f"; did you mean {named!r}?" if named else did_you_mean(place, codes)
        raise InvalidInput(
            f'holidays {short_repr(value)} is unknown; use a country such as "US", a part of one '
            f'such as "DE-BY", or a market such as "NYSE"{hint}'
        )
    if not dash:
        return codes[place]
    entity = getattr(holidays, codes[place])()
    parts = {name.upper(): code for name, code in entity.subdivisions_aliases.items()}
    parts |= {code.upper(): code for code in entity.subdivisions}
    if part not in parts:
        allowed = f"one of {', '.join(entity.subdivisions)}, or " if parts else ""
        raise InvalidInput(
            f"holidays {short_repr(value)} names no part of {place}; use {allowed}{place} alone"
        )
    return f"{codes[place]}-{parts[part]}"


@lru_cache(maxsize=1024)
def holidays_in(code: str, year: int) -> frozenset[date]:
    """A year's holidays, with the days on which they are observed."""
    import holidays

    place, _, part = code.partition("-")
    return frozenset(getattr(holidays, place)(subdiv=part or None, years=year))
