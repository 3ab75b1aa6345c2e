"""A decorated agent on the real SDK thrashes and then recovers, and a real HTTP server hears of each once."""

import json
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import pytest

import otelctx
from otelctx.simulator import Simulator, ToolCall

TOOLS = [{"name": name, "input_schema": {"type": "object"}} for name in ("fetch_logs", "grep_logs")]


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    received = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        otelctx.instrument(webhook=f"http://127.0.0.1:{server.server_port}/hook")
        yield received
        otelctx.uninstrument()
        server.shutdown()


def test_one_firing_and_one_resolving_message(webhook):
    noise = random.Random(0).randbytes
    steps = iter([ToolCall("fetch_logs")] * 10 + [ToolCall("grep_logs")] * 15 + ["Found it."])

    def model(request):
        return f"Notes: {noise(600).hex(' ', 4)}" if request.last_text == "Summarise." else next(steps)

    @otelctx.observe(agent="triage")
    def triage(client):
        def ask(messages):
            return client.messages.create(
                model="claude-sonnet-5-5",
                max_tokens=999,
                cache_control={"type": "ephemeral"},
                system=[{"type": "text", "text": "Find the fault. " * 600, "cache_control": {"type": "ephemeral"}}],
                tools=TOOLS,
                messages=messages,
            ).content

        history = [{"role": "user", "content": "Why is checkout failing?"}]
        while (call := ask(history)[0]).type == "tool_use":
            logs = noise(20_000 if call.name == "fetch_logs" else 100).hex(" ", 4)
            result = {"type": "tool_result", "tool_use_id": call.id, "content": logs}
            history += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
            if len(str(history)) > 80_000:
                summary = ask([*history, {"role": "user", "content": "Summarise."}])[0].text
                history = [{"role": "user", "content": summary}]

    with Simulator(default=model) as simulator, anthropic.Anthropic(base_url=simulator.url, api_key="none") as client:
        triage(client)
    assert otelctx.flush()
    otelctx.uninstrument()

    firing, resolved = webhook
    assert "triage" in firing["text"]
    assert "fetch_logs" in firing["text"]
    assert "resolved" in resolved["text"].lower()
    assert "resolved" not in firing["text"].lower()
