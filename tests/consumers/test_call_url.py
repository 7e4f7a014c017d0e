"""Every address here is a server that the test has started."""

import contextlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from consumers.builtin import urls
from dispatcher.common.errors import InvalidInput
from dispatcher.common.values import unpack
from tests.support.servers import make_certificates
from tests.support.waiting import wait_until

CALL = "dispatcher.call_url"


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, body))
        query = {key: values[0] for key, values in parse_qs(urlsplit(self.path).query).items()}
        self.send_response(int(query.get("status", 200)))
        if "to" in query or "loop" in query:
            self.send_header("Location", query.get("to", self.path))
        if "promise" in query:
            self.send_header("Content-Length", query["promise"])
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(b"ok" * int(query.get("times", 1)))
            for _ in range(1200 if "trickle" in query else 0):
                self.wfile.write(b".")
                self.server.closing.wait(0.05)

    do_POST = do_GET

    def log_message(self, *_): ...


@contextlib.contextmanager
def serving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests, server.closing = [], threading.Event()
        server.host = f"{'localhost' if tls else '127.0.0.1'}:{server.server_port}"
        server.url = f"{'https' if tls else 'http'}://{server.host}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def sites():
    with serving() as site, serving() as partner, serving() as stranger:
        yield site, partner, stranger


@pytest.fixture
def call(scheduler, start_worker, sites):
    start_worker(allow_hosts=[sites[0].host, sites[1].host])
    return lambda url, **data: scheduler.result(scheduler.send(CALL, {"url": url, **data}))


def test_a_post(call, sites):
    site = sites[0]
    report = call(f"{site.url}caf\u00e9 menu?a=1%202", json={"n": 1}, headers={"X-Key": "k"})
    assert unpack(report.result) == {"status": 200, "body": "ok", "truncated": False}
    [(method, path, headers, body)] = site.requests
    assert (method, path, body) == ("POST", "/caf%C3%A9%20menu?a=1%202", b'{"n": 1}')
    assert (headers["Content-Type"], headers["X-Key"]) == ("application/json", "k")


def test_failures_can_be_retried_and_show_no_secret(call, sites):
    site = sites[0]
    for query, words in [
        ("status=503", "answered 503: ok"),
        ("status=302&loop=1", "more than 5 times"),
        ("promise=100", "IncompleteRead"),
        ("trickle=1", "timed out"),
    ]:
        timeout = "200ms" if "trickle" in query else "30s"
        report = call(f"http://me:secret@{site.host}/?{query}&token=secret", timeout=timeout)
        assert (report.outcome, report.final) == ("failed", False)
        assert words in report.error
        assert "secret" not in report.error + report.traceback


def test_a_long_response_is_cut(call, sites):
    result = unpack(call(f"{sites[0].url}?times=1000000").result)
    assert (len(result["body"]), result["truncated"]) == (64 * 1024, True)


def test_only_allowed_hosts_are_called(call, sites):
    site, _, stranger = sites
    for url in [
        stranger.url,
        f"http://{site.host}@{stranger.host}/",
        f"http://{stranger.host}\\@{site.host}/",
        f"ftp://{site.host}/",
        f"{site.url}?status=302&to={quote(stranger.url)}",
        f"{site.url}?status=307&to=//{stranger.host}/",
    ]:
        report = call(url)
        assert (report.outcome, report.final) == ("failed", True), url
    assert stranger.requests == []
    assert len(site.requests) == 2


def test_credentials_stay_with_their_host(call, sites):
    site, partner, _ = sites
    onward = quote(f"/?status=303&to={quote(partner.url)}")
    url = f"http://me:secret@{site.host}/?status=307&to={onward}"
    assert call(url, body="text", headers={"X-Api-Key": "k"}).outcome == "succeeded"
    seen = [
        (method, body, headers["Authorization"], headers["X-Api-Key"])
        for method, _, headers, body in site.requests + partner.requests
    ]
    at_home = ("POST", b"text", "Basic bWU6c2VjcmV0", "k")
    assert seen == [at_home, at_home, ("GET", b"", None, None)]


def test_bad_data_fails_for_good_before_any_call(call, sites):
    for data, words in [
        ({"headers": {"Host": "other"}}, "set for you"),
        ({"headers": {"A": "1\r\nB: 2"}}, "one line"),
        ({"method": "CONNECT"}, "method is"),
        ({"json": b"bytes"}, "json cannot be sent"),
        ({"timeout": 5}, "not a duration"),
    ]:
        report = call(sites[0].url, **data)
        assert report.final
        assert words in report.error
    assert sites[0].requests == []


def test_a_cancel_interrupts_a_read(scheduler, call, sites):
    job = scheduler.send(CALL, {"url": f"{sites[0].url}?trickle=1", "timeout": "5m"})
    wait_until(lambda: sites[0].requests)
    scheduler.command("stop", job)
    assert scheduler.result(job).outcome == "cancelled"


def test_https_is_verified_and_never_downgraded(
    scheduler, start_worker, sites, tmp_path, monkeypatch
):
    certificates = make_certificates(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificates.certificate, certificates.key)
    with serving(tls) as secure:
        start_worker(allow_hosts=[secure.host, sites[0].host])

        def call(query=""):
            return scheduler.result(scheduler.send(CALL, {"url": secure.url + query}))

        assert "CERTIFICATE_VERIFY_FAILED" in call().error
        trusting = ssl.create_default_context(cafile=certificates.authority)
        monkeypatch.setattr(urls, "_tls", lambda: trusting)
        assert call().outcome == "succeeded"
        assert "plain http" in call(f"?status=302&to={quote(sites[0].url)}").error
    assert sites[0].requests == []


@pytest.mark.parametrize("entry", ["https://example.com", "*", "", "example.com:port"])
def test_an_allowed_host_must_be_a_host(entry):
    with pytest.raises(InvalidInput, match="is not a host"):
        urls.UrlCaller([entry])
