"""Every route and page, tried with every role, with a selector, and with no token."""

import pytest
from fastapi.routing import iter_route_contexts

from dispatcher import RunRequest
from dispatcher.broker.interface import Message
from dispatcher.common.errors import InvalidInput
from dispatcher.operations import dead_letters, tokens
from dispatcher.testing import ManualScheduler
from dispatcher.web import create_app
from dispatcher.web.pages import queues
from tests.web.reading import rows
from tests.web.sample import START, TOKEN, broken
from tests.web.test_access import ask

ALL = {"read", "enqueue", "operate", "admin"}
READERS = {"read", "operate", "admin"}
ENQUEUERS = {"enqueue", "operate", "admin"}
OPERATORS = {"operate", "admin"}
ADMINS = {"admin"}

# What a token that is limited to a selector gets from a route.
OWN = "its own keys, and 403 for the same request about another team's"
FILTERED = "an answer with nothing of another team's"
REFUSED = "403, since the route is about what all teams share"

JOB = {"handler": "shop.work", "tags": ["{team}"]}
PERIOD = {"trigger": "{team}/hourly", "start": "1h ago", "end": "now"}

# A new route needs a row here: who may use it, what a selector does to it, and a request for it.
ROUTES = {
    "GET /api/openapi.json": (ALL, FILTERED, "", None),
    "GET /reference": (ALL, FILTERED, "", None),
    "GET /unlock": (ALL, FILTERED, "", None),
    "GET /zone": (ALL, FILTERED, "", None),
    "GET /enqueue": (ENQUEUERS, FILTERED, "", None),
    "GET /pause": (OPERATORS, FILTERED, "", None),
    "GET /backfill": (OPERATORS, FILTERED, "", None),
    "GET /ask/runs": (OPERATORS, OWN, "?action=retry&job={team}/work", None),
    "GET /ask/backfill": (OPERATORS, OWN, "?trigger={team}/hourly&start=1h", None),
    "GET /ask/letters": (OPERATORS, REFUSED, "?queue=orders", None),
    "GET /download": (READERS, OWN, "?kind=run&key={failed}&part=data", None),
    "GET /search": (READERS, FILTERED, "?q=o", None),
    "GET /triggers": (READERS, FILTERED, "", None),
    "GET /failures": (READERS, FILTERED, "", None),
    "GET /pauses": (READERS, FILTERED, "", None),
    "GET /changes": (READERS, FILTERED, "", None),
    "GET /problems": (READERS, REFUSED, "", None),
    "GET /batches": (READERS, REFUSED, "", None),
    "GET /limits": (READERS, REFUSED, "", None),
    "GET /feeds": (READERS, REFUSED, "", None),
    "GET /dead-letters/{letter_id}": (READERS, REFUSED, "{letter}", None),
    "GET /batches/{batch_id}": (READERS, OWN, "{batch}", None),
    "GET /": (READERS, FILTERED, "", None),
    "GET /timeline": (READERS, FILTERED, "", None),
    "GET /jobs": (READERS, FILTERED, "", None),
    "GET /runs": (READERS, FILTERED, "", None),
    "GET /queues": (READERS, REFUSED, "", None),
    "GET /job": (READERS, OWN, "?key={team}/work", None),
    "GET /trigger": (READERS, OWN, "?key={team}/hourly", None),
    "GET /runs/{run_id}": (READERS, OWN, "{failed}", None),
    "GET /why": (READERS, OWN, "?key={team}/hourly", None),
    "GET /api/jobs": (READERS, FILTERED, "", None),
    "GET /api/triggers": (READERS, FILTERED, "", None),
    "GET /api/pauses": (READERS, FILTERED, "", None),
    "GET /api/runs": (READERS, FILTERED, "", None),
    "GET /api/changes": (READERS, FILTERED, "", None),
    "GET /api/calendars": (READERS, REFUSED, "", None),
    "GET /api/limits": (READERS, REFUSED, "", None),
    "GET /api/feeds": (READERS, REFUSED, "", None),
    "GET /api/dead-letters": (READERS, REFUSED, "", None),
    "GET /api/dead-letters/{id}": (READERS, REFUSED, "{letter}", None),
    "GET /api/doctor": (READERS, REFUSED, "", None),
    "GET /api/queues": (READERS, REFUSED, "", None),
    "GET /api/workers": (READERS, REFUSED, "", None),
    "GET /api/jobs/{key:path}": (READERS, OWN, "{team}/work", None),
    "GET /api/triggers/{key:path}": (READERS, OWN, "{team}/hourly", None),
    "GET /api/upcoming": (READERS, OWN, "?trigger={team}/hourly", None),
    "GET /api/runs/{id}": (READERS, OWN, "{failed}", None),
    "GET /api/run": (READERS, OWN, "?job={team}/work&key=order", None),
    "GET /api/batches/{id}": (READERS, OWN, "{batch}", None),
    "GET /api/backfill": (READERS, OWN, "?trigger={team}/hourly&start=1h&end=now", None),
    "GET /api/why": (READERS, OWN, "?key={team}/work", None),
    "POST /api/plan": (READERS, OWN, "", {"jobs": {"{team}/work": JOB}}),
    "POST /api/enqueue": (ENQUEUERS, OWN, "", {"job": "{team}/work"}),
    "POST /api/enqueue-many": (ENQUEUERS, OWN, "", {"job": "{team}/work", "items": [{}]}),
    "POST /api/enqueue-batch": (ENQUEUERS, OWN, "", {"items": [{"job": "{team}/work"}]}),
    "POST /do/enqueue": (ENQUEUERS, OWN, "", {"job": "{team}/work"}),
    "POST /do/move": (ENQUEUERS, OWN, "", {"run": "{waiting}", "when": "2d"}),
    "POST /api/move": (ENQUEUERS, OWN, "", {"run": "{waiting}", "after": "2d"}),
    "POST /api/cancel": (ENQUEUERS, OWN, "", {"run": "{waiting}"}),
    "POST /api/fire": (OPERATORS, OWN, "", {"job": "{team}/work"}),
    "POST /api/pause": (OPERATORS, OWN, "", {"selector": "{team}/hourly"}),
    "POST /api/resume": (OPERATORS, OWN, "", {"selector": "{team}/hourly"}),
    "POST /api/cancel-many": (OPERATORS, OWN, "", {"job": "{team}/work", "dry_run": True}),
    "POST /api/retry": (OPERATORS, OWN, "", {"runs": ["{failed}"]}),
    "POST /api/retry-failed": (OPERATORS, OWN, "", {"job": "{team}/work"}),
    "POST /api/backfill": (OPERATORS, OWN, "", PERIOD),
    "POST /api/dead-letters/replay": (OPERATORS, REFUSED, "", {"all": True}),
    "POST /api/dead-letters/purge": (OPERATORS, REFUSED, "", {"all": True}),
    "POST /do/pause": (OPERATORS, OWN, "", {"selector": "{team}/hourly"}),
    "POST /do/resume": (OPERATORS, OWN, "", {"selector": "{team}/hourly"}),
    "POST /do/fire": (OPERATORS, OWN, "", {"selector": "{team}/hourly"}),
    "POST /do/retry": (OPERATORS, OWN, "", {"ids": "{failed}"}),
    "POST /do/cancel": (OPERATORS, OWN, "", {"ids": "{waiting}"}),
    "POST /do/backfill": (OPERATORS, OWN, "", PERIOD),
    "POST /do/reveal": (OPERATORS, OWN, "", {"kind": "run", "key": "{failed}", "part": "data"}),
    "POST /do/replay": (OPERATORS, REFUSED, "", {"ids": "{letter}"}),
    "POST /do/purge": (OPERATORS, REFUSED, "", {"ids": "{letter}"}),
    "GET /api/export": (ADMINS, REFUSED, "", None),
    "POST /api/apply": (ADMINS, OWN, "", {"jobs": {"{team}/work": JOB}}),
    "PUT /api/jobs/{key:path}": (ADMINS, OWN, "{team}/work", JOB),
    "PUT /api/triggers/{key:path}": (
        ADMINS,
        OWN,
        "{team}/hourly",
        {"job": "{team}/work", "every": "1h"},
    ),
    "PUT /api/calendars/{name:path}": (ADMINS, REFUSED, "days", {"holidays": "US"}),
    "PUT /api/limits/{name:path}": (ADMINS, REFUSED, "gateway", {"max_concurrent": 1}),
    "PUT /api/feeds/{queue:path}": (ADMINS, REFUSED, "orders", {"job": "{team}/work"}),
    "DELETE /api/feeds/{queue:path}": (ADMINS, REFUSED, "orders", None),
    "DELETE /api/calendars/{name:path}": (ADMINS, REFUSED, "days", None),
    "DELETE /api/limits/{name:path}": (ADMINS, REFUSED, "gateway", None),
    "DELETE /api/triggers/{selector:path}": (ADMINS, OWN, "{team}/hourly", None),
    "DELETE /api/jobs/{selector:path}": (ADMINS, OWN, "{team}/idle", None),
}


