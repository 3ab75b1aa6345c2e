"""Each adviser on traffic that has its fault, and on the same traffic with the advice taken."""

import pytest

from otelctx.analysis.advice import Advice, highlights
from tests.support.traffic import TOOL_NAMES
from tests.support.wires import WIRES


def use_every_tool(agent, calls=12, tokens=500):
    for turn in range(calls):
        agent.step(tokens, TOOL_NAMES[turn % len(TOOL_NAMES)])


@pytest.mark.parametrize("wire", WIRES)
def test_a_healthy_agent_is_told_to_change_nothing(new_agent, advice, wire):
    use_every_tool(agent := new_agent(wire))
    assert [one.title for one in advice(agent).values() if one.change] == []


def test_unused_tools(new_agent, advice, bill):
    wasteful, mended = new_agent(), new_agent()
    wasteful.tools += [wasteful.world.tool(f"mcp__crm__action_{n}", 1000) for n in range(7)]
    mended.tools.append(mended.world.tool("search_tools", 460))
    use_every_tool(wasteful)
    use_every_tool(mended)
    found = advice(wasteful)["unused_tools"]
    assert found.title == "Defer or drop 7 tools that the model never called"
    assert "mcp__crm__action_" in found.detail and not any(name in found.detail for name in TOOL_NAMES)
    assert found.saving_usd == pytest.approx(bill(wasteful) - bill(mended), rel=0.05)
    assert "unused_tools" not in advice(mended)


def test_a_few_calls_do_not_show_that_a_tool_is_unused(new_agent, advice):
    (agent := new_agent()).steps(9)
    assert "unused_tools" not in advice(agent)


def test_tools_are_not_called_unused_when_the_calls_to_them_were_not_seen(new_agent, advice):
    agent = new_agent()
    for _ in range(12):
        agent.step()
        agent.new_task()
    assert "unused_tools" not in advice(agent)


def test_old_tool_results(new_agent, advice, bill):
    wasteful, mended = new_agent(), new_agent()
    wasteful.steps(40, tokens=3000)
    whole = []
    for _ in range(40):
        if len(old := whole[:-5]) * 3000 >= 20_000:
            for message in old:
                mended.wire.rewrite_result(message, "[cleared]")
            whole = whole[-5:]
        mended.step(3000)
        whole.append(mended.history[-1][-1])
    assert advice(wasteful)["old_tool_results"].saving_usd == pytest.approx(bill(wasteful) - bill(mended), rel=0.15)
    assert "old_tool_results" not in advice(mended)


def test_clearing_is_not_advised_where_the_rebuild_would_cost_more(new_agent, advice):
    (agent := new_agent()).steps(14, tokens=3000)
    assert "old_tool_results" not in advice(agent)


@pytest.mark.parametrize(
    ("filler", "title"),
    [("mcp", "Defer MCP tools"), ("memory", "Shorten memory files"), ("result", "Shorten or clear tool results")],
)
def test_full_early_names_what_filled_the_window(new_agent, advice, filler, title):
    for window in (100_000, None):
        agent = new_agent(window=window)
        if filler == "mcp":
            agent.tools.append(agent.world.tool("mcp__crm__find", 40_000))
        if filler == "memory":
            agent.say(f"<system-reminder>{agent.world.prose(40_000)}</system-reminder>")
        agent.step(40_000 if filler == "result" else 500)
        agent.steps(3, tokens=500)
        found = advice(agent).get("full_early")
        assert found.title.startswith(title) if window else not found


def test_past_compact_line(new_agent, advice):
    stuck, compacting = new_agent(window=40_000), new_agent(window=40_000)
    for _ in range(24):
        stuck.step()
        if compacting.step().prompt > 30_000:
            compacting.compact()
    assert advice(stuck)["past_compact_line"].detail.startswith("1 conversation went on past the compact line")
    assert "past_compact_line" not in advice(compacting)


def unmark(*places):
    def edit(body):
        lists = {"tools": body["tools"], "system": body["system"], "messages": body["messages"][-1]["content"]}
        for place in places:
            del lists[place][-1]["cache_control"]

    return edit


@pytest.mark.parametrize(
    ("fault", "reason"), [("marker", "no cache marker"), ("size", "minimum of 1,024"), ("head", "system_changed")]
)
def test_never_read_gives_the_reason(new_agent, advice, fault, reason):
    agent = new_agent()
    if fault == "marker":
        agent.edit = unmark("tools", "system", "messages")
    else:
        agent.tools = []
    if fault == "size":
        agent.system = [agent.world.prose(300)]
    for turn in range(6):
        if fault == "head":
            agent.system[0] = f"Turn {turn}. {agent.system[0][8:]}"
        agent.chat(10)
    assert reason in advice(agent)["never_read"].detail


