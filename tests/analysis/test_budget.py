import pytest

from otelctx.analysis.window.budget import lines_for
from otelctx.records.findings import Lines
from tests.support.compactors import compact, small_agent
from tests.support.traffic import Agent, World
from tests.support.wires import WIRES


@pytest.mark.parametrize(
    ("limit", "lines"),
    [
        (None, Lines(200_000, 144_000, 147_000, 167_000, 177_000)),
        (140_000, Lines(140_000, 96_000, 87_000, 107_000, 177_000)),
    ],
)
def test_the_four_lines(limit, lines):
    assert lines_for(200_000, 64_000, limit) == lines


def test_a_small_window_keeps_its_lines_in_order():
    lines = lines_for(8_000, 20_000, None)
    assert 0 < lines.precompute < lines.warn < lines.compact < lines.blocked < 8_000


def test_an_unknown_window_has_no_lines():
    assert lines_for(None, 20_000, None) is None


def test_each_line_is_crossed_once_and_a_missed_compaction_is_pointed_out():
    sent = Agent(World(window=80_000), WIRES["messages"]).steps(14, tokens=4_000)
    contexts = [call.analysed.context for call in sent]
    assert sorted(name for context in contexts for name in context.crossed) == ["compact", "precompute", "warn"]
    due = next(index for index, context in enumerate(contexts) if "compact" in context.crossed)
    assert [context.overdue for context in contexts] == [index > due for index in range(14)]
    assert abs(contexts[3].calls_left - (due - 3)) <= 1


def test_parts_add_up_to_the_providers_count_and_name_tools_and_servers():
    world = World()
    agent = Agent(world, WIRES["messages"])
    agent.tools.append(world.tool("mcp__crm__find", 3_000))
    agent.step(tokens=8_000, tool="fetch_page")
    last = agent.steps(2, tokens=1_000)[-1]
    parts = last.analysed.context.parts
    assert sum(parts.values()) == last.prompt
    assert parts["tool_result:fetch_page"] == pytest.approx(8_000, rel=0.1)
    assert parts["mcp:crm"] == pytest.approx(3_000, rel=0.1)


def test_the_lines_move_to_where_the_agent_was_seen_to_compact():
    world = World()
    agent = small_agent(world)
    first = agent.steps(6, tokens=10_000)[0]
    assert not first.analysed.context.lines.learnt
    trigger = compact(agent).prompt
    agent.step()

    agent.new_task()
    contexts = [sent.analysed.context for sent in agent.steps(12, tokens=7_000)]
    assert (contexts[0].lines.learnt, contexts[0].lines.compact) == (True, trigger)
    assert {context.lines.window for context in contexts} == {first.analysed.context.lines.window}
    warned = next(context for context in contexts if "warn" in context.crossed)
    assert warned.tokens < trigger
    assert not any(context.overdue for context in contexts)
    assert not contexts[-1].lines.learnt, "a context that grows far past the trigger shows that it was none"


def test_a_beta_in_the_request_widens_the_window():
    agent = small_agent(World())
    agent.model = "claude-sonnet-4-5"
    narrow = agent.step().analysed.context.lines.window
    agent.params = {"anthropic_beta": ["context-1m-2025-08-07"]}
    assert (narrow, agent.step().analysed.context.lines.window) == (200_000, 1_000_000)


def test_a_chat_about_one_long_document_is_not_overdue():
    agent = small_agent(world := World())
    agent.model = "claude-sonnet-4-5"
    agent.say(world.prose(166_000))
    contexts = [agent.chat(500).analysed.context for _ in range(4)]
    assert contexts[-2].tokens > contexts[-2].lines.compact
    assert not any(context.overdue for context in contexts)
