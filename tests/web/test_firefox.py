"""Back and bulk actions in Firefox, which restores a page's forms more eagerly than Chromium."""

import json
import shutil
import subprocess

import pytest
from marionette_driver import By, Wait
from marionette_driver.errors import MarionetteException
from marionette_driver.marionette import Marionette

from tests.web.incident import down, incident
from tests.web.sample import MARKUP, TOKEN

# Port 0 takes a free one. With no DNS, Firefox can reach only the test's own server.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True}


def eventually(condition):
    """Errors count as "not yet", since a page may be replaced while it is being read."""
    waiting = Wait(None, 60, ignored_exceptions=(MarionetteException, OSError, ValueError))
    return waiting.until(lambda _: condition())


class Firefox(Marionette):
    def find(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def shows(self, selector, text):
        return eventually(lambda: self.find(selector).text == text)

    def press(self, name):
        self.find_element(By.XPATH, f"(//a|//button)[starts-with(., '{name}')]").click()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "these tests need Firefox on PATH"
    profile = tmp_path_factory.mktemp("firefox")
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command) as process:
        try:
            port = eventually(lambda: int((profile / "MarionetteActivePort").read_text()))
            browser = Firefox("127.0.0.1", port)
            browser.start_session()
            yield browser
            browser.delete_session()
        finally:
            process.kill()


@pytest.mark.parametrize("detour", ["Back", "a reload", "an edit"])
def test_retry_all_acts_on_what_is_shown(firefox, server, scheduler, detour):
    incident(scheduler, hours=1)
    firefox.navigate(f"{server.address}/runs?state=failed&error=gateway&token={TOKEN}")
    assert firefox.shows("h1", "123 runs")
    firefox.find("[name=error]").clear()
    firefox.find("[name=error]").send_keys("sku")
    if detour == "Back":
        firefox.press("Filter")
        assert firefox.shows("h1", "3 runs")
        firefox.go_back()
    elif detour == "a reload":
        firefox.refresh()
    assert firefox.shows("h1", "123 runs")
    typed = "sku" if detour == "an edit" else "gateway"
    assert eventually(lambda: firefox.find("[name=error]").get_property("value") == typed)
    firefox.press("Retry all that match")
    assert firefox.shows("h1", "Retry 123 runs?")
    down.add("gateway")
    scheduler.enqueue("billing/charge", {"order": 1})
    scheduler.run_due()
    firefox.press("Yes, retry")
    assert firefox.shows("[role=status]", "Retrying 123 runs of billing/charge.")
    assert len(scheduler.runs(state="failed")) == 4


def test_cancel_all_leaves_what_came_after_the_question(firefox, server, scheduler):
    first = scheduler.enqueue(MARKUP, after="1h")
    firefox.navigate(f"{server.address}/runs?state=unfinished&token={TOKEN}")
    firefox.press("Cancel all that match")
    assert firefox.shows("h1", "Cancel 1 run?")
    later = scheduler.enqueue(MARKUP, after="1h")
    firefox.press("Yes, cancel")
    assert firefox.shows("[role=status]", f"Cancelled 1 run of {MARKUP}.")
    assert [scheduler.get_run(run).state for run in (first, later)] == ["cancelled", "waiting"]
