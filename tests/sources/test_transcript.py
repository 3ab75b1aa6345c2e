import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otelctx.providers import Unreadable
from otelctx.providers.catalog import Catalog
from otelctx.settings import Settings
from otelctx.sources.claude_code import calls as claude_code
from otelctx.sources.claude_code.transcript import Transcript, Turn, agent_name
from otelctx.sources.source import Damaged
from tests.support.exchanges import claude
from tests.support.mutations import mutated
from tests.support.transcripts import Session

CATALOG = Catalog(Settings())
TEXT = {"type": "text", "text": "Hello."}


def read(session):
    transcript, found = Transcript("shop"), {}
    for number, line in enumerate(session.bytes().splitlines(), 1):
        transcript.read(line, number, found)
    return [claude_code.read(it, CATALOG) if isinstance(it, Turn) else it for it in found.values()]


def chain(session):
    return [(call.response_id, call.previous_id) for call in read(session)]


def blocks(call):
    return [(block.kind, block.name) for block in call.prompt.blocks()]


def test_a_reply_over_several_lines_is_one_call_with_its_largest_output():
    session = Session()
    session.user()
    id = session.reply(TEXT, TEXT, TEXT, outputs=[2, 300, 7])
    (call,) = read(session)
    assert (call.response_id, call.usage.output, call.origin.line, call.seen) == (id, 300, 2, False)
    assert (call.origin.conversation, call.origin.thread, call.provider) == ("session-1", "main", "anthropic")
    assert call.cost_usd == pytest.approx((3 * 3 + call.usage.write * 3.75 + 300 * 15) / 1e6)


def test_the_release_is_claude_codes_version():
    session = Session(version="2.1.9")
    session.turn()
    assert [call.origin.release for call in read(session)] == ["2.1.9"]


def test_a_call_starts_with_the_input_before_it():
    session = Session(start=1_780_000_000)
    session.turn()
    session.clock += 1_000
    session.user()
    session.clock += 60
    session.reply()
    session.clock += 500
    session.reply()  # with nothing before it, its own time is the best there is
    assert [(call.started - 1_780_000_000, call.duration) for call in read(session)] == [
        (1, 1),
        (1_003, 61),
        (1_565, None),
    ]


def test_a_prompt_holds_what_is_new():
    session = Session()
    session.user("x" * 100)
    session.tool("mcp__db__query", [{"type": "text", "text": "y" * 900}, {"type": "image", "source": "z" * 10**6}])
    session.user([{"type": "text", "text": "<system-reminder>Be brief.</system-reminder>"}])
    session.add("attachment", attachment={"type": "skill_listing", "content": "..."})
    session.add("attachment", attachment={"type": "prompt_snapshot", "systemPrompt": ["..."]})
    session.reply()
    first, second = read(session)
    assert [(block.kind, block.size) for block in first.prompt.blocks()] == [("user", 100)]
    assert blocks(second) == [
        ("assistant", ""),
        ("tool_call", "mcp__db__query"),
        ("tool_result", "mcp__db__query"),
        ("reminder", ""),
        ("reminder", ""),
    ]
    assert second.prompt.blocks()[2].size == 900 + 6_000
    assert [message.from_model for message in second.prompt.messages] == [True, False]
    assert (len(first.reply.tool_calls), second.reply.tool_calls) == (1, ())


def test_a_rewind_goes_on_from_the_earlier_call():
    session = Session()
    first = session.turn()
    mark = session.mark()
    second = session.turn()
    session.rewind(mark)
    third = session.turn()
    assert chain(session) == [(first, None), (second, first), (third, first)]


def test_a_parent_that_was_never_written_does_not_cut_the_chain():
    session = Session()
    first = session.turn()
    session.leaf = "never-written"
    second = session.turn()
    session.leaf = None
    afresh = session.turn()
    assert chain(session) == [(first, None), (second, first), (afresh, None)]


def test_unknown_records_and_fields_keep_their_place_in_the_chain():
    session = Session()
    first = session.turn()
    mark = session.mark()
    session.turn()
    session.rewind(mark)
    session.add("hologram", message="text", data=[1], timestamp=5, attachment=3)
    session.user(novelty={"a": 1})
    session.reply({"type": "new_kind_of_block", "payload": [1]})
    assert chain(session)[-1][1] == first


@pytest.mark.parametrize("form", ["inline", "inline with ids", "nested"])
def test_interleaved_subagents_each_have_a_thread(form):
    session = Session()
    first = session.turn()
    agents = {name: session.subagent(name, **({"agentId": name} if "ids" in form else {})) for name in "ab"}
    expected = [(first, None)]
    previous = dict.fromkeys(agents)
    for name in "abab":
        agent = agents[name]
        expected.append((id := agent.turn(), previous[name]))
        session.nest(agent, name) if form == "nested" else session.records.extend(agent.records)
        agent.records, previous[name] = [], id
    expected.append((session.turn(), first))
    assert chain(session) == expected
    main, a, b, *rest = [call.origin.thread for call in read(session)]
    assert (len({main, a, b}), rest) == (3, [a, b, main])
    assert {call.origin.conversation for call in read(session)} == {"session-1"}


