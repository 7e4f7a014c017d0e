"""The dashboard in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.sample import MARKUP

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need Chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser, server):
    """A page that must raise no error, break no policy and ask nothing of another address."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: server.address in sent.url or faults.append(sent.url))
        yield page
    assert not faults


def test_a_failed_run_is_found_read_and_retried(page, server, scheduler):
    page.goto(server.url)
    assert "token" not in page.url
    page.get_by_role("link", name="08:00:00: failed").click()
    page.get_by_role("link", name="Open the run").click()
    traceback = page.locator("#attempts pre")
    expect(traceback).to_contain_text("in charge_cards")
    expect(traceback).to_contain_text("502 <b>Bad Gateway</b>")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("status")).to_have_text("Retrying 1 run.")
    scheduler.run_due()
    # With no reload: the page's own timer must bring this.
    expect(page.get_by_role("heading", level=1)).to_contain_text("succeeded")


def test_a_write_is_refused_until_the_token_is_given(page, server, scheduler):
    pause = page.get_by_role("button", name="Pause billing/hourly")
    page.goto(server.address)
    pause.click()
    expect(page.get_by_role("alert")).to_contain_text("needs the token")
    assert not scheduler.pauses()

    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    pause.click()
    resume = page.get_by_role("button", name="Resume billing/hourly")
    expect(resume).to_be_visible()
    assert scheduler.get_trigger("billing/hourly").state == "paused"
    resume.click()
    expect(pause).to_be_visible()
    assert not scheduler.pauses()


def test_markup_in_a_name_is_text_and_fits_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/timeline", "/runs", "/jobs"):
        page.goto(server.address + path)
        expect(page.get_by_role("link", name=MARKUP, exact=True).first).to_be_visible()
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_refreshing_keeps_focus_typing_and_selection(page, server, scheduler):
    page.goto(server.url)
    page.keyboard.press("/")
    page.keyboard.type("bill")
    page.get_by_role("link", name="09:00:00: succeeded").last.focus()
    page.keyboard.press("ArrowLeft")
    scheduler.advance("1h")
    scheduler.add_trigger("a/new", MARKUP, every="1d")
    page.evaluate("refresh()")
    expect(page.get_by_role("link", name="10:00:00: succeeded")).to_be_visible()
    expect(page.locator("tbody .key")).to_have_text([MARKUP, "a/new", "billing/hourly"])
    expect(page.get_by_role("link", name="08:00:00: failed")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("bill")

    page.get_by_role("link", name="Runs").click()
    page.get_by_label("Select all").check()
    page.evaluate("refresh()")
    expect(page.locator("#live")).to_have_text("Held")
    page.get_by_role("button", name="Retry selected").click()
    expect(page.get_by_role("status")).to_have_text("Retrying 1 run.")
