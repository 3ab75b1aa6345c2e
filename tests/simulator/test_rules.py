"""The simulator follows the published cache rules. A text of `n` tokens is `4 * n` characters."""

import ast
import json
from pathlib import Path

import pytest

import otelctx.simulator
from otelctx.simulator import Failure, Provider

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
TOOL = {"name": "search", "description": "d" * 6000, "input_schema": {"type": "object", "properties": {}}}


def text(tokens, letter="x", **fields):
    return {"type": "text", "text": letter * 4 * tokens, **fields}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


class Account:
    def __init__(self, **options):
        self.now = 0.0
        self.provider = Provider(clock=lambda: self.now, **options)

    def post(self, path, after, body):
        self.now += after
        return self.provider.handle(path, json.dumps(body).encode())

    def ask(self, after=1, **fields):
        body = {"model": "claude-sonnet-4-6", "max_tokens": 9, "system": [text(2000)]}
        return self.post("/v1/messages", after, body | {"messages": [user(text(100, **MARK))]} | fields)

    def claude(self, after=1, **fields):
        usage = self.ask(after, **fields).data["usage"]
        return usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]

    def gpt(self, after=1, **fields):
        body = {"model": "gpt-6.1-sol", "instructions": "s" * 8000, "input": [user(text(100))]} | fields
        details = self.post("/v1/responses", after, body).data["usage"]["input_tokens_details"]
        return details["cached_tokens"], details["cache_write_tokens"]


@pytest.fixture
def account():
    return Account()


def test_only_marked_prefixes_are_written(account):
    assert account.claude(messages=[user(text(100))]) == (0, 0)
    assert account.claude() == (0, 2100)
    assert account.claude(messages=[user(text(100, "y", **MARK))]) == (0, 2100)
    assert account.claude(messages=[user(text(100), text(50))], **MARK) == (2100, 50)


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"model": "claude-sonnet-5"}, 0),
        ({"tools": [TOOL | {"input_schema": {"properties": {}, "type": "object"}} | MARK]}, 0),
        ({"speed": "fast"}, 1),
        ({"system": [text(2000, "y", **MARK)]}, 1),
        ({"tool_choice": {"type": "any"}}, 2),
        ({"thinking": {"type": "adaptive"}}, 2),
        ({"output_config": {"effort": "low"}}, 2),
        ({"messages": [user(text(100), {"type": "image", "source": {"data": "AAAA"}, **MARK})]}, 2),
        ({"output_config": {"effort": "high"}, "temperature": 0.3}, 3),
        ({"tools": [TOOL | MARK, {"name": "rare", "input_schema": {}, "defer_loading": True}]}, 3),
        ({"system": [{"type": "text", "text": "x-anthropic-billing-header: cch=1"}, text(2000, **MARK)]}, 3),
        ({"messages": [{"role": "user", "content": "x" * 400}, {"role": "system", "content": "New"}], **MARK}, 3),
    ],
)
def test_a_change_loses_its_tier_and_the_later_ones(account, change, kept):
    request = {"tools": [TOOL | MARK], "system": [text(2000, **MARK)]}
    _, whole = account.claude(**request)
    assert account.claude(**request | change)[0] == [0, whole - 2100, whole - 100, whole][kept]


@pytest.mark.parametrize(
    ("model", "minimum"),
    [("claude-opus-5-5", 512), ("claude-sonnet-5", 1024), ("claude-opus-4-7", 2048), ("claude-haiku-4-5", 4096)],
)
def test_minimums(account, model, minimum):
    assert account.claude(model=model, system=[text(minimum - 101)]) == (0, 0)
    assert account.claude(model=model, system=[text(minimum - 100)]) == (0, minimum)


@pytest.mark.parametrize(("kind", "added", "read"), [("text", 19, 2100), ("text", 20, 0), ("tool_use", 60, 2100)])
def test_lookback(account, kind, added, read):
    account.claude()
    assert account.claude(messages=[user(text(100)), assistant(*[text(1, type=kind)] * added)], **MARK)[0] == read


@pytest.mark.parametrize(("marker", "lifetime"), [(MARK, 300), (HOUR, 3600)])
def test_a_read_renews_the_lifetime(account, marker, lifetime):
    gaps = 0, lifetime - 1, lifetime - 1, lifetime + 1
    assert [account.claude(gap, messages=[user(text(100, **marker))])[0] for gap in gaps] == [0, 2100, 2100, 0]