def test_boundaries_become_notes():
    session = Session()
    session.user()
    first = session.tool()
    session.compact()
    second = session.reply()
    facts = {"trigger": "auto", "preTokens": 58_000, "tokensSaved": 20_000}
    session.add("system", subtype="microcompact_boundary", microcompactMetadata=facts)
    _, summary, call, edit = read(session)
    assert (summary.kind, summary.previous_id, summary.trigger, summary.duration) == ("summary", first, "auto", 21)
    assert (call.previous_id, blocks(call)) == (first, [("summary", "")])
    assert (edit.kind, edit.previous_id, edit.pre_tokens, edit.post_tokens) == ("context_edit", second, 58_000, 38_000)


def test_a_kept_reply_with_zeroed_usage_is_history():
    session = Session()
    session.compact()
    kept = session.reply(usage={"input_tokens": 0, "output_tokens": 0})
    session.turn()
    _, call = read(session)
    assert (call.previous_id, sorted(blocks(call))) == (kept, [("assistant", ""), ("summary", ""), ("user", "")])


def test_synthetic_replies_are_not_calls_but_an_overflow_is_a_refusal():
    session = Session()
    first = session.turn()
    session.synthetic("No response requested.")
    session.synthetic("API Error: 529", error=True)
    session.synthetic("Prompt is too long", error=True)
    session.turn()
    _, refused, last = read(session)
    assert (refused.overflow, refused.status, refused.usage, refused.previous_id) == (True, 400, None, first)
    assert last.previous_id == first


def test_the_servers_verdict_is_kept():
    session = Session()
    session.turn(diagnostics={"cache_miss_reason": {"type": "tools_changed", "cache_missed_input_tokens": 900}})
    session.turn(diagnostics=None)
    assert [(it.server_reason, it.server_missed_tokens) for it in read(session)] == [
        ("tools_changed", 900),
        (None, None),
    ]


def test_another_vendors_model_has_no_price():
    session = Session()
    session.turn(model="glm-4.6")
    (call,) = read(session)
    assert (call.provider, call.cost_usd) == ("unknown", None)


@pytest.mark.parametrize(
    ("folder", "cwd", "name"),
    [
        ("-home-dev-my-shop", "/home/dev/my_shop/src", "my_shop"),
        ("C--Users-dev-shop", "C:\\Users\\dev\\shop", "shop"),
        ("saved", "/home/dev/shop", "saved"),
    ],
)
def test_the_project_folder_names_the_agent(folder, cwd, name):
    assert agent_name(folder, cwd) == name


def sample():
    session = Session()
    session.user()
    session.tool(diagnostics={"cache_miss_reason": {"type": "unavailable"}}, result=[TEXT])
    session.records[-2]["message"]["usage"] |= {"iterations": [{"type": "message"}], "server_tool_use": {"n": 0}}
    agent = session.subagent("a")
    agent.turn()
    session.nest(agent, "a")
    session.add("attachment", attachment={"type": "date"})
    session.compact("short")
    session.synthetic("Prompt is too long", error=True)
    session.reply()
    return session.records


RECORDS = sample()


@settings(derandomize=True, max_examples=600, deadline=None, database=None)
@given(st.data())
def test_any_line_is_read_or_called_damaged_and_the_rest_survive(data):
    at = data.draw(st.integers(0, len(RECORDS) - 2))
    lines = [json.dumps(record).encode() for record in RECORDS]
    lines[at] = data.draw(mutated(RECORDS[at]))
    transcript, found, damaged = Transcript("shop"), {}, set()
    for index, line in enumerate(lines):
        try:
            transcript.read(line, index, found)
        except Damaged:
            damaged.add(index)
    ids = []
    for turn in (it for it in found.values() if isinstance(it, Turn)):
        try:
            ids.append(claude_code.read(turn, CATALOG).response_id)
        except Unreadable:
            assert RECORDS[at]["type"] in ("assistant", "progress")
    assert damaged <= {at}
    assert ids[-1] == RECORDS[-1]["message"]["id"]


@pytest.mark.parametrize(
    "extra",
    [
        {"cache_creation": {"ephemeral_1h_input_tokens": 4_000}, "service_tier": "standard"},
        {"speed": "fast", "inference_geo": "us", "server_tool_use": {"web_search_requests": 0}, "iterations": None},
        {"iterations": [{"type": "message", "input_tokens": n, "output_tokens": 5} for n in (300, 600)]},
    ],
    ids=["an hour", "a tier", "two passes"],
)
def test_a_reply_costs_what_it_would_on_the_wire(extra):
    session = Session(start=time.time())
    session.user()
    session.reply(model="claude-opus-4-8")
    usage = session.records[-1]["message"]["usage"]
    usage |= extra
    (call,), wire = read(session), claude(usage, "claude-opus-4-8")
    assert (call.usage, call.passes, call.rates, call.cost_usd) == (wire.usage, wire.passes, wire.rates, wire.cost_usd)
    assert call.cost_usd
