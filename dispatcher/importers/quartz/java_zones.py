"""Java's names for time zones, as IANA names."""

import re

from dispatcher.importers.draft import NotCarried
from dispatcher.schedules import parse_zone

# These are java.time.ZoneId.SHORT_IDS, without EST, HST and MST, which are IANA names too.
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
    "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "MIT": "Pacific/Apia",
    "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "SST": "Pacific/Guadalcanal",
    "VST": "Asia/Ho_Chi_Minh",
}
_OFFSET = re.compile(r"GMT(?P<hours>[+-][0-9]{1,2}?)(?::?(?P<minutes>[0-9]{2}))?")


def iana_name(java_name: str, notes: list[str]) -> str:
    if offset := _OFFSET.fullmatch(java_name):
        hours = int(offset["hours"])
        if int(offset["minutes"] or 0) or not -12 <= hours <= 14:
            raise NotCarried(f"{java_name} has no IANA name. Name a place, such as Asia/Kolkata.")
        name = f"Etc/GMT{-hours:+}" if hours else "UTC"
        notes.append(f"{java_name} is written {name}; IANA's names reverse the sign.")
    elif java_name in _SHORT_IDS:
        name = _SHORT_IDS[java_name]
        notes.append(f"The zone {java_name} is written {name}, which is how Java reads it.")
    else:
        name = str(parse_zone(java_name))
        if name != java_name and name != "UTC":
            notes.append(f"Read as {name}. Java doesn't know {java_name!r}, so Quartz used GMT.")
    return name
