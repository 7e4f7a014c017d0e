"""Who is let in, and what is refused before a route sees it."""

import asyncio
import logging
import re
import socket

import httpx
import pytest
import uvicorn
from fastapi import FastAPI

from dispatcher.common.errors import InvalidInput
from dispatcher.web import create_app, middleware, serve_in_background
from dispatcher.web.server import WebServer
from tests.web.reading import links
from tests.web.sample import TOKEN

PAUSE = {"selector": "billing/hourly"}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def ask(app, method, path, source="127.0.0.1", **options):
    """Call the app itself, with no socket, as if from `source`."""

    async def send():
        transport = httpx.ASGITransport(app, client=(source, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.request(method, path, **options)

    return asyncio.run(send())


def test_every_write_needs_the_token(visitor, scheduler):
    paths = visitor.get("/api/openapi.json").json()["paths"]
    writes = [(method, path) for path in paths for method in paths[path] if method != "get"]
    writes += [("post", f"/do/{name}") for name in ("pause", "resume", "fire", "retry", "cancel")]
    assert len(writes) > 20
    for method, path in writes:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert visitor.request(method, path, json=PAUSE, headers=headers).status_code == 401
    assert visitor.post(f"/api/pause?token={TOKEN}", json=PAUSE).status_code == 401
    assert not scheduler.pauses()
    assert visitor.post("/api/pause", json=PAUSE, headers=BEARER).status_code == 200
    assert scheduler.pauses()


def test_reading_needs_the_token_from_anywhere_but_this_machine(scheduler):
    app = create_app(scheduler, token=TOKEN, allowed_hosts=["Jobs.test:443"])
    assert ask(app, "GET", "/api/jobs").status_code == 200
    assert ask(app, "GET", "/api/jobs", "::ffff:127.0.0.1").status_code == 200
    for source, headers in [
        ("192.0.2.7", {}),
        ("127.0.0.1", {"X-Forwarded-For": "192.0.2.7"}),
        ("127.0.0.1", {"Host": "jobs.test"}),
        ("127.0.0.1", {"Host": "192.0.2.1:8080"}),
    ]:
        for path in ("/", "/api/jobs"):
            refused = ask(app, "GET", path, source, headers=headers)
            assert refused.status_code == 401
            assert "billing" not in refused.text
            assert ask(app, "GET", path, source, headers=headers | BEARER).status_code == 200


def test_an_app_with_no_token_is_local_and_read_only(scheduler):
    app = create_app(scheduler)
    assert ask(app, "GET", "/").status_code == 200
    assert ask(app, "GET", "/", "192.0.2.7").status_code == 403
    assert ask(app, "GET", "/?token=").status_code == 401
    empty = {"Authorization": "Bearer"}
    assert ask(app, "POST", "/api/pause", json=PAUSE, headers=empty).status_code == 403


def test_other_hosts_and_origins_are_refused_even_with_the_token(client, server):
    for host in ("other.test", "localhost.other.test", "localhost@other.test"):
        assert client.get("/api/jobs", headers={"Host": host}).status_code == 400
    for origin in ("http://other.test", "null", "http://127.0.0.1:1"):
        assert client.post("/api/pause", json=PAUSE, headers={"Origin": origin}).status_code == 403
    assert client.post("/api/pause", json=PAUSE, headers={"Origin": server.address}).is_success


def test_a_links_token_becomes_a_strict_cookie(visitor, server):
    assert "set-cookie" not in visitor.get("/?token=wrong").headers
    answer = visitor.get(f"/runs?state=failed&token={TOKEN}")
    assert (answer.status_code, answer.headers["location"]) == (303, "/runs?state=failed")
    cookie = answer.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert visitor.post("/api/pause", json=PAUSE).status_code == 403
    assert visitor.post("/api/pause", json=PAUSE, headers={"Origin": server.address}).is_success


def test_redirects_and_links_back_stay_on_this_site(client, server):
    swapped = client.get(f"{server.address}//other.test/?token={TOKEN}")
    assert swapped.headers["location"] == "/other.test/"
    for back in ("//other.test", "https://other.test", "/\\other.test", "\t/other.test"):
        location = client.post("/do/pause", data={**PAUSE, "back": back}).headers["location"]
        assert re.match(r"/[^/\\\s]", location)
        question = client.post("/do/pause", data={"selector": "billing/*", "back": back}).text
        assert location in links(question)


def test_requests_over_the_limits_are_refused(client, monkeypatch):
    monkeypatch.setattr(middleware, "MAX_BODY_BYTES", 1000)
    assert client.post("/api/apply", content=b" " * 1001).status_code == 413
    assert client.post("/api/apply", content=iter([b" " * 600] * 2)).status_code == 413
    assert client.get("/api/jobs", params={"after": "x" * 17_000}).status_code == 414


def test_every_answer_forbids_foreign_and_inline_content(visitor):
    for path in ("/", "/api/jobs", "/nothing", "/static/dashboard.js", "/?token=wrong"):
        policy = visitor.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
    assert visitor.get("/docs").status_code == visitor.get("/redoc").status_code == 404


def test_mounted_in_another_app_links_follow_and_its_log_has_no_token(scheduler, caplog):
    host = FastAPI()
    host.mount("/ops/cron", create_app(scheduler, token=TOKEN))
    caplog.set_level(logging.INFO, "uvicorn.access")
    access_log = logging.getLogger("uvicorn.access")
    access_log.propagate = True
    config = uvicorn.Config(host, log_config=None)
    with (
        WebServer(config, socket.create_server(("127.0.0.1", 0)), TOKEN) as server,
        httpx.Client(base_url=server.address, follow_redirects=True, trust_env=False) as client,
    ):
        front = client.get(f"/ops/cron/?token={TOKEN}")
        assert front.url.path == "/ops/cron/"
        assert "Path=/ops/cron;" in front.history[0].headers["set-cookie"]
        links = re.findall(r'(?:href|src|action)="([^"#]+)"', front.text)
        assert len(links) > 20 and all(each.startswith("/ops/cron/") for each in links)
        assert client.get("/ops/cron/static/dashboard.css").is_success
        assert client.get("/ops/cron/api/openapi.json").json()["servers"] == [{"url": "/ops/cron"}]
        form, origin = {**PAUSE, "back": "/jobs"}, {"Origin": server.address}
        paused = client.post("/ops/cron/do/pause", data=form, headers=origin)
        assert paused.url.path == "/ops/cron/jobs"
    logged = [each.getMessage() for each in caplog.records if each.name == "uvicorn.access"]
    assert any("303" in line for line in logged)
    assert not any(TOKEN in line for line in logged)


def test_bad_settings_are_refused_in_one_line(scheduler, server):
    with pytest.raises(InvalidInput, match="16 to 512"):
        create_app(scheduler, token="short")
    with pytest.raises(InvalidInput, match="not a host name"):
        create_app(scheduler, allowed_hosts=["https://jobs.test"])
    with pytest.raises(InvalidInput, match=f"port {server.port}: .*choose another"):
        serve_in_background(scheduler, port=server.port)


def test_probes_need_no_token_and_no_host_name(scheduler):
    app = create_app(scheduler, token=TOKEN, path_prefix="/ops")
    for path in ("/healthz", "/readyz", "/ops/readyz"):
        answer = ask(app, "GET", path, "192.0.2.7", headers={"Host": "some-pod"})
        assert (answer.status_code, answer.text) == (200, "ok\n")


@pytest.mark.parametrize("kept", ["/ops/cron", ""])
def test_under_a_prefix_whether_or_not_the_proxy_keeps_it(scheduler, kept):
    app = create_app(scheduler, token=TOKEN, path_prefix="ops/cron/")
    links = re.findall(r'(?:href|src|action)="([^"#]+)"', ask(app, "GET", kept or "/").text)
    assert len(links) > 20 and all(each.startswith("/ops/cron/") for each in links)
    assert ask(app, "GET", f"{kept}/static/dashboard.css", "192.0.2.7").is_success
    assert "error" in ask(app, "GET", f"{kept}/api/jobs", "192.0.2.7").json()
    entered = ask(app, "GET", f"{kept}/jobs?token={TOKEN}", headers={"X-Forwarded-Proto": "https"})
    assert entered.headers["location"] == "/ops/cron/jobs"
    assert {"Path=/ops/cron", "Secure"} <= set(entered.headers["set-cookie"].split("; "))
    with pytest.raises(InvalidInput, match="not a plain path"):
        create_app(scheduler, path_prefix="https://ops.test/cron")