def test_writes_are_split_by_lifetime(account):
    split = account.ask(system=[text(2000, **HOUR)]).data["usage"]["cache_creation"]
    assert split == {"ephemeral_1h_input_tokens": 2000, "ephemeral_5m_input_tokens": 100}


def test_an_entry_is_readable_once_its_response_has_begun():
    account = Account(latency=2)
    assert [account.claude(gap)[0] for gap in (0, 1, 1.5)] == [0, 0, 2100]


def test_bad_markers_are_refused(account):
    assert account.ask(system=[text(600, **MARK)] * 3).status == 200
    assert account.ask(system=[text(600, **MARK)] * 3, messages=[user(text(1, **MARK), text(1))], **MARK).status == 400
    assert account.ask(system=[text(2000, **MARK)], messages=[user(text(1, **HOUR))]).status == 400


@pytest.mark.parametrize(("model", "kept"), [("claude-sonnet-4-6", True), ("claude-sonnet-4-5", False)])
def test_older_models_strip_thinking_at_the_next_user_turn(account, model, kept):
    turn = [user(text(9)), assistant({"type": "thinking", "thinking": "hm"}, text(9))]
    turn.append(user({"type": "tool_result", "tool_use_id": "t", "content": "r"}))
    _, written = account.claude(model=model, messages=turn, **MARK)
    read, _ = account.claude(model=model, messages=[*turn, assistant(text(9)), user(text(9))], **MARK)
    assert read == (written if kept else 0)


def test_failures_write_nothing_and_eviction_loses_everything(account):
    account.provider.script(Failure(529))
    assert account.ask().status == 529
    assert [account.claude(), account.claude()] == [(0, 2100), (2100, 0)]
    account.provider.evict()
    assert account.claude() == (0, 2100)


def test_a_thread_lasts_five_minutes(account):
    first = account.ask(thread={"type": "create"}).data["id"]
    thread = {"type": "continue", "previous_message_id": first}
    assert account.claude(thread=thread, system=None) == (2100, 101)
    assert account.ask(300, thread=thread).data["error"]["details"] == {"error_code": "thread_not_found"}


def test_the_server_clears_old_tool_results(account):
    results = [user({"type": "tool_result", "tool_use_id": f"t{n}", "content": "r" * 4000}) for n in range(5)]
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 5000}}
    _, whole = account.claude(messages=results, **MARK)
    message = account.ask(messages=results, context_management={"edits": [edit]}, **MARK).data
    [applied] = message["context_management"]["applied_edits"]
    assert applied["cleared_tool_uses"] == 2
    assert message["usage"]["cache_creation_input_tokens"] == whole - applied["cleared_input_tokens"] < whole - 1900


@pytest.mark.parametrize(("model", "read"), [("gpt-4.1", 2944), ("gpt-5.5", 2048)])
def test_earlier_openai_models_cache_at_intervals(account, model, read):
    assert account.gpt(model=model, instructions="s" * 12_000 + "a" * 4000) == (0, 0)
    assert account.gpt(model=model, instructions="s" * 12_000 + "b" * 4000) == (read, 0)


def test_later_openai_models_cache_at_breakpoints(account):
    assert account.gpt() == (0, 2104)
    assert account.gpt(input=[user(text(100)), assistant(text(9)), user(text(9))]) == (2104, 22)
    assert account.gpt(input=[user(text(100, "y"))]) == (0, 2104)
    assert account.gpt(prompt_cache_key="other") == (0, 2104)
    assert account.gpt(reasoning={"effort": "low"}) == (0, 2104)
    assert account.gpt(tool_choice="none") == (2104, 0)
    assert account.gpt(1801) == (0, 2104)
    assert account.gpt(prompt_cache_options={"ttl": "12h"}) == (0, 2104)
    assert account.gpt(40_000) == (2104, 0)


def test_explicit_mode_caches_only_at_markers(account):
    explicit = {"prompt_cache_options": {"mode": "explicit"}}
    assert account.gpt(**explicit) == (0, 0)
    shared = text(100, prompt_cache_breakpoint={"mode": "explicit"})
    assert account.gpt(input=[user(shared, text(50, "a"))], **explicit) == (0, 2102)
    assert account.gpt(input=[user(shared, text(50, "b"))], **explicit) == (2102, 0)


def test_the_simulator_imports_nothing_else_from_otelctx():
    sources = [ast.parse(path.read_text()) for path in Path(otelctx.simulator.__file__).parent.glob("*.py")]
    modules = {node.module for source in sources for node in ast.walk(source) if isinstance(node, ast.ImportFrom)}
    assert {module.split(".")[1] for module in modules if module.startswith("otelctx")} == {"simulator"}
