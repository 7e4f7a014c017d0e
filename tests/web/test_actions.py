"""What the buttons and forms do, what they say, and what they leave in the change log."""

from datetime import timedelta

import pytest

from dispatcher.web.pages import bulk
from tests.web.incident import down, incident
from tests.web.reading import (
    act,
    alert,
    both_stores,
    forms,
    heading,
    links,
    notice,
    part,
    rows,
    say_yes,
    text,
)
from tests.web.sample import MARKUP
from tests.web.test_roles import make_token


@pytest.fixture
def ids(scheduler):
    return incident(scheduler, hours=2)


@pytest.fixture
def client(scheduler, visitor):
    visitor.headers["Authorization"] = f"Bearer {make_token(scheduler, 'on-call', 'operate')}"
    return visitor


def last_change(scheduler):
    change = scheduler.changes(limit=1)[0]
    assert change.who == "on-call"
    return change.key, change.action


def ids_of(scheduler, **filters):
    return {run.id for run in scheduler.runs(**filters, limit=1000)}


@both_stores
def test_retry_all_asks_and_then_retries_exactly_what_it_counted(client, scheduler, ids):
    listing = client.get("/runs?job=billing/charge&state=failed&error=for+order+5").text
    question = client.get(links(listing, "Retry all")[0]).text
    assert (heading(listing), heading(question)) == ("121 runs", "Retry 121 runs?")
    assert text(part(question, "jobs")) == "121 billing/charge"
    assert "Due at 5 Mar 10:10:00." in text(question)
    down.add("gateway")
    later = scheduler.enqueue("billing/charge", {"order": 5999})
    scheduler.run_due()
    scheduler.retry(ids.failed)
    failed = ids_of(scheduler, state="failed")
    assert say_yes(client, question, "retry") == (
        "Retrying 120 runs of billing/charge. Left 1 run alone: not failed or cancelled."
    )
    retried = failed - ids_of(scheduler, state="failed")
    assert retried == set(forms(question, "/do/retry")[0]["ids"].split()) - {ids.failed}
    assert scheduler.get_run(later).state == "failed"
    assert last_change(scheduler) == ("billing/charge", "retried")


def test_a_question_about_too_many_runs_says_which_it_leaves(client, ids, monkeypatch):
    monkeypatch.setattr(bulk, "MOST_IDS", 100)
    question = client.get("/ask/runs?action=retry&state=failed").text
    assert heading(question) == "Retry 100 runs?" and "are left for another time" in question
    nothing = client.get("/ask/runs?action=retry&state=succeeded").text
    assert heading(nothing) == "Nothing to retry" and "Yes," not in nothing


@both_stores
def test_a_group_of_failures_is_retried_cancelled_or_frees_its_lanes(client, scheduler, ids):
    page = client.get("/failures?period=1h").text
    [cancel], [free] = links(page, "Cancel…"), links(page, "Free 1 lane…")
    [retry] = [each for each in links(page, "Retry…") if "shop/import" in each]
    assert say_yes(client, client.get(retry).text, "retry") == "Retrying 2 runs of shop/import."
    assert (
        say_yes(client, client.get(cancel).text, "cancel") == "Cancelled 12 runs of mail/receipt."
    )
    assert scheduler.get_run(ids.waiting).state == "waiting"
    assert say_yes(client, client.get(free).text, "cancel") == "Freed 1 lane."
    assert last_change(scheduler) == ("shop/ledger", "cancelled")
    scheduler.run_due()
    assert len(ids_of(scheduler, job="shop/ledger", state="succeeded")) == 3


def test_cancel_all_leaves_what_came_after_the_question(client, scheduler, ids):
    question = client.get(links(client.get("/runs?lane=acme").text, "Cancel all")[0]).text
    later = scheduler.enqueue("shop/webhook", {"tenant": "acme"})
    assert say_yes(client, question, "cancel") == "Cancelled 7 runs of shop/webhook."
    assert ids_of(scheduler, lane="acme", state="waiting") == {later.id}
    assert say_yes(client, question, "cancel") == "Left 7 runs alone: already finished."


def test_resume_lifts_only_the_pause_beside_it(client, scheduler, ids):
    scheduler.pause("ops/sync", kind="job", reason="disk")
    scheduler.pause("ops/sync", kind="job", reason="CRM upgrade")
    page = client.get("/job?key=ops/sync").text
    [fields] = [each for each in forms(page, "/do/resume") if each["reason"] == "CRM upgrade"]
    assert notice(act(client, "resume", **fields).text) == (
        "Lifted the pause of job ops/sync, for “CRM upgrade”. "
        "Still paused: trigger ops/sync, for “CRM upgrade”, until 5 Mar 13:50:00. "
        "Still paused: job ops/sync, for “disk”, until it is resumed."
    )
    left = [(each.kind, each.reason) for each in scheduler.pauses()]
    assert left == [("trigger", "CRM upgrade"), ("job", "disk")]
    assert notice(act(client, "resume", **fields).text).startswith("Nothing changed")
    assert len(scheduler.pauses()) == 2


