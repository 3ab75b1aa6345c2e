"""The demo's agents. Two are healthy, and each of the others has one typical fault."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from anthropic import Anthropic
from anthropic.types import Message

import otelctx
from otelctx.demo.props import SUMMARISE, instructions, run_tool, tools

OPUS, SONNET = "claude-opus-5-5", "claude-sonnet-5-5"
COMPACT_AT = 55_000  # tokens of history

History = list[dict[str, Any]]


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def request(system: str, tools: list[dict[str, Any]], history: History, model: str = SONNET) -> dict[str, Any]:
    """Caches the tools and system prompt for an hour, and the history for five minutes."""
    *earlier, newest = history
    marked = [*newest["content"][:-1], newest["content"][-1] | {"cache_control": {"type": "ephemeral"}}]
    return {
        "model": model,
        "max_tokens": 4_096,
        "tools": tools,
        "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
        "messages": [*earlier, newest | {"content": marked}],
    }


def act(history: History, reply: Message) -> bool:
    """Run the tools that the reply asks for. False if there are none, and the task is done."""
    calls = [block for block in reply.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": run_tool(call.name)} for call in calls]
    history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return bool(calls)


class Agents:
    def __init__(self, client: Anthropic, wait: Callable[[float], None]) -> None:
        self.create = client.messages.create
        self.wait = wait

    @otelctx.observe(agent="code-review")
    def review(self, task: str) -> None:
        """Healthy, though it never uses its MCP tools."""
        system, history = instructions("You review pull requests."), [user(task)]
        toolbox = tools("read_diff read_file search_code", mcp="github")
        while act(history, self.create(**request(system, toolbox, history))):
            pass

    @otelctx.observe(agent="support")
    def support(self, task: str) -> None:
        """Tells the model the time, at the top of the system prompt."""
        rules, history = instructions("You answer the customers of an online shop.", 6_000), [user(task)]
        toolbox = tools("find_order track_parcel read_policy issue_refund", mcp="crm")
        while True:
            system = f"Current time: {datetime.fromtimestamp(time.time(), UTC):%Y-%m-%d %H:%M:%S} UTC\n{rules}"
            if not act(history, self.create(**request(system, toolbox, history, OPUS))):
                return

    @otelctx.observe(agent="data-analyst")
    def analyse(self, task: str) -> None:
        """Lists its tools in another order on every call."""
        system, history = instructions("You answer questions from the sales database."), [user(task)]
        toolbox = tools("list_tables describe_table run_query plot_chart export_csv")
        while act(history, self.create(**request(system, toolbox, history))):
            toolbox.append(toolbox.pop(0))

    @otelctx.observe(agent="research")
    def research(self, task: str) -> None:
        """Keeps the task and only the last eight messages."""
        system, history = instructions("You research a question on the web."), [user(task)]
        while act(history, self.create(**request(system, tools("search_web fetch_page"), history))):
            del history[1:-8]

    @otelctx.observe(agent="approvals")
    def approve(self, task: str) -> None:
        """Waits for a person, for longer than its history stays cached."""
        system, history = instructions("You check expense claims."), [user(task)]
        toolbox = tools("read_claim read_policy ask_manager")
        while act(history, reply := self.create(**request(system, toolbox, history))):
            if any(block.type == "tool_use" and block.name == "ask_manager" for block in reply.content):
                self.wait(12 * 60)

    @otelctx.observe(agent="inbox")
    def classify(self, email: str) -> None:
        """Never asks for caching."""
        system = instructions("You sort incoming email into queues.")
        self.create(model=SONNET, max_tokens=256, system=system, messages=[{"role": "user", "content": email}])

    @otelctx.observe(agent="migration")
    def migrate(self, task: str) -> None:
        """Healthy: a long task, in which each compaction buys many calls."""
        self.work_and_compact(task, instructions("You migrate code."), tools("read_file edit_file run_tests"))

    @otelctx.observe(agent="log-triage")
    def triage(self, task: str) -> None:
        """Thrashes: two fetches of logs fill the window again."""
        self.work_and_compact(task, instructions("You diagnose outages."), tools("list_alerts fetch_logs"))

    def work_and_compact(self, task: str, system: str, toolbox: list[dict[str, Any]]) -> None:
        history = [user(task)]
        while act(history, self.create(**request(system, toolbox, history))):
            if len(str(history)) / 4 > COMPACT_AT:
                summary = self.create(**request(system, toolbox, [*history, user(SUMMARISE)])).content[0].text
                history = [user(f"{task}\n\nThe work so far:\n{summary}")]