def add_team(scheduler, team):
    """Give a team jobs, a trigger, a pause, runs and a batch. Return the values for `ROUTES`."""
    work = f"{team}/work"
    scheduler.add_job(work, "shop.charge_cards", tags=[team])
    scheduler.add_job(f"{team}/idle", "shop.work", tags=[team])
    scheduler.apply({"triggers": {f"{team}/hourly": {"job": work, "cron": "0 * * * *"}}})
    scheduler.pause(f"{team}/idle")
    broken.add("gateway")
    failed = scheduler.enqueue(work)
    batch = scheduler.enqueue_batch([RunRequest(job=work)])
    scheduler.advance("1h")
    broken.clear()
    waiting = scheduler.enqueue(work, after="1d", key="order")
    with scheduler.store.write() as tx:
        dead_letters.keep(tx, Message("", "orders", b"junk", {}), "orders", "unreadable")
    ids = {"failed": failed.id, "waiting": waiting.id, "batch": batch.id}
    return {"team": team, "letter": scheduler.dead_letters()[0].id, **ids}


def filled(value, team):
    if isinstance(value, dict):
        return {filled(key, team): filled(item, team) for key, item in value.items()}
    if isinstance(value, list):
        return [filled(item, team) for item in value]
    return value.format(**team) if isinstance(value, str) else value


