"""Seeded random definitions, placed near clock changes."""

from datetime import timedelta
from functools import cache
from zoneinfo import ZoneInfo

from tests.schedules.support import ODD_ZONES, at

KINDS = ["cron", "every", "window", "calendar_interval", "rrule", "at"]
DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


@cache
def change_days(zone):
    """UTC midnights less than a day before the zone's clock changes."""
    days = [at("2011-01-01") + timedelta(days=n) for n in (*range(365), *range(4383, 5113))]
    clock = ZoneInfo(zone)
    found = [
        day
        for day in days
        if day.astimezone(clock).utcoffset() != (day + timedelta(1)).astimezone(clock).utcoffset()
    ]
    return found or days[:30]


def near_a_change(random):
    """A zone, and a whole quarter of an hour up to three days before its clock changes."""
    zone = random.choice(ODD_ZONES)
    return zone, random.choice(change_days(zone)) - timedelta(minutes=15 * random.randrange(200))


def time_of_day(random):
    return f"{random.choice([0, 0, 1, 2, 2, 3, 9, 17, 23]):02}:{random.choice([0, 15, 30, 45]):02}"


def schedule_fields(random, kind, zone, start):
    """Every fire of these schedules is on a quarter of an hour."""
    pick = random.choice
    if kind == "cron":
        minute = pick(["0", "30", "*/15", "15,45"])
        hour = pick(["*", "*", "0", "1", "2", "0-3", "*/2", "23", "9,17"])
        days = pick(["* * ?", "* * ?", "? * MON-FRI", "? * SAT,SUN", "1/2 * ?", "? * SUN"])
        fields = {"cron": f"0 {minute} {hour} {days}"}
    elif kind == "every":
        fields = {"every": pick(["15m", "45m", "1h", "7h", "1d", "36h"])}
    elif kind == "window":
        fields = {
            "every": pick(["15m", "45m", "1h", "5h", "1d"]),
            "window": [time_of_day(random), time_of_day(random)],
            "weekdays": random.sample(DAYS, random.randint(3, 7)),
        }
    elif kind == "calendar_interval":
        fields = {"calendar_interval": pick(["1 day", "1 day", "2 days", "1 week", "1 month"])}
    elif kind == "rrule":
        rules = ["DAILY", "DAILY;BYHOUR=0,2,23;BYMINUTE=30", "HOURLY;INTERVAL=5", "HOURLY"]
        rules += ["MINUTELY;INTERVAL=45", "WEEKLY;BYDAY=SA,SU;BYHOUR=1,2", "DAILY;INTERVAL=2"]
        fields = {"rrule": f"FREQ={pick(rules)}"}
    else:
        fields = {"at": start + timedelta(hours=random.randrange(72))}
    fields |= {"timezone": zone, "start": start}
    if random.random() < 0.2:
        fields["end"] = start + timedelta(hours=random.randrange(1, 150))
    if random.random() < 0.2:
        fields["count"] = random.randint(1, 60)
    return fields


def whole_day_calendar(random, start):
    dates = [(start + timedelta(days=random.randrange(8))).date() for _ in range(3)]
    return random.choice(
        [
            {"weekdays": ["sat", "sun"]},
            {"weekdays": random.sample(DAYS, 2)},
            {"dates": dates},
            {"month_days": [day.day for day in dates]},
            {"cron": "* * * ? * SAT"},
        ]
    )


def calendar_fields(random, start):
    if random.random() < 0.6:
        fields = whole_day_calendar(random, start)
    else:
        fields = random.choice(
            [{"between": [time_of_day(random), time_of_day(random)]}, {"cron": "0-29 1-9 * * *"}]
        )
    fields["invert"] = random.random() < 0.15
    return fields | ({"timezone": random.choice(ODD_ZONES)} if random.random() < 0.3 else {})
