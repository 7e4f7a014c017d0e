"""The dashboard in Chromium."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from dispatcher.common.errors import StoreUnavailable
from dispatcher.operations import tokens
from dispatcher.web import serve_in_background
from tests.web.incident import down, incident, paths
from tests.web.sample import MARKUP, TOKEN
from tests.web.test_roles import make_token

expect.set_options(timeout=30_000)

PHONE, DESKTOP = 360, 1280
both_widths = pytest.mark.parametrize("width", [PHONE, DESKTOP])


OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def server(scheduler):
    """Every test runs under a prefix, so a link that forgets it fails."""
    with serve_in_background(scheduler, port=0, token=TOKEN, path_prefix="/ops/jobs") as web:
        yield web


@pytest.fixture
def width():
    return DESKTOP


@pytest.fixture
def zone():
    return "UTC"


@pytest.fixture
def page(browser, server, width, zone):
    """A page that must raise no error, break no policy and ask nothing of another address."""
    faults, size = [], {"width": width, "height": 700}
    with browser.new_context(viewport=size, timezone_id=zone) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: server.address in sent.url or faults.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
    assert not faults


def title(page):
    return expect(page.get_by_role("heading", level=1).first)


def notice(page):
    return expect(page.get_by_role("status"))


def click(page, name):
    """Click the link or the button that has this name."""
    link, button = (page.get_by_role(role, name=name) for role in ("link", "button"))
    link.or_(button).first.click()


def count(scheduler, **filters):
    return len(scheduler.runs(**filters, limit=1000))


def test_a_failed_run_is_found_read_and_retried(page, server, scheduler):
    page.goto(server.url)
    assert "token" not in page.url
    click(page, "08:00:00: failed")
    click(page, "Open the run")
    traceback = page.locator("#attempts pre")
    expect(traceback).to_contain_text("in charge_cards")
    expect(traceback).to_contain_text("502 <b>Bad Gateway</b>")
    expect(page.locator("#live")).to_have_count(0)
    click(page, "Retry")
    notice(page).to_have_text("Retrying 1 run of billing/charge.")
    scheduler.run_due()
    # With no reload: the page's own timer must bring this.
    title(page).to_contain_text("succeeded")


@pytest.mark.parametrize("detour", ["Back", "an edit"])
def test_retry_all_acts_on_what_is_shown(page, server, scheduler, detour):
    incident(scheduler, hours=1)
    page.goto(f"{server.address}/runs?state=failed&error=gateway&token={TOKEN}")
    title(page).to_have_text("123 runs")
    page.get_by_label("Error holds").fill("sku")
    if detour == "Back":
        click(page, "Filter")
        title(page).to_have_text("3 runs")
        page.evaluate("history.back()")
        title(page).to_have_text("123 runs")
        expect(page.get_by_label("Error holds")).to_have_value("gateway")
    click(page, "Retry all that match")
    title(page).to_have_text("Retry 123 runs?")
    expect(page.locator("#jobs dd")).to_have_text(["billing/charge"])
    down.add("gateway")
    scheduler.enqueue("billing/charge", {"order": 1})
    scheduler.run_due()
    click(page, "Yes, retry")
    notice(page).to_have_text("Retrying 123 runs of billing/charge.")
    title(page).to_have_text("1 run")
    assert count(scheduler, state="failed") == 4


@both_widths
def test_a_stale_page_cancels_only_what_was_ticked_or_counted(page, server, scheduler):
    first, second = (scheduler.enqueue(MARKUP, after=delay) for delay in ("1m", "1h"))
    page.goto(f"{server.address}/runs?state=unfinished&token={TOKEN}")
    for run in (first, second):
        page.get_by_label(f"Select run {run.id}").check()
    third = scheduler.enqueue(MARKUP, after="1h")
    scheduler.advance("2m")
    click(page, "Cancel selected")
    notice(page).to_have_text(f"Cancelled 1 run of {MARKUP}. Left 1 run alone: already finished.")
    click(page, "Cancel all that match")
    title(page).to_have_text("Cancel 1 run?")
    fourth = scheduler.enqueue(MARKUP, after="1h")
    click(page, "Yes, cancel")
    notice(page).to_have_text(f"Cancelled 1 run of {MARKUP}.")
    states = [scheduler.get_run(run).state for run in (first, second, third, fourth)]
    assert states == ["succeeded", "cancelled", "cancelled", "waiting"]


@both_widths
def test_an_incident_is_run_from_the_pages(page, server, scheduler):
    ids = incident(scheduler, hours=1)
    page.goto(server.url)
    click(page, "Pauses")
    click(page, "Pause a job, group or tag")
    page.get_by_label("What to pause").fill("billing/*")
    page.get_by_label("For how long").fill("a while")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("is not a duration")
    page.get_by_label("For how long").fill("1h")
    page.keyboard.press("Enter")
    click(page, "Yes, pause")
    notice(page).to_contain_text("Paused billing/* (2 jobs and 1 trigger)")

    click(page, "Failures")
    click(page, "Cancel… of mail/receipt")
    click(page, "Yes, cancel")
    notice(page).to_have_text("Cancelled 12 runs of mail/receipt.")

    page.get_by_label("Search everything").fill("order=77")
    page.keyboard.press("Enter")
    click(page, "mail/receipt")
    page.get_by_label("New time").fill("in 5m")
    click(page, "Move")
    notice(page).to_have_text("Moved the run to 5 Mar 10:14:00.")
    assert (scheduler.get_run(ids.waiting).scheduled_for - scheduler.now).total_seconds() == 300

    click(page, "Enqueue")
    page.get_by_label("Job", exact=True).fill("shop/import")
    page.get_by_label("Data, as JSON").fill('{"part": 99}')
    page.get_by_role("button", name="Enqueue").click()
    expect(page.locator("#data pre")).to_contain_text('"part": 99')

    click(page, "Overview")
    click(page, "Resume billing/*")
    notice(page).to_contain_text("Lifted the pause of billing/*")
    page.goto(f"{server.address}/trigger?key=ops/sync")
    click(page, "Backfill")
    page.get_by_label("From, in UTC").fill("30m ago")
    click(page, "Count them")
    click(page, "Yes, backfill")
    notice(page).to_have_text("Backfilled ops/sync with 1 run.")


def test_read_only_is_plain_and_unlocking_returns_to_the_page(page, server, scheduler):
    page.goto(here := f"{server.address}/triggers?q=hourly")
    pause = page.get_by_role("button", name="Pause billing/hourly")
    expect(page.get_by_text("Read-only.")).to_be_visible()
    expect(pause).to_have_count(0)
    click(page, "Unlock")
    for typed in ("wrong", make_token(scheduler, "on-call", "operate")):
        page.get_by_label("Token").fill(typed)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    expect(page).to_have_url(here)

    click(page, "Live")
    with scheduler.store.write() as tx:
        tokens.revoke(tx, "on-call")
    pause.click()
    title(page).to_have_text("A token is needed")
    assert not scheduler.pauses()
    page.get_by_label("Token").fill(make_token(scheduler, "again", "operate"))
    page.keyboard.press("Enter")
    expect(page).to_have_url(here)
    pause.click()
    notice(page).to_contain_text("Paused trigger billing/hourly")

    with scheduler.store.write() as tx:
        tokens.revoke(tx, "again")
    click(page, "Off")
    expect(page.get_by_text("Your token no longer works.")).to_be_visible()
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)


@pytest.mark.parametrize(("width", "zone"), [(PHONE, "America/Los_Angeles")])
def test_times_are_the_viewers_and_need_no_hover(page, server, scheduler):
    scheduler.apply({"triggers": {f"t{n}": {"job": MARKUP, "every": "5h"} for n in range(30)}})
    page.goto(f"{server.address}/timeline?token={TOKEN}")
    expect(page.locator("#clock")).to_have_text("01:10:00 PST")
    expect(page.locator("[data-key='billing/hourly'] small")).to_have_text("5 Mar 02:00:00")
    page.locator(".lane").last.scroll_into_view_if_needed()
    expect(page.locator(".axis text").first).to_have_text("03:00")
    expect(page.locator(".axis")).to_be_in_viewport()
    page.goto(f"{server.address}/runs/{scheduler.runs(state='failed')[0].id}")
    expect(page.locator(".story")).to_contain_text("5 Mar 2030 00:00 PST")
    click(page, "America/Los_Angeles")
    page.get_by_label("Another zone").fill("Asia/Tokyo")
    click(page, "Use it")
    expect(page.locator("#record")).to_contain_text("5 Mar 17:00:00")


@both_widths
def test_every_page_fits_with_a_days_data_and_the_longest_text(page, server, scheduler, width):
    ids, long = incident(scheduler), "W" * 150
    scheduler.add_job(
        f"ops/{long}", "incident.work", tags=[long], description=long, queue=long[:60]
    )
    scheduler.add_trigger(long, f"ops/{long}", every="1m", data={"broken": long * 20})
    scheduler.advance("1m")
    scheduler.pause(f"tag:{long}", reason=long)
    run = scheduler.enqueue(f"ops/{long}", key=long)
    failed = scheduler.runs(trigger=long)[0]
    page.goto(server.url)
    for path in [*paths(ids), f"/runs/{run.id}", f"/runs/{failed.id}", f"/job?key=ops/{long}"]:
        page.goto(server.address + path)
        assert page.evaluate("document.documentElement.scrollWidth") == width, path
    page.goto(f"{server.address}/queues?period=24h")
    chart = page.locator(".chart").first.bounding_box()
    bars = (
        page.locator(".chart")
        .first.locator("rect")
        .evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().toJSON())")
    )
    assert len(bars) > 50
    assert all(chart["x"] - 1 <= bar["left"] < bar["right"] <= width for bar in bars)


def test_users_text_stays_text_in_any_direction(page, server, scheduler):
    group, name = "חיוב", "يومي"
    scheduler.add_job(f"{group}/{name}", "shop.work", description="abc\u202edef 1")
    page.goto(server.url)
    for path in ("/", "/timeline", "/runs", "/jobs"):
        page.goto(server.address + path)
        expect(page.get_by_role("link", name=MARKUP, exact=True).first).to_be_visible()
        assert page.locator("main img").count() == 0
    left, right = (page.locator("bdi", has_text=each).bounding_box() for each in (group, name))
    assert left["x"] + left["width"] <= right["x"]
    expect(page.get_by_text("abc\\u202edef 1")).to_be_visible()
    click(page, f"Pause {group}/{name}")
    notice(page).to_contain_text(f"Paused job {group}/{name}")


@contextmanager
def store_away(scheduler, monkeypatch):
    def refuse(*_, **__):
        raise StoreUnavailable("the store cannot be reached; start it")

    with monkeypatch.context() as patch:
        patch.setattr(scheduler.store.database, "read", refuse)
        yield


def test_pages_recover_when_the_store_comes_back(page, server, scheduler, monkeypatch):
    page.goto(f"{server.address}/jobs?token={TOKEN}")
    with store_away(scheduler, monkeypatch):
        page.evaluate("refresh()")
        expect(page.get_by_role("alert")).to_have_text(re.compile("out of date.*cannot be reached"))
        title(page).to_have_text("Jobs")
    expect(page.locator("#stale")).to_be_hidden()
    with store_away(scheduler, monkeypatch):
        page.reload()
        title(page).to_have_text("The store is not available")
    title(page).to_have_text("Jobs")


def test_refreshing_keeps_focus_typing_and_selection(page, server, scheduler):
    page.goto(f"{server.address}/triggers?token={TOKEN}")
    page.keyboard.press("/")
    expect(page.get_by_label("Search everything")).to_be_focused()
    page.get_by_label("Find triggers").fill("bill")
    page.get_by_role("link", name="09:00:00: succeeded").last.focus()
    page.keyboard.press("ArrowLeft")
    scheduler.advance("1h")
    scheduler.add_trigger("a/new", MARKUP, every="1d")
    page.evaluate("refresh()")
    expect(page.get_by_role("link", name="10:00:00: succeeded")).to_be_visible()
    expect(page.locator("tbody .key")).to_have_text([MARKUP, "a/new", "billing/hourly"])
    expect(page.get_by_role("link", name="08:00:00: failed")).to_be_focused()
    expect(page.get_by_label("Find triggers")).to_have_value("bill")

    click(page, "Runs")
    page.get_by_label("Select all").check()
    page.evaluate("refresh()")
    expect(page.locator("#live")).to_have_text("Held")
