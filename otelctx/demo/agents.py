"""The demo's agents. Two are healthy, one has a bad release, and each of the others has one typical fault."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import httpx2

import otelctx
from otelctx.demo.filler import SUMMARISE, instructions, run_tool, tools

OPUS, SONNET = "claude-opus-5-5", "claude-sonnet-5-5"
COMPACT_AT = 55_000  # tokens of history

History = list[dict[str, Any]]


def user(text: str) -> dict[str, Any]:
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def clock() -> str:
    return f"{datetime.fromtimestamp(time.time(), UTC):%Y-%m-%d %H:%M:%S} UTC"


def request(system: str, tools: list[dict[str, Any]], history: History, model: str = SONNET) -> dict[str, Any]:
    """A Messages API request that caches the tools and system prompt for an hour, and the history for five minutes."""
    *earlier, newest = history
    marked = [*newest["content"][:-1], newest["content"][-1] | {"cache_control": {"type": "ephemeral"}}]
    return {
        "model": model,
        "max_tokens": 4_096,
        "tools": tools,
        "system": [{"type": "text", "text": system, "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
        "messages": [*earlier, newest | {"content": marked}],
    }


def content(response: httpx2.Response) -> Any:
    return response.raise_for_status().json()["content"]


def act(history: History, response: httpx2.Response) -> bool:
    """Run the tools that the reply asks for. False if there are none, and the task is done."""
    reply = content(response)
    calls = [block for block in reply if block["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": it["id"], "content": run_tool(it["name"])} for it in calls]
    history += [{"role": "assistant", "content": reply}, {"role": "user", "content": results}]
    return bool(calls)


class Agents:
    def __init__(self, client: httpx2.Client, wait: Callable[[float], None]) -> None:
        self.post = partial(client.post, "/v1/messages")
        self.wait = wait

    @otelctx.observe(agent="code-review")
    def review(self, task: str) -> None:
        """Healthy, though it never uses its MCP tools."""
        system, history = instructions("You review pull requests."), [user(task)]
        toolbox = tools("read_diff read_file search_code", mcp="github")
        while act(history, self.post(json=request(system, toolbox, history))):
            pass

    @otelctx.observe(agent="support")
    def support(self, task: str) -> None:
        """Tells the model the time, at the top of the system prompt."""
        policy, history = instructions("Follow this policy.", 6_000), [user(task)]
        toolbox = tools("find_order track_parcel read_policy issue_refund", mcp="crm")
        while True:
            system = f"Current time: {clock()}\nYou answer the customers of an online shop.\n{policy}"
            if not act(history, self.post(json=request(system, toolbox, history, OPUS))):
                return

    @otelctx.observe(agent="orders")
    def take_order(self, task: str, release: str) -> None:
        """Release 1.1 adds the time to the system prompt, and 1.2 moves it to the customer's message."""
        rules, toolbox = instructions("Follow this policy."), tools("find_product check_stock place_order")
        history = [user(f"Current time: {clock()}\n{task}" if release == "1.2" else task)]
        while True:
            system = f"You take orders for lamps and furniture.\n{rules}"
            if release == "1.1":
                system = f"Current time: {clock()}\nYou take orders for lamps and furniture.\n{rules}"
            if not act(history, self.post(json=request(system, toolbox, history))):
                return

    @otelctx.observe(agent="data-analyst")
    def analyse(self, task: str) -> None:
        """Lists its tools in another order on every call."""
        system, history = instructions("You answer questions from the sales database."), [user(task)]
        toolbox = tools("list_tables describe_table run_query plot_chart export_csv")
        while act(history, self.post(json=request(system, toolbox, history))):
            toolbox.append(toolbox.pop(0))

    @otelctx.observe(agent="research")
    def research(self, task: str) -> None:
        """Keeps the task and only the last eight messages."""
        system, history = instructions("You research a question on the web."), [user(task)]
        while act(history, self.post(json=request(system, tools("search_web fetch_page"), history))):
            del history[1:-8]

    @otelctx.observe(agent="approvals")
    def approve(self, task: str) -> None:
        """Waits for a person, for longer than its history stays cached."""
        system, history = instructions("You check expense claims."), [user(task)]
        toolbox = tools("read_claim read_policy ask_manager")
        while act(history, response := self.post(json=request(system, toolbox, history))):
            if any(block.get("name") == "ask_manager" for block in content(response)):
                self.wait(12 * 60)

    @otelctx.observe(agent="inbox")
    def classify(self, email: str) -> None:
        """Never asks for caching."""
        system = instructions("You sort incoming email into queues.")
        self.post(json={"model": SONNET, "max_tokens": 256, "system": system, "messages": [user(email)]})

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
        while act(history, self.post(json=request(system, toolbox, history))):
            if len(str(history)) / 4 > COMPACT_AT:
                summary = content(self.post(json=request(system, toolbox, [*history, user(SUMMARISE)])))[0]["text"]
                history = [user(f"{task}\n\nThe work so far:\n{summary}")]
