import logging

import pytest

from otelctx.export.notify import Notifier, webhook
from otelctx.records.findings import Result
from otelctx.settings import Settings
from tests.support.emitted import alerted
from tests.support.receivers import Inbox, free_port, until

SECRET = "/services/url-canary?key=url-canary"


@pytest.fixture(autouse=True)
def quick_and_discreet(monkeypatch, caplog):
    monkeypatch.setattr(webhook, "PAUSES", (0.01,) * 3)
    caplog.set_level(logging.DEBUG)
    yield
    assert not [record for record in caplog.get_records("call") if "url-canary" in repr(vars(record))]


def send(url, *alerts):
    notifier = Notifier(Settings(webhook=url))
    notifier.write([Result(alerts=alerts or (alerted(),))])
    return notifier


def test_the_body_is_a_slack_message():
    with Inbox() as inbox:
        send(inbox.url + SECRET)
        [body] = until(inbox.json)
    assert (inbox.posts[0].path, inbox.posts[0].headers["content-type"]) == (SECRET, "application/json")
    assert all(part in body["text"] for part in ("firing", "triage", "c1", "fetch_page", "$1.25", "Cap the results"))
    assert body["alert"] == {
        "id": "a1",
        "kind": "compaction_thrash",
        "reason": "refill",
        "state": "firing",
        "calls": 9,
        "usd": 1.25,
    }


def test_users_text_cannot_ping_link_or_format():
    name = "<!channel> <@U1> <https://example.com|click> @here *bold* & a@example.com \ud800"
    with Inbox() as inbox:
        send(inbox.url, alerted(agent=name, conversation=name, message=name * 999, culprit=name))
        [body] = until(inbox.json)
    assert not any(mark in str(body) for mark in ("<", ">", "@here", "& "))
    assert "&lt;!channel&gt;" in body["text"]
    assert "a@example.com" in body["text"]
    assert (body["mrkdwn"], body["unfurl_links"]) == (False, False)
    assert len(body["text"]) < 40_000


def test_passing_faults_are_retried_and_order_is_kept():
    with Inbox(500, 429, 408) as inbox:
        send(inbox.url + SECRET, alerted(), alerted(state="resolved"))
        until(lambda: len(inbox.posts) == 5)
    assert [body["alert"]["state"] for body in inbox.json()] == ["firing"] * 4 + ["resolved"]


def test_retry_after_is_honoured():
    with Inbox(429, headers={"Retry-After": "1"}) as inbox:
        send(inbox.url)
        until(lambda: len(inbox.posts) == 2)
    assert inbox.posts[1].time - inbox.posts[0].time >= 1


@pytest.mark.parametrize(("status", "attempts"), [(404, 1), (302, 1), (503, 4)])
def test_giving_up_says_why(caplog, status, attempts):
    with Inbox(*[status] * 9, headers={"Location": "/moved"}) as inbox:
        send(inbox.url + SECRET)
        until(lambda: f"not delivered to the webhook: HTTP {status}." in caplog.text)
    assert len(inbox.posts) == attempts


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("http://127.0.0.1:{port}" + SECRET, "ConnectionRefusedError"),
        ("http://127.0.0.1:{port}/url-canary with spaces", "InvalidURL"),
        ("127.0.0.1:{port}" + SECRET, "not an http(s) URL"),
        ("file://{folder}/url-canary", "not an http(s) URL"),
    ],
)
def test_a_bad_address_is_explained_without_being_shown(caplog, tmp_path, url, fault):
    send(url.format(port=free_port(), folder=tmp_path))
    until(lambda: fault in caplog.text)


def test_a_password_in_the_url_is_sent_as_basic_authentication():
    with Inbox() as inbox:
        send(inbox.url.replace("//", "//me:p%40ss@") + "\n")
        until(inbox.json)
    assert inbox.posts[0].headers["authorization"] == "Basic bWU6cEBzcw=="


def test_a_silent_webhook_holds_up_neither_writing_nor_closing(caplog):
    with Inbox() as inbox:
        inbox.gate.clear()
        notifier = send(inbox.url + SECRET)
        until(inbox.json)
        notifier.close(0.01)
        assert "1 alert(s) not delivered to the webhook" in caplog.text


def test_instrumentations_are_told_to_look_away(monkeypatch):
    from urllib.request import OpenerDirector

    from opentelemetry.instrumentation.utils import is_http_instrumentation_enabled

    asked, real = [], OpenerDirector.open

    def instrumented(*args, **kwargs):
        asked.append(is_http_instrumentation_enabled())
        return real(*args, **kwargs)

    monkeypatch.setattr(OpenerDirector, "open", instrumented)
    with Inbox() as inbox:
        send(inbox.url)
        until(inbox.json)
    assert asked == [False]