@pytest.mark.parametrize(
    ("selector", "covers"),
    [
        ("billing/*", "billing/* (1 job and 1 trigger)"),
        ("tag:money", "tag:money (1 job)"),
        ("*", "everything (2 jobs and 2 triggers)"),
    ],
)
def test_a_wide_pause_is_counted_first_and_has_one_button(client, scheduler, selector, covers):
    question = act(client, "pause", selector=selector, reason="drill", duration="1h").text
    assert heading(question) == f"Pause {covers}?" and not scheduler.pauses()
    assert (
        say_yes(client, question, "pause") == f"Paused {covers}, for “drill”, until 5 Mar 10:10:00."
    )
    assert last_change(scheduler) == (selector, "paused")
    page = client.get("/pauses").text
    assert [row[:2] for row in rows(page).values()] == [[covers, "drill"]]
    assert say_yes(client, page, "resume") == f"Lifted the pause of {covers}, for “drill”."
    assert not scheduler.pauses()


@pytest.mark.parametrize(
    ("action", "typed", "fix"),
    [
        ("pause", {"selector": MARKUP, "reason": MARKUP, "duration": "0s"}, "would pause nothing"),
        ("pause", {"selector": "billing/*", "duration": "a while"}, '"1h 30m"'),
        ("pause", {"selector": "billing/hourli", "reason": "x"}, "did you mean 'billing/hourly'"),
        ("enqueue", {"job": "billing/charg", "key": "k"}, "did you mean 'billing/charge'"),
        ("enqueue", {"job": MARKUP, "when": "2h ago"}, "still to come"),
        ("enqueue", {"job": MARKUP, "priority": "high"}, "a whole number"),
        ("move", {"run": "nothing", "when": "soon"}, "is not a time"),
    ],
)
def test_a_bad_field_keeps_the_form_and_changes_nothing(client, scheduler, action, typed, fix):
    before = scheduler.changes()
    answer = act(client, action, **typed)
    assert answer.status_code == 422 and fix in alert(answer.text)
    assert typed.items() <= forms(answer.text, f"/do/{action}")[0].items()
    assert scheduler.changes() == before


def test_a_run_is_enqueued_with_data_and_moved_in_the_viewers_zone(client, scheduler):
    refused = act(client, "enqueue", job=MARKUP, data="{order: 7}").text
    assert "not valid JSON" in alert(refused) and ">{order: 7}</textarea>" in refused
    form = {"job": MARKUP, "data": '{"order": 7}', "when": "2h", "key": "o-7", "priority": "5"}
    page = act(client, "enqueue", **form).text
    run = scheduler.get_run(key="o-7")
    assert (notice(page), last_change(scheduler)) == (f"Enqueued {MARKUP}.", (MARKUP, "enqueued"))
    assert (run.data["order"], run.priority) == (7, 5)
    assert run.scheduled_for == scheduler.now + timedelta(hours=2)
    again = act(client, "enqueue", job=MARKUP, key="o-7", data='{"order": 8}').text
    scheduler.run_due()
    assert notice(again).startswith("Nothing was enqueued")
    assert (kept := scheduler.get_run(run.id)).data == run.data and kept.state == "waiting"

    client.cookies["dispatcher-zone"] = "America/Los_Angeles"
    moved = act(client, "move", **forms(page, "/do/move")[0] | {"when": "tomorrow 09:00"}).text
    assert notice(moved) == "Moved the run to 6 Mar 09:00:00."
    assert scheduler.get_run(run.id).scheduled_for.isoformat() == "2030-03-06T17:00:00+00:00"
    assert last_change(scheduler) == (MARKUP, "moved")


@both_stores
def test_a_fired_trigger_has_the_run_on_its_page(client, scheduler):
    scheduler.add_trigger("yearly", "billing/charge", every="365d", data={"n": 1})
    page = act(client, "fire", selector="yearly", kind="trigger").text
    assert notice(page) == "Fired trigger yearly, which made 1 run."
    assert last_change(scheduler) == ("yearly", "fired_by_hand")
    for _ in ("unfinished", "finished"):
        [run] = scheduler.runs(trigger="yearly")
        assert list(rows(client.get("/trigger?key=yearly").text)) == [run.id]
        scheduler.run_due()
    assert (run.origin, run.state, scheduler.get_run(run.id).data["n"]) == ("fire", "succeeded", 1)
    assert "fired on request" in str(scheduler.why(run.id))