def send(client, route, team):
    method, path = route.split()
    rest, body = filled(list(ROUTES[route][2:]), team)
    content = {"data" if path.startswith("/do/") else "json": body}
    return client.request(method, path.partition("{")[0] + rest, **content)


def make_token(scheduler, name, role, only=None):
    with scheduler.store.write() as tx:
        return tokens.create(tx, name, role, only)[1]


@pytest.fixture
def scheduler(store):
    with ManualScheduler(store, start=START) as manual:
        yield manual


@pytest.fixture
def teams(scheduler):
    return add_team(scheduler, "ops"), add_team(scheduler, "payroll")


@pytest.fixture
def holder(scheduler, visitor):
    """Makes a token, and returns the client that sends it."""

    def with_role(role, only=None):
        visitor.headers["Authorization"] = f"Bearer {make_token(scheduler, 'mine', role, only)}"
        return visitor

    return with_role


def everything(scheduler):
    return scheduler.changes(limit=1000), scheduler.runs(limit=1000), scheduler.pauses()


def test_the_table_has_every_route(scheduler):
    routes = list(iter_route_contexts(create_app(scheduler).routes))
    served = {f"{m} {each.path}" for each in routes for m in each.methods or () if m != "HEAD"}
    assert served == set(ROUTES)
    assert [each.path for each in routes if not each.methods] == ["/static"]


