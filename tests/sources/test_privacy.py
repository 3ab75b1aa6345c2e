"""No text and no credential from a recording, a transcript or the proxy reaches any output.

Each way in is given enough trouble for a break and an alert, since those are what outputs have most to say about.
"""

import json
import signal
import stat
import subprocess
import sys
import time

import pytest

from otelctx.simulator import Failure, Provider, Reply, Simulator, ToolCall
from tests.support.commands import OTELCTX, otelctx, report
from tests.support.receivers import Collector, Inbox, until
from tests.support.transcripts import Session

CANARY = "zqcanary"
REPLY = Reply(f"{CANARY} reply", [ToolCall("search", {CANARY: CANARY})], thinking=CANARY)
ANSWERS = [REPLY] * 3 + [Failure(400, f"{CANARY} is not allowed")]
PATH = f"/v1/messages?key={CANARY}"
HEADERS = dict.fromkeys(["x-api-key", "authorization", "cookie", "x-private"], CANARY)
SENDER = """
import json, os, sys, httpx2
path, headers, bodies = json.load(sys.stdin)
for body in bodies:
    httpx2.post(os.environ["ANTHROPIC_BASE_URL"] + path, headers=headers, json=body)
"""


def requests():
    messages = [{"role": "user", "content": f"{CANARY} question"}]
    for turn in range(len(ANSWERS)):
        yield {
            "model": "claude-sonnet-4-5",
            "max_tokens": 999,
            "cache_control": {"type": "ephemeral"},
            "tools": [{"name": "search", "description": CANARY, "input_schema": {"type": "object", "title": CANARY}}],
            "system": f"{CANARY}{turn} {'Be careful. ' * 2000}",
            "messages": messages,
            "stop_sequences": [f"{CANARY}{turn}"],
            "metadata": {"user_id": f"{CANARY}{turn}"},
        }
        call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "search", "input": {CANARY: CANARY}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": f"{CANARY} result"}
        messages = [*messages, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    yield {"messages": CANARY}


def recording():
    provider, lines = Provider(*ANSWERS), []
    for request in requests():
        response = provider.handle(PATH, json.dumps(request).encode())
        line = {"url": f"https://{CANARY}:{CANARY}@api.anthropic.com{PATH}", "request_headers": HEADERS}
        answer = {"status": response.status, "response_headers": {"set-cookie": CANARY}, "response": response.data}
        lines.append(json.dumps(line | {"request": request, "time": "2026-06-01T09:30:00Z"} | answer))
    lines += [json.dumps({"url": CANARY, "status": CANARY}), CANARY]
    return "".join(f"{line}\n" for line in lines).encode()


def transcript():
    session = Session(start=time.time(), slug=CANARY)
    session.add("summary", summary=CANARY)
    session.user(f"{CANARY} <system-reminder>{CANARY}</system-reminder>", toolUseResult={"stdout": CANARY})
    session.reply({"type": "thinking", "thinking": CANARY, "signature": CANARY}, {"type": "text", "text": CANARY})
    session.add("attachment", attachment={"type": "file", "filename": CANARY, "content": CANARY})
    session.tool("Bash", CANARY, {CANARY: CANARY}, read=0)
    session.synthetic(f"Prompt is too long: {CANARY}", error=True)
    session.compact(CANARY)
    session.turn(CANARY)
    session.add("assistant", message={"id": "msg_1", "model": "claude-sonnet-4-5", "usage": {"input_tokens": CANARY}})
    return session.bytes() + f"{CANARY}\n".encode()


FILES = {"recording": recording, "transcript": transcript}


@pytest.fixture
def webhook(monkeypatch):
    with Inbox() as inbox:
        monkeypatch.setenv("OTELCTX_WEBHOOK", inbox.url)
        monkeypatch.setenv("OTELCTX_WASTE_USD_PER_HOUR", "0.001")
        yield inbox


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        for name, value in collector.variables.items():
            monkeypatch.setenv(name, value)
        yield collector


@pytest.fixture
def assert_private(webhook, collector, tmp_path):
    def check(logged):
        files = [*tmp_path.glob("otelctx.db*")]
        outputs = {
            "store": [path.read_bytes() for path in files],
            "log": logged,
            "webhook": webhook.json(),
            "problems": (whole := report())["problems"],
            "report": whole,
            **{name: collector.bodies(name) for name in ("traces", "logs", "metrics")},
        }
        assert [name for name, output in outputs.items() if not output] == []
        assert [name for name, output in outputs.items() if CANARY in repr(output).lower()] == []
        assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}

    return check


@pytest.mark.parametrize("kind", FILES)
def test_a_watched_file(kind, assert_private, webhook, tmp_path):
    (folder := tmp_path / "shop").mkdir()
    command = [*OTELCTX, "import", "--watch", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stdout if line.startswith("Watching"))
            (tmp_path / "whole").write_bytes(FILES[kind]())
            (tmp_path / "whole").rename(folder / "calls.jsonl")
            until(webhook.json)
        finally:
            process.send_signal(signal.SIGTERM)
        logged = process.communicate(timeout=60)[1]
    assert "damaged line" in logged
    assert_private(logged)


def test_the_proxy(assert_private):
    with Simulator(*ANSWERS) as simulator:
        upstream = simulator.url.replace("//", f"//{CANARY}:{CANARY}@")
        upstreams = {"ANTHROPIC_BASE_URL": upstream, "OPENAI_BASE_URL": upstream}
        sent = json.dumps([PATH, HEADERS, [*requests()]])
        done = otelctx("run", "--", sys.executable, "-c", SENDER, input=sent, **upstreams)
    assert simulator.requests[0].headers["cookie"] == CANARY
    assert_private(done.stderr)


def test_a_report_on_a_file_shows_no_text_and_keeps_and_sends_nothing(webhook, collector, tmp_path):
    (path := tmp_path / "calls.jsonl").write_bytes(recording())
    found = report(path)
    assert found["alerts"] and found["problems"][0]["excerpt"] is None
    assert CANARY not in json.dumps(found["problems"])
    assert CANARY in report(path, "--excerpts")["problems"][0]["excerpt"][0]
    assert (webhook.posts, collector.posts) == ([], [])
    assert {file.name for file in tmp_path.rglob("*") if file.is_file()} == {path.name, "hash_key"}