def test_a_server_that_shows_no_sign_of_a_cache_is_pointed_out(new_agent, advice):
    agent = new_agent("chat-intervals")
    agent.url, agent.model = "http://localhost:8000/v1/chat/completions", "own-model"
    agent.reported = lambda data: data["usage"]["prompt_tokens_details"].update(cached_tokens=0)
    agent.steps(6)
    assert list(advice(agent)) == ["never_read"]


def test_rewritten_every_turn(new_agent, advice, bill):
    wasteful, mended = new_agent(), new_agent()
    for turn in range(8):
        wasteful.system[1] = f"Turn {turn}. {wasteful.system[1][8:]}"
        wasteful.step()
        mended.step()
    found = advice(wasteful)["rewritten_every_turn"]
    assert found.in_waste and found.detail.endswith("The usual cause: system_changed.")
    assert found.saving_usd == pytest.approx(bill(wasteful) - bill(mended), rel=0.05)


def test_expiry_is_not_a_rewrite(new_agent, advice):
    agent = new_agent()
    for agent.pause in [5] + [900] * 6:
        agent.step()
    assert "rewritten_every_turn" not in advice(agent)


def test_unmarked_tail(new_agent, advice, bill):
    wasteful, mended = new_agent(), new_agent()
    wasteful.edit = unmark("messages")
    wasteful.steps(8)
    mended.steps(8)
    assert advice(wasteful)["unmarked_tail"].saving_usd == pytest.approx(bill(wasteful) - bill(mended), rel=0.05)
    assert "unmarked_tail" not in advice(mended)


def test_a_tail_that_is_never_sent_again_needs_no_marker(new_agent, advice):
    (agent := new_agent()).edit = unmark("messages")
    for _ in range(6):
        agent.new_task(5000)
        agent.send()
    assert "unmarked_tail" not in advice(agent)


@pytest.mark.parametrize(
    ("pause", "tokens", "fires"), [(7200, 30_000, True), (900, 30_000, False), (7200, 3000, False)]
)
def test_spike_on_resume_needs_a_long_context_and_a_pause_that_no_lifetime_bridges(
    new_agent, advice, pause, tokens, fires
):
    (agent := new_agent()).steps(3, tokens=tokens)
    agent.world.now += pause
    agent.step()
    assert ("spike_on_resume" in advice(agent)) == fires


def test_spike_on_resume_mentions_changed_settings(new_agent, advice):
    (agent := new_agent()).steps(3, tokens=30_000)
    agent.world.now += 7200
    agent.params = agent.wire.effort("low")
    agent.step()
    found = advice(agent)["spike_on_resume"]
    assert found.in_waste and found.detail.endswith("On 1 call the model or settings had changed too.")


def test_a_model_without_a_price_gets_advice_in_tokens(new_agent, advice):
    (agent := new_agent()).model = "claude-unlisted"
    agent.steps(12, tokens=100)
    found = advice(agent)["unused_tools"]
    assert found.saving_usd is None and found.tokens > 12 * 1000


def test_the_largest_saving_comes_first_and_stay_as_you_are_last(new_agent, advice):
    (agent := new_agent()).edit = unmark("messages")
    agent.tools.append(agent.world.tool("mcp__crm__find", 4000))
    agent.steps(12, tokens=1000)
    *changes, last = advice(agent).values()
    savings = [one.saving_usd for one in changes]
    assert len(savings) > 1 and savings == sorted(savings, reverse=True)
    assert (last.kind, last.change) == ("lifetime", False)


def test_highlights_leave_out_repeats_and_what_a_problem_says_already():
    def one(kind, agent="a", **fields):
        words = {"model": "m", "title": kind, "detail": "", "assumption": ""}
        return Advice(kind=kind, agent=agent, saving_usd=1.0, tokens=1, calls=1, **words, **fields)

    restated, stay = one("never_read", in_waste=True), one("lifetime", change=False)
    clear, resume = one("old_tool_results"), one("spike_on_resume", in_waste=True)
    assert highlights([restated, clear, one("old_tool_results", "b"), resume, stay]) == [clear, resume]
    assert highlights([restated, stay, stay]) == [stay]
