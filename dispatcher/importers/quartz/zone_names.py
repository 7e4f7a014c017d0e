"""Reads the names of time zones as Java does."""

from dispatcher.importers.draft import Draft
from dispatcher.schedules import parse_zone

# These are java.time.ZoneId.SHORT_IDS.
_SHORT_IDS = {
    "ACT": "Australia/Darwin",
    "AET": "Australia/Sydney",
    "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo",
    "AST": "America/Anchorage",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare",
    "CNT": "America/St_Johns",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris",
    "EST": "Etc/GMT+5",
    "HST": "Etc/GMT+10",
    "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "MIT": "Pacific/Apia",
    "MST": "Etc/GMT+7",
    "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "SST": "Pacific/Guadalcanal",
    "VST": "Asia/Ho_Chi_Minh",
}


def zone_name(given: str, draft: Draft) -> str:
    name = str(parse_zone(_SHORT_IDS.get(given, given)))
    if given in _SHORT_IDS:
        draft.note(f"The zone {given} is written {name}, which is how Java reads it.")
    # Only Windows's names, which Quartz.NET uses, have spaces.
    elif name not in (given, "UTC") and not given.startswith("GMT") and len(given.split()) == 1:
        draft.note(f"{given!r} is read as {name}. Java doesn't know it, and used GMT.")
    return name
