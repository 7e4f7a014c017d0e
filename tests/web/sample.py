"""A small shop's schedule with a troubled morning behind it, for tests and for screenshots."""

from datetime import UTC, datetime

from consumers import Context, handler

START = datetime(2030, 3, 5, 6, 0, tzinfo=UTC)
MARKUP = "<img src=x onerror=alert(1)>"
TOKEN = "a-token-for-these-tests"

broken = set()


@handler(name="shop.work")
def work(**data):
    return {"rows": 1204, "session_token": "result-secret"}


@handler(name="shop.charge_cards")
def charge_cards(context: Context, **data):
    if "gateway" in broken:
        raise ConnectionError("payment gateway answered 502 <b>Bad Gateway</b>")
    return {"charged": 17}


def small_shop(scheduler):
    """Two triggers, one failed run, and a job named with markup."""
    broken.clear()
    scheduler.apply(
        {
            "jobs": {
                "billing/charge": {
                    "handler": "shop.charge_cards",
                    "data": {"api_key": "data-secret", "dsn": "postgresql://a:url-secret@db/x"},
                    "tags": ["money"],
                },
                MARKUP: {"handler": "shop.work", "description": MARKUP, "data": {MARKUP: MARKUP}},
            },
            "triggers": {
                "billing/hourly": {"job": "billing/charge", "cron": "0 * * * *"},
                MARKUP: {"job": MARKUP, "every": "90m", "description": MARKUP},
            },
        }
    )
    scheduler.advance("1h")
    broken.add("gateway")
    scheduler.advance("1h")
    broken.clear()
    scheduler.advance("70m")
    return scheduler