def test_a_route_that_states_no_right_is_closed(scheduler):
    app = create_app(scheduler, token=TOKEN)
    app.get("/api/new")(lambda: "open")
    assert (
        ask(app, "GET", "/api/new", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 403
    )


def test_with_no_token_only_this_machine_reads(scheduler, teams, visitor):
    before = everything(scheduler)
    for route in ROUTES:
        expected = 200 if "read" in ROUTES[route][0] else 403
        expected = (
            401
            if route in ("GET /download", "GET /api/run") or not route.startswith("GET")
            else expected
        )
        assert send(visitor, route, teams[0]).status_code == expected, route
    visitor.headers["X-Forwarded-For"] = "192.0.2.7"
    assert {send(visitor, route, teams[0]).status_code for route in ROUTES} == {401}
    assert everything(scheduler) == before


@pytest.mark.parametrize("role", sorted(ALL))
def test_a_role_may_do_what_the_table_says_and_no_more(scheduler, teams, holder, role):
    client = holder(role)
    before = everything(scheduler)
    for route in (route for route, (roles, *_) in ROUTES.items() if role not in roles):
        assert send(client, route, teams[0]).status_code == 403, route
    assert everything(scheduler) == before
    for route in (route for route, (roles, *_) in ROUTES.items() if role in roles):
        assert (answer := send(client, route, teams[0])).status_code in (200, 303), (
            route,
            answer.text,
        )


@pytest.mark.parametrize(
    ("store", "only"),
    [("sqlite", "ops/*"), ("postgres", "ops/*"), ("sqlite", "tag:ops"), ("postgres", "tag:ops")],
    indirect=["store"],
)
def test_a_selector_hides_and_protects_other_teams(scheduler, teams, holder, only):
    own, other = teams
    missing = {name: f"f{text[1:]}" for name, text in other.items()}
    client = holder("admin", only)
    before = everything(scheduler)
    for route in (route for route, (_, effect, *_) in ROUTES.items() if effect is not FILTERED):
        refused, unknown = send(client, route, other), send(client, route, missing)
        assert refused.status_code == unknown.status_code == 403, route
        if "/api/" in route:
            assert refused.text == unknown.text
    assert everything(scheduler) == before
    for route in (route for route, (_, effect, *_) in ROUTES.items() if effect is not REFUSED):
        answer = send(client, route, own)
        assert answer.status_code in (200, 303), (route, answer.text)
        assert not any(text in answer.text for text in other.values()), route
        if ROUTES[route][1] is FILTERED and ROUTES[route][0] is READERS:
            assert "ops/" in answer.text.replace("ops/*", ""), route
    assert {run.state for run in scheduler.runs(job="payroll/*")} == {"failed", "waiting"}


def test_a_token_for_one_job_has_its_triggers_and_keys(teams, holder):
    client = holder("operate", "ops/work")
    assert [each["key"] for each in client.get("/api/triggers").json()["items"]] == ["ops/hourly"]
    first = client.get("/api/changes?limit=1").json()
    rest = client.get("/api/changes", params={"after": first["next"]}).json()
    assert [each["key"] for each in first["items"] + rest["items"]] == ["ops/hourly", "ops/work"]
    assert client.get("/api/jobs/ops/idle").status_code == 403
    assert client.post("/api/pause", json={"selector": "ops/*"}).status_code == 403
    assert client.post("/api/cancel", json={"key": "order"}).json() == {"outcome": "cancelled"}


def test_errors_and_searches_name_no_other_teams_keys(scheduler, teams, holder):
    scheduler.add_job("payroll/wages", "shop.work")
    scheduler.enqueue("payroll/work", key="ops/wages", after="1d")
    client = holder("admin", "ops/*")
    trigger = {"job": "ops/payroll-wages", "every": "1h"}
    for answer in (
        client.get("/api/jobs/ops/roll-wages"),
        client.post("/api/enqueue", json={"job": "ops/roll-wages"}),
        client.post("/api/pause", json={"selector": "ops/roll-wages"}),
        client.put("/api/triggers/ops/new", json=trigger),
        client.get("/api/why?key=ops/wages"),
    ):
        assert answer.status_code == 404
        assert "payroll/" not in answer.text
    assert "payroll" not in client.post("/api/cancel", json={"key": "order"}).text
    assert "payroll/" not in client.get("/jobs?q=pay").text + client.get("/triggers?q=pay").text
    assert "ops/idle" in client.get("/jobs?q=ops/i").text
    for path in (
        "/api/jobs?selector=payroll/*",
        "/api/runs?job=tag:payroll",
        "/api/changes?key=payroll/work",
    ):
        assert client.get(path).status_code == 403
    assert client.get(f"/api/runs?batch={teams[1]['batch']}").json()["items"] == []


def test_a_limited_admin_cannot_reach_others_through_a_definition(scheduler, teams, holder):
    shared = {"job": ["ops/idle", "payroll/idle"], "every": "1d"}
    scheduler.apply({"source": "all", "triggers": {"payroll/both": shared, "ops/both": shared}})
    scheduler.add_job("payroll/moved", "a", renamed_from="ops/moved")
    client = holder("admin", "ops/*")
    before = everything(scheduler)
    mixed = {"items": [{"job": "ops/work"}], "then": {"job": "payroll/work"}}
    for answer in (
        client.put("/api/triggers/ops/new", json={"job": "payroll/work", "every": "1h"}),
        client.put("/api/triggers/ops/both", json={"job": "ops/work", "every": "1h"}),
        client.put(
            "/api/jobs/ops/new", json={**filled(JOB, teams[0]), "on_success": ["payroll/work"]}
        ),
        client.post(
            "/api/apply?prune=true", json={"source": "all", "jobs": {"ops/new": {"handler": "a"}}}
        ),
        client.put("/api/jobs/ops/new", json={"handler": "a", "renamed_from": "payroll/work"}),
        client.put("/api/jobs/ops/moved", json={"handler": "a"}),
        client.get("/api/runs?job=ops/moved"),
        client.delete("/api/jobs/ops/idle"),
        client.delete("/api/triggers/ops/*"),
        client.post("/api/enqueue-batch", json=mixed),
        client.post("/api/pause", json={"selector": "*"}),
    ):
        assert answer.status_code == 403, answer.request
    assert everything(scheduler) == before
    assert client.post("/api/plan", json={"source": "all"}).status_code == 403
    assert (
        "payroll" not in client.get("/api/triggers").text + client.get("/api/why?key=ops/idle").text
    )


@pytest.mark.parametrize("fired", [["payroll/work"], ["ops/work", "payroll/work"]])
def test_a_groups_token_cannot_steer_its_trigger_of_anothers_job(scheduler, teams, holder, fired):
    client = holder("admin", "ops/*")
    for action in ("pause", "resume"):
        assert client.post(f"/api/{action}", json={"selector": "ops/*"}).status_code == 200
    scheduler.apply({"triggers": {"ops/theirs": {"job": fired, "every": "10m"}}})
    scheduler.pause("ops/*", kind="trigger", reason="freeze")
    before = everything(scheduler)
    for selector in ("ops/*", "ops/theirs"):
        for kind in ({}, {"kind": "trigger"}):
            body = {"selector": selector, "reason": "freeze", **kind}
            for action in ("pause", "resume"):
                assert client.post(f"/api/{action}", json=body).status_code == 403
                assert client.post(f"/do/{action}", data=body | {"sure": "yes"}).status_code == 403
    for answer in (
        client.post("/do/fire", data={"selector": "ops/theirs"}),
        client.post("/api/backfill", json={"trigger": "ops/theirs", "start": "1h", "end": "now"}),
        client.post("/api/cancel-many", json={"trigger": "ops/theirs"}),
        client.delete("/api/triggers/ops/theirs"),
    ):
        assert answer.status_code == 403, answer.request
    assert everything(scheduler) == before
    for body in ({"selector": "ops/*", "kind": "job"}, {"selector": "ops/hourly"}):
        assert client.post("/api/pause", json=body).status_code == 200


def test_why_does_not_count_others_runs_under_a_shared_limit(scheduler, holder):
    scheduler.add_limit("gateway", rate_limit="1/h")
    for job in ("payroll/work", "ops/work"):
        scheduler.add_job(job, "shop.work", limit="gateway")
    scheduler.enqueue_many("payroll/work", [{}] * 3)
    scheduler.advance("1s")
    own = scheduler.enqueue("ops/work")
    scheduler.advance("1s")
    assert "runs waiting" in str(scheduler.why(own.id))
    told = holder("read", "ops/*").get(f"/api/why?key={own.id}")
    assert told.json()["outcome"] == "shared_limit" and "runs waiting" not in told.text


def test_a_named_token_works_as_a_cookie_until_it_is_revoked(scheduler, teams, server, visitor):
    token = make_token(scheduler, "on-call", "operate")
    assert token not in visitor.get(f"/?token={token}").headers["set-cookie"]
    origin = {"Origin": server.address}
    assert (
        visitor.post("/do/pause", data={"selector": "ops/hourly"}, headers=origin).status_code
        == 303
    )
    assert visitor.delete("/api/jobs/ops/idle", headers=origin).status_code == 403
    change = visitor.get("/api/changes?key=ops/hourly").json()["items"][0]
    assert (change["who"], change["origin"]) == ("on-call", "HTTP from 127.0.0.1")
    assert "by on-call" in visitor.get("/trigger?key=ops/hourly").text
    with scheduler.store.write() as tx:
        tokens.revoke(tx, "on-call")
    assert (
        visitor.post("/do/resume", data={"selector": "ops/hourly"}, headers=origin).status_code
        == 401
    )
    assert visitor.get("/api/jobs", headers={"Authorization": f"Bearer {token}"}).status_code == 401


def test_a_trusted_proxys_user_stands_in_for_a_token(scheduler, teams):
    app = create_app(scheduler, token=TOKEN, trusted_proxies=["10.0.0.0/24"], user_header="X-User")
    assert make_token(scheduler, "user:zoë", "operate", "ops/*") is None
    make_token(scheduler, "ci", "admin")

    def pause(user, source="10.0.0.5", key="ops/work", origin="http://localhost"):
        headers = [(b"X-User", each.encode()) for each in user.split()]
        headers += [("X-Forwarded-For", "198.51.100.1, 192.0.2.7"), ("Authorization", "Basic eDp5")]
        headers += [("Origin", origin)] if origin else []
        return ask(
            app, "POST", "/api/pause", source, json={"selector": key}, headers=headers
        ).status_code

    assert ask(app, "GET", "/api/jobs", "10.0.0.5", headers={"X-User": "guest"}).status_code == 403
    assert pause("guest") == pause("ci") == pause("zoë", key="payroll/work") == 403
    assert pause("zoë", origin=None) == 403
    assert pause("zoë", "10.0.1.5") == pause("zoë", "127.0.0.1") == pause("") == 401
    assert pause("zoë guest") == 400
    assert pause("zoë") == 200
    change = scheduler.changes()[0]
    assert (change.who, change.origin) == ("zoë", "HTTP from 192.0.2.7, named by a proxy")
    with pytest.raises(InvalidInput, match="--trusted-proxy"):
        create_app(scheduler, user_header="X-User")


@pytest.mark.parametrize(("default", "unlisted"), [({}, 403), ({"user_role": "read"}, 200)])
def test_revoking_a_user_widens_nothing(scheduler, teams, default, unlisted):
    app = create_app(scheduler, trusted_proxies=["10.0.0.5"], user_header="X-User", **default)

    def reads(user):
        paths = (f"/api/jobs/{team}/work" for team in ("ops", "payroll"))
        return [ask(app, "GET", p, "10.0.0.5", headers={"X-User": user}).status_code for p in paths]

    assert reads("guest") == [unlisted] * 2
    for _ in range(2):
        make_token(scheduler, "user:Ada", "read", "ops/*")
        assert reads("ada") == reads("ADA") == [200, 403]
        with scheduler.store.write() as tx:
            tokens.revoke(tx, "user:ADA")
        assert reads("ada") == reads("ADA") == [403, 403]
    make_token(scheduler, "user:guest", "none")
    assert reads("guest") == [403, 403]


def test_a_limited_admin_applies_its_own_source_and_changes_nothing_shared(scheduler):
    app, job = create_app(scheduler), {"handler": "shop.work"}
    headers = {"Authorization": f"Bearer {make_token(scheduler, 'ci', 'admin', 'a/*')}"}

    def applies(file, query=""):
        return ask(app, "POST", f"/api/apply{query}", json=file, headers=headers).status_code

    own = {"source": "A", "jobs": {"a/x": job}, "calendars": {"c": {"weekdays": ["sun"]}}}
    scheduler.apply(own)
    scheduler.apply({"source": "B", "jobs": {"b/x": job}})
    scheduler.apply({"source": "platform", "limits": {"api": {"max_concurrent": 1}}})
    scheduler.add_calendar("free", weekdays=["sat"])
    for source in ("B", "platform"):
        assert applies({"source": source, "jobs": {"a/y": job}}) == 403
    assert applies({"owners": {"B": {"jobs": ["a/y"]}}, "jobs": {"a/y": job}}) == 403
    assert applies(own) == applies(own, "?prune=true") == 200
    assert applies(own | {"calendars": {"c": {"weekdays": ["mon"]}}}) == 403
    assert applies(own | {"calendars": {}}, "?prune=true") == 403
    assert applies(own | {"calendars": {"free": {"weekdays": ["sat"]}}}) == 200
    assert [each.source for each in scheduler.calendars()] == ["A", None]
    assert [each.key for each in scheduler.jobs()] == ["a/x", "b/x"]


def test_a_limited_token_sees_the_wider_pauses_that_hold_its_jobs(scheduler, teams):
    headers = {"Authorization": f"Bearer {make_token(scheduler, 'ci', 'read', 'ops/*')}"}
    for selector in ("*", "tag:ops", "tag:payroll", "payroll/*"):
        scheduler.pause(selector, kind="job", reason=f"freeze {selector}")
    app = create_app(scheduler)
    seen = ask(app, "GET", "/api/pauses", headers=headers).json()["items"]
    assert {each["selector"] for each in seen if not each["matches"]} == {"*", "tag:ops"}
    page = ask(app, "GET", "/", headers=headers).text
    assert "freeze *" in page and "payroll" not in page


def test_a_teams_waiting_runs_are_counted_behind_anothers_backlog(
    scheduler, teams, holder, monkeypatch
):
    monkeypatch.setattr(queues, "COUNTED_FOR_A_CAUSE", 3)
    scheduler.enqueue_many("payroll/work", [RunRequest(after="1h")] * 5)
    assert rows(holder("read", "ops/*").get("/").text)["time"] == ["1", "their time", "ops/work"]


def test_a_limited_token_is_told_when_no_scheduler_runs(scheduler, teams, holder):
    scheduler.outage("5m")
    assert "No scheduler is running" in holder("read", "ops/*").get("/").text
