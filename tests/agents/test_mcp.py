"""An MCP server's schemas and results are put down to that server, however the Responses API carries them."""

import json

import pytest

from otelctx.simulator import Simulator
from otelctx.simulator.script import Response
from tests.sources.found import found_in
from tests.support import agents, mcp_server
from tests.support.commands import otelctx, report
from tests.support.logs import Codex

FUNCTIONS = [{"type": "function"} | tool for tool in mcp_server.TOOLS]
ASKED = {"role": "user", "content": "What grows in bed 4?"}
DIRECT = {"type": "function_call", "namespace": "mcp__db", "name": "query_1", "call_id": "c1", "arguments": "{}"}
SCRIPT = {
    "type": "custom_tool_call",
    "name": "exec",
    "call_id": "c2",
    "input": "text(await tools.mcp__db__query_1({}))",
}
SEARCH = {"type": "tool_search_call", "execution": "client", "call_id": "c3", "arguments": {"query": "garden records"}}


def shares(found):
    context = found["calls"][-1]["context"]
    return {part: tokens / context["tokens"] for part, tokens in context["parts"].items()}


def result(call):
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "Leeks. " * 9_000}


@pytest.mark.parametrize(
    ("tools", "items", "part"),
    [
        ([{"type": "namespace", "name": "mcp__db", "tools": FUNCTIONS}], [ASKED], "mcp:db"),
        ([{"type": "namespace", "name": "crm", "tools": FUNCTIONS}], [ASKED], "tools"),
        ([], [{"type": "additional_tools", "role": "developer", "tools": FUNCTIONS}, ASKED], "tools"),
        (
            [{"type": "mcp", "server_label": "db"}],
            [ASKED, {"type": "mcp_list_tools", "server_label": "db", "tools": mcp_server.TOOLS}, ASKED],
            "mcp:db",
        ),
        ([], [ASKED, DIRECT, result(DIRECT)], "tool_result:mcp__db__query_1"),
        ([], [ASKED, SCRIPT | {"input": f"tools.ls(); {SCRIPT['input']}"}, result(SCRIPT)], "tool_result:exec"),
        ([], [ASKED, {"type": "something_new", "data": "x" * 9_000}], "other"),
        ([], [{"type": "something_new", "role": "developer", "data": "x" * 9_000}, ASKED], "other"),
    ],
)
def test_what_fills_the_window_is_named(tools, items, part, tmp_path):
    request = {"model": "gpt-5.5", "tools": tools, "input": items}
    response = {"id": "resp_1", "output": [], "usage": {"input_tokens": 9_000}}
    record = {"url": "https://api.openai.com/v1/responses", "request": request, "response": response}
    (path := tmp_path / "calls.jsonl").write_text(json.dumps(record))
    assert shares(found_in(path))[part] > 0.95


def test_older_codex_logs_a_scripts_mcp_calls_as_events(scratch_home):
    (log := Codex()).user()
    log.add("response_item", **SCRIPT)
    log.count(None)
    for server, size in ("db", 300_000), ("mail", 100_000):  # the script printed only some of this
        invocation = {"server": server, "tool": "find"}
        log.add("event_msg", type="mcp_tool_call_end", call_id="exec-1", invocation=invocation, result="x" * size)
    log.add("response_item", **result(SCRIPT))
    log.pending += 16_000
    log.reply()
    found = shares(found_in(log.save(scratch_home)))
    assert found["tool_result:mcp__db__find"] == pytest.approx(3 * found["tool_result:mcp__mail__find"], rel=0.01)
    assert found["tool_result:mcp__db__find"] == pytest.approx(0.75 * 16_000 / 28_000, rel=0.05)


class Calling(Simulator):
    """It answers with each of `items` in turn."""

    def handle(self, path, body, headers=None):
        response = super().handle(path, body, headers)
        if not (self.items and response.status == 200):
            return response
        data = response.data | {"output": [item := self.items.pop(0)]}
        events = {"type": "response.output_item.done", "item": item}, {"type": "response.completed", "response": data}
        return Response.stream(data, events)


def play_codex(model, items):
    with Calling(default="Done.") as simulator:
        simulator.items, (program, *arguments) = items, mcp_server.COMMAND
        server = f"{{command = {json.dumps(program)}, args = {json.dumps(arguments)}, required = true}}"
        command = agents.codex(f'openai_base_url = "{simulator.url}/v1"\nmcp_servers.db = {server}')
        otelctx("run", "--", *command, "exec", "--model", model, "Look.")
    return report(), agents.own_log()["alone"]


@pytest.mark.parametrize(("model", "items"), [("gpt-5.5", [SEARCH, DIRECT]), ("gpt-6.2-sol", [SCRIPT])])
def test_the_real_codex(model, items):
    proxied, logged = map(shares, agents.offline(play_codex, "codex", model, items))
    for part in ["tool_result:mcp__db__query_1", *["mcp:db"] * (SEARCH in items)]:
        assert proxied[part] > 0.1
        assert logged[part] == pytest.approx(proxied[part], rel=0.25)
    assert proxied["tools"] > 0.05
