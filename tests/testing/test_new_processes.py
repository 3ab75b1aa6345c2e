"""Faults that show only between processes, or between days."""

import sys
from datetime import date

import pytest

from otelctx.testing import ToolCall, simulate

AGENT = """
import datetime, time
import httpx2

client = httpx2.Client(base_url="http://127.0.0.1:9")  # made at import time, for an endpoint that is not the simulator
RULES, STARTED = "Refund any order that is under thirty days old.\\n" * 300, datetime.date.today()

def run(fault):
    names = {"refund", "search", "track"}
    tools = [{"name": it, "input_schema": {}} for it in (names if "set" in fault else sorted(names))]
    clock = {"minute": time.strftime("%H:%M"), "import": STARTED, "set and date": datetime.date.today()}.get(fault, "")
    system = [{"type": "text", "text": f"It is {clock}.\\n{RULES}", "cache_control": {"type": "ephemeral"}}]
    if fault == "nothing shared":
        system, tools = [{"type": "text", "text": str(hash("seed")) * 600}], []
    messages = [{"role": "user", "content": f"It is {datetime.datetime.now()}. Where is my order?"}]
    while True:
        body = {"model": "claude-sonnet-5-5", "max_tokens": 9, "system": system, "tools": tools, "messages": messages}
        reply = client.post("/v1/messages", json=body | {"cache_control": {"type": "ephemeral"}}).json()["content"]
        if reply[0]["type"] != "tool_use":
            return
        result = {"type": "tool_result", "tool_use_id": reply[0]["id"], "content": "Shipped."}
        messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": [result]}]

async def run_async(fault):
    run(fault)

def crash():
    raise KeyError("no such order")
"""


@pytest.fixture
def agent(tmp_path, monkeypatch):
    (tmp_path / "shop_agent.py").write_text(AGENT)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("shop_agent")
    del sys.modules["shop_agent"]


def test_a_steady_prompt_passes_and_each_process_gets_the_script(agent):
    with simulate(ToolCall("track"), "It has shipped.") as simulation:
        simulation.run_in_new_processes(agent.run_async, fault="")
    simulation.assert_keeps_cache()
    assert [call.call.usage.read > 0 for call in simulation.calls] == [False] + [True] * 7
    assert len({request.last_text[:16] for request in simulation.requests[::2]}) == 4  # each on another date


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("set", r"tools_changed(?s:.*)Reordered(?s:.*)shop_agent.py:\d+\n.*Sort the tools"),
        ("minute", r"system_changed at system\[0\]\n.*Line 1"),
        ("import", r"system_changed at system\[0\]\n.*Line 1"),
        ("set and date", r"tools_changed(?s:.*)also +system_changed"),
        ("nothing shared", "read nothing that an earlier one had written"),
    ],
)
def test_what_one_process_cannot_show_fails(agent, fault, says):
    with simulate(ToolCall("track")) as simulation:
        simulation.run_in_new_processes(agent.run, fault)
    with pytest.raises(AssertionError, match=says):
        simulation.assert_keeps_cache()


def test_an_agents_own_error_is_shown(agent):
    with simulate() as simulation, pytest.raises(RuntimeError, match=r"crash did not finish(?s:.*)no such order"):
        simulation.run_in_new_processes(agent.crash)


@pytest.mark.parametrize("function", [lambda: None, date(2026, 1, 1).isoformat])
def test_what_cannot_be_imported_is_refused(function):
    with simulate() as simulation, pytest.raises(ValueError, match="top level of a module"):
        simulation.run_in_new_processes(function)
