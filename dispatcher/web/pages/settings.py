"""The pages on which a viewer gives a token, or chooses a time zone."""

from functools import cache
from urllib.parse import quote
from zoneinfo import available_timezones

from fastapi import APIRouter, Request, Response

from dispatcher.common.errors import InvalidInput
from dispatcher.common.zones import parse_zone
from dispatcher.web.pages import zones
from dispatcher.web.pages.notices import go_to
from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs

router = APIRouter()

_YEAR = 365 * 24 * 3600


@router.get("/unlock")
@needs("nothing")
def unlock(request: Request, back: str = "/") -> Response:
    return page(request, "unlock.html", live=False, back=back)


@router.get("/zone")
@needs("nothing")
def zone(request: Request, back: str = "/", name: str | None = None) -> Response:
    """This is not a POST, since a viewer with no token may choose a zone too."""
    problem = None
    try:
        if name is not None:
            response = go_to(request, back)
            if name.strip():
                chosen = quote(str(parse_zone(name)), safe="")
                response.set_cookie(zones.CHOSEN, chosen, _YEAR, samesite="lax")
            else:
                response.delete_cookie(zones.CHOSEN)
            return response
    except InvalidInput as error:
        problem = str(error)
    shown = {"back": back, "name": name or "", "names": _names(), "problem": problem}
    return page(request, "zone.html", False, **shown)


@cache
def _names() -> list[str]:
    return ["UTC", *sorted(name for name in available_timezones() if "/" in name)]