def test_a_backfill_is_counted_first(client, scheduler):
    scheduler.pause("billing/hourly", duration="3h")
    scheduler.advance("4h")
    form = client.get(links(client.get("/trigger?key=billing/hourly").text, "Backfill")[0]).text
    [fields] = forms(form, "/ask/backfill")
    refused = client.get("/ask/backfill", params=fields | {"start": "a while ago"}).text
    assert forms(refused, "/ask/backfill")[0]["start"] == "a while ago"
    question = client.get("/ask/backfill", params=fields | {"start": "5h ago", "missing": 1}).text
    assert "from 5 Mar 10:00:00 to 5 Mar 12:00:00" in text(question)
    assert say_yes(client, question, "backfill") == "Backfilled billing/hourly with 3 runs."
    assert last_change(scheduler) == ("billing/hourly", "backfilled")
    scheduler.run_due()
    assert "12:00:00: succeeded" in client.get("/trigger?key=billing/hourly").text


def test_dead_letters_are_replayed_and_purged(client, scheduler, ids):
    letter = client.get(f"/dead-letters/{ids.letter}").text
    assert say_yes(client, letter, "replay") == "A scheduler will send 1 dead letter again."
    assert [each.replaying for each in scheduler.dead_letters()] == [True, False]
    question = client.get(links(client.get("/feeds").text, "Purge all")[0]).text
    assert heading(question) == "Purge 2 dead letters?"
    scheduler.purge_dead_letters(ids.letter)
    assert say_yes(client, question, "purge") == "Purged 1 dead letter."
    assert (scheduler.dead_letters(), last_change(scheduler)) == ([], ("orders.created", "purged"))


def test_an_operator_reveals_a_secret_and_that_is_recorded(client, scheduler):
    page = client.get("/job?key=billing/charge").text
    assert "data-secret" not in page + client.get(links(page, "Download")[0]).text
    assert "data-secret" in act(client, "reveal", **forms(page, "/do/reveal")[0]).text
    assert last_change(scheduler) == ("billing/charge", "revealed")
    assert "revealed data by on-call" in text(client.get("/changes").text)


def test_a_large_run_is_cut_with_a_download_and_not_refreshed(client, scheduler):
    data = {"first": 1, "rows": [{"n": n, "text": "x" * 50} for n in range(11_000)]}
    run = scheduler.enqueue("shop.work", data)
    assert 'id="live"' in client.get(f"/runs/{run.id}").text
    scheduler.run_due()
    page = client.get(f"/runs/{run.id}").text
    assert len(page) < 60_000 and 'id="live"' not in page
    download = client.get(links(page, "Download all of it")[0])
    assert download.json() == data and "attachment" in download.headers["content-disposition"]
    assert "first=1 …" in rows(client.get("/runs").text)[run.id][2]


def test_no_link_can_put_a_notice_on_a_page_and_a_refresh_leaves_it(client):
    assert 'role="status"' not in client.get("/?done=paused:1&notice=hello").text
    client.post("/do/pause", data={"selector": "billing/hourly"})
    assert 'role="status"' not in client.get("/", headers={"Dispatcher-Refresh": "1"}).text
    assert notice(client.get("/").text) == "Paused trigger billing/hourly, until it is resumed."
    assert 'role="status"' not in client.get("/").text


def test_a_run_that_fails_after_the_question_keeps_its_lane(client, scheduler):
    scheduler.add_job("ledger", "incident.work", ordered=True)
    run = scheduler.enqueue("ledger", {"broken": True})
    question = client.get("/ask/runs?action=cancel&job=ledger").text
    scheduler.run_due()
    assert say_yes(client, question, "cancel") == "Left 1 run alone: already finished."
    assert scheduler.get_run(run).holds_lane
    assert say_yes(client, client.get(f"/runs/{run.id}").text, "cancel") == "Freed 1 lane."


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("now", "5 Mar 09:10:00"),
        ("90m", "5 Mar 10:40:00"),
        ("17:00", "5 Mar 17:00:00"),
        ("08:00", "6 Mar 08:00:00"),
        ("7 Mar 18:00:00", "7 Mar 18:00:00"),
    ],
)
def test_a_new_time_means_the_next_such(client, scheduler, typed, meant):
    run = scheduler.enqueue(MARKUP, after="9d")
    assert notice(act(client, "move", run=run.id, when=typed).text) == f"Moved the run to {meant}."


def test_an_action_that_changes_nothing_is_not_recorded(client, scheduler):
    waiting, [failed] = scheduler.enqueue(MARKUP, after="1h"), scheduler.runs(state="failed")
    before = scheduler.changes()
    assert notice(act(client, "retry", ids=waiting.id).text).startswith("Left 1 run alone")
    assert notice(act(client, "cancel", ids=failed.id).text).startswith("Left 1 run alone")
    assert scheduler.changes() == before


def test_advice_that_quotes_a_pauses_reason_is_masked(client, scheduler):
    for reason in ("rotating postgres://app:hunter2@db/x", "deploy"):
        scheduler.pause(MARKUP, reason=reason)
    run = scheduler.enqueue(MARKUP)
    scheduler.run_due()
    page = client.get(f"/runs/{run.id}").text
    assert "dispatcher resume" in page and "hunter2" not in page
