"""A shop after a day's work and a bad last hour, with something for every page to show."""

from types import SimpleNamespace

from consumers import Context, handler
from dispatcher import RunRequest
from dispatcher.broker.interface import Message
from dispatcher.operations import dead_letters

down = set()


@handler(name="incident.work")
def work(context: Context, **data):
    if "gateway" in down and "order" in data:
        raise ConnectionError(f"the gateway answered 502 for order {data['order']}")
    if "smtp" in down and "to" in data:
        raise TimeoutError(f"could not reach the mail server for {data['to']}")
    if data.get("broken"):
        raise KeyError("sku")
    return {"rows": 1204}


def _job(**options):
    return {"handler": "incident.work", **options}


SCHEDULE = {
    "limits": {"stripe": {"max_concurrent": 20, "rate_limit": "1/h"}},
    "jobs": {
        "billing/charge": _job(queue="billing", tags=["money"], description="Charges a card"),
        "billing/refund": _job(limit="stripe", tags=["money"]),
        "mail/receipt": _job(retries=5, backoff="2h"),
        "ops/nightly": _job(expect_every="12h", data={"api_key": "sk-4242"}),
        "ops/sync": _job(),
        "shop/import": _job(),
        "shop/summary": _job(),
        "shop/webhook": _job(per="tenant", rate_limit="1/h"),
        "shop/ledger": _job(per="account", ordered=True),
    },
    "triggers": {
        "ops/nightly": {"job": "ops/nightly", "cron": "30 2 * * *", "timezone": "Europe/Berlin"},
        "ops/sync": {"job": "ops/sync", "cron": "*/15 * * * *", "description": "Copies the CRM"},
        "billing/hourly": {"job": "billing/charge", "cron": "0 * * * *", "data": {"order": 0}},
        "shop/summary": {"job": "shop/summary", "cron": "0 */4 * * *"},
    },
    "feeds": {"orders.created": {"job": "shop/import"}},
}


def incident(scheduler, hours=24):
    down.clear()
    scheduler.apply(SCHEDULE)
    for hour in range(hours - 1):
        orders = range(hour * 20, hour * 20 + 3 + hour * 7 % 11)
        scheduler.enqueue_many("billing/charge", [{"order": 1000 + n} for n in orders])
        with scheduler.workers_away():
            scheduler.advance(f"{1 + hour % 5}s")
        scheduler.advance(f"{3599 - hour % 5}s")
    down.update({"gateway", "smtp"})
    charges = [
        RunRequest({"order": n, "customer": {"id": f"c-{n % 7}"}}, key=f"order-{n}")
        for n in range(5000, 5121)
    ]
    failed = scheduler.enqueue_many("billing/charge", charges)
    scheduler.enqueue_many("mail/receipt", [{"to": f"user{n}@example.com"} for n in range(12)])
    scheduler.enqueue_many("billing/refund", [{"refund": n} for n in range(9)])
    scheduler.enqueue_many("shop/webhook", [{"tenant": t} for t in ["acme"] * 8 + ["globex"] * 3])
    scheduler.enqueue_many("shop/ledger", [{"account": "A-7", "broken": n == 0} for n in range(4)])
    parts = [
        RunRequest({"part": n, "broken": n < 2}, job="shop/import", after=f"{n // 15 * 3}h")
        for n in range(20)
    ]
    batch = scheduler.enqueue_batch(parts, then=RunRequest(job="shop/summary"))
    waiting = scheduler.enqueue("mail/receipt", {"order": 77}, key="reminder-77", after="1d")
    scheduler.advance("40m")
    scheduler.pause("ops/sync", kind="trigger", reason="CRM upgrade", duration="3h")
    scheduler.advance("19m")
    with scheduler.store.write() as tx:
        for body in (b"{oops", b"[1, 2]"):
            letter = Message("", "orders.created", body, {"content_type": "application/json"})
            dead_letters.keep(tx, letter, "orders.created", "the body is not a JSON object")
    down.clear()
    letter = scheduler.dead_letters()[0]
    return SimpleNamespace(
        failed=failed[0].id, waiting=waiting.id, batch=batch.id, letter=letter.id
    )


def paths(ids):
    """One address for each kind of page."""
    return [
        *("/", "/problems", "/runs", "/runs?state=failed&finished_since=1h+ago", "/failures"),
        *("/queues?period=24h", "/triggers", "/trigger?key=ops/sync", "/timeline", "/jobs"),
        *("/job?key=ops/nightly", f"/runs/{ids.failed}", f"/runs/{ids.waiting}", "/batches"),
        *(f"/batches/{ids.batch}", "/limits", "/feeds", f"/dead-letters/{ids.letter}", "/pauses"),
        *("/changes", "/why?key=billing/hourly&at=today", "/search?q=ops", "/pause", "/enqueue"),
        *("/backfill?trigger=ops/sync", "/ask/runs?action=retry&state=failed", "/zone", "/unlock"),
        *("/reference", "/nothing"),
    ]
