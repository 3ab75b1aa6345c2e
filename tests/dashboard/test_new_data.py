"""A dashboard that starts on an empty store, while transcripts and live calls come in."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from otelctx.text import dollars
from tests.support.browser import serving
from tests.support.commands import otelctx, report
from tests.support.transcripts import Session

# Makes one call for each line that it is given, with a counter in its system prompt.
AGENT = """
import sys, anthropic, otelctx
from otelctx.simulator import Simulator

@otelctx.observe(agent="helpdesk")
def run(client):
    messages = []
    for n, line in enumerate(sys.stdin):
        text = f"Turn {n}. " + "Answer from the manual. " * 1000
        system = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
        messages.append({"role": "user", "content": line})
        reply = client.messages.create(model="claude-sonnet-4-6", max_tokens=99, system=system, messages=messages)
        messages.append({"role": "assistant", "content": reply.content[0].text})

with Simulator(default="Done.") as simulator:
    run(anthropic.Anthropic(base_url=simulator.url, api_key="simulated"))
"""


@pytest.fixture
def served(tmp_path):
    with serving(tmp_path) as served:
        yield served


def test_an_empty_store_says_how_to_get_data_and_fills_in_while_an_agent_runs(tab, served):
    tab.open(served.url)
    for words in "No calls yet", "@otelctx.observe", "otelctx import", "otelctx run", "otelctx demo":
        tab.shows(".notice", words)
    assert not served.db.exists()

    with subprocess.Popen([sys.executable, "-c", AGENT], stdin=subprocess.PIPE, text=True) as agent:
        print("Hello.", file=agent.stdin, flush=True)
        expect(tab.tile("Calls")).to_have_text("1")
        tab.shows(".verdict", "too little was repeated to tell")
        print("And again.", file=agent.stdin, flush=True)
        expect(tab.tile("Calls")).to_have_text("2")
        tab.shows(".verdict", "System prompt changed in helpdesk")
    assert agent.returncode == 0


def test_imported_transcripts_lead_from_the_overview_to_a_problem_to_a_call(tab, served, tmp_path):
    session = Session()
    session.turn()
    session.tool("Read", "x" * 300_000)
    helper = session.subagent("helper")
    helper.turn("Look for the bug.")
    helper.turn()
    session.nest(helper, "helper")
    session.reply()
    session.clock += 2 * 3600
    expired = session.turn(read=0)
    session.tool("Read", "x" * 300_000)
    session.reply()
    session.compact()
    session.turn()
    otelctx("import", session.save(tmp_path / "shop" / "session-1.jsonl"))
    found = report()
    (problem,) = found["problems"]

    tab.open(served.url)
    expect(tab.tile("Lost")).to_have_text(dollars(problem["lost_usd"]))
    tab.shows("li", "lack the system prompt")
    tab.follow(tab.find(".verdict a"))
    tab.shows(".summary", "Idle for 2")
    tab.shows(".map", "does not show the request")
    tab.follow("Open this call")
    tab.shows(".call", expired)
    tab.shows(".session", "shop, started")
    tab.shows(".call .map", f"Paid again: {problem['lost_tokens']:,} tokens")
    for label in "Subagent 1", "idle 2", "Precompute", "Warn", "Compact", "Blocked":
        tab.shows(".chart text", label)
    tab.shows(".legend", "Compacted")
