"""A dashboard with a token, on loopback and over TLS."""

import ssl
import subprocess
from contextlib import closing
from http.client import HTTPSConnection
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest
from otelctx_dashboard import access
from playwright.sync_api import expect
from starlette.testclient import TestClient

from tests.support import needs
from tests.support.browser import Tab, serving, store
from tests.support.commands import otelctx
from tests.support.receivers import free_port
from tests.support.results import broke, result

TOKEN = "canary tökén+1"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
UPGRADE["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ=="


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sign-in")
    store(folder, [result(1, agent="private", cache_break=broke())])
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([needs.program("openssl"), *request, "-out", cert, "-keyout", key], check=True, capture_output=True)

    def ask(path, headers=(), token=None):
        trusting = ssl.create_default_context(cafile=cert)
        with closing(HTTPSConnection(urlsplit(found.url).netloc, timeout=90, context=trusting)) as connection:
            connection.request("POST" if token else "GET", path, token and urlencode({"token": token}), dict(headers))
            return connection.getresponse()

    options = "--host", "127.0.0.1", "--tls-cert", cert, "--tls-key", key
    with serving(folder, "dashboard", *options, OTELCTX_TOKEN=TOKEN) as found:
        yield SimpleNamespace(url=found.url, ask=ask)


@pytest.mark.parametrize(
    ("path", "headers", "refused", "admitted"),
    [
        ("/", {}, 401, 200),
        ("/problems/abc", {}, 401, 307),
        ("/download?page=problems&table=problems", {}, 401, 200),
        ("/download?page=problems&table=other", {}, 401, 404),
        ("/plotly.js", {}, 401, 200),
        ("/_stcore/health", {}, 401, 200),
        ("/_stcore/stream", UPGRADE, 403, 101),
    ],
)
def test_every_route_needs_the_sign_in(served, path, headers, refused, admitted):
    cookie = served.ask("/", token=TOKEN).headers["Set-Cookie"].partition(";")[0]
    assert served.ask(path, headers).status == refused
    assert served.ask(path, headers | {"Cookie": cookie[:-1]}).status == refused
    assert served.ask(path, headers | {"Cookie": cookie, "Origin": "https://other.test"}).status == 403
    assert served.ask(path, headers | {"Cookie": cookie, "Host": "team.test"}).status == admitted


def test_signing_in_leads_on_to_the_link_and_shows_the_token_nowhere(tab, served):
    tab.page.goto(f"{served.url}/problems?agent=private")
    for token in "wrong", TOKEN:
        tab.page.get_by_label("OTELCTX_TOKEN").fill(token)
        tab.page.get_by_role("button", name="Sign in").click()
        if token != TOKEN:
            expect(tab.page.get_by_role("alert")).to_have_text("That is not the token.")
    tab.settle()
    assert tab.params() == {"agent": "private"}
    assert [row["Agent"] for row in tab.download("Problems")] == ["private"]
    (cookie,) = (it for it in tab.page.context.cookies() if it["name"].startswith("otelctx"))
    assert cookie["httpOnly"]
    assert cookie["secure"]
    assert "canary" not in f"{tab.page.content()} {tab.requests} {cookie}"


def test_two_tabs_sign_in_and_are_asked_again_after_a_restart(browser, tmp_path):
    def sign_in(tab, token=TOKEN):
        tab.page.get_by_label("OTELCTX_TOKEN").fill(token)
        with tab.page.expect_navigation():
            tab.page.get_by_role("button", name="Sign in").click()

    with browser.new_context() as context:
        first, second = Tab(context.new_page()), Tab(context.new_page())
        with serving(tmp_path, "dashboard", "--port", port := free_port(), OTELCTX_TOKEN=TOKEN) as found:
            first.page.goto(found.url)
            second.page.goto(f"{found.url}/hosts?live=off")
            sign_in(first)
            first.page.close()
            sign_in(second)
            second.shows(".notice", "set OTELCTX_SERVER")
        with serving(tmp_path, "dashboard", "--port", port, OTELCTX_TOKEN=TOKEN):
            second.shows("form", "The dashboard has restarted. Sign in again.")
            assert second.page.url == f"{found.url}/hosts?live=off"
            for _ in range(access.TRIES):
                sign_in(second, "wrong")
            sign_in(second)
            second.shows("form", "Too many wrong tokens")


def test_wrong_tries_count_by_address_and_in_all_for_a_minute(monkeypatch):
    def statuses(address, *tokens):
        client = TestClient(guard, client=(address, 1), follow_redirects=False)
        return [client.post("/", data={"token": token}).status_code for token in tokens]

    monkeypatch.setattr(access, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(access, "ALL_TRIES", 12)
    guard, now = access.AccessGuard(None, TOKEN, 1), 0
    assert statuses("one", *["wrong"] * 10, TOKEN) == [401] * 10 + [429]
    assert statuses("two", TOKEN) == [303]
    assert statuses("two", "wrong", "wrong", TOKEN) == [401, 401, 429]
    now = 60
    assert statuses("one", TOKEN) == [303]


def test_a_huge_form_is_refused(served):
    assert served.ask("/", token=TOKEN + " " * 5000).status == 401


@pytest.mark.parametrize("token", ["", "  "])
def test_it_refuses_to_leave_loopback_without_a_token(token):
    done = otelctx("dashboard", "--no-browser", "--host", "0.0.0.0", status=2, OTELCTX_TOKEN=token)
    assert "set OTELCTX_TOKEN" in done.stderr
