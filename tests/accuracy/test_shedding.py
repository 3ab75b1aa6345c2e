"""The six ways of shedding context are each found once, with no help from the agent, and are not waste."""

import pytest

from tests.support.traffic import Agent, World, assert_break, assert_no_waste, on

CONTINUED = "This session is being continued from a previous conversation that ran out of context. Summary:\n"


def sheds_once(agent, kind, before=None):
    """The next call is the first on the smaller context."""
    world = agent.world
    before = before or agent.last
    after = agent.step()
    agent.steps(2)
    assert_no_waste(world.sent)
    assert [(found.kind, found.failed) for found in world.compactions] == [(kind, False)]
    [found] = world.compactions
    assert found.post_tokens == pytest.approx(after.prompt, rel=0.1)
    # The turn that was added between the two calls may be counted or not.
    assert before.prompt * 0.95 <= found.pre_tokens <= before.prompt + 3500
    assert len({sent.analysed.conversation for sent in world.sent}) == 1
    assert world.thrash == []
    return found, after


@on("messages", "chat-intervals", "responses-breakpoints")
@pytest.mark.parametrize(
    "placeholder", ["[Old tool result content cleared]", "<persisted-output>a.txt</persisted-output>"]
)
def test_old_tool_results_are_cleared(agent, wire, placeholder):
    agent.steps(10)
    for turn in agent.history[1:-5]:
        wire.rewrite_result(turn[-1], placeholder)
    _, after = sheds_once(agent, "context_edit")
    assert_break(after, "context_edit")


@on("messages")
@pytest.mark.parametrize("how", ["cache_edits", "context_hint"])
def test_the_server_is_asked_to_drop_results(agent, wire, how):
    def drop(body):
        for message in body["messages"][2:10:2]:
            wire.rewrite_result(message, "")

    agent.steps(10)
    agent.served = drop
    if how == "context_hint":
        agent.params = {"context_hint": {"enabled": True}}
    else:
        edits = [{"type": "delete", "cache_reference": t[-1]["content"][0]["tool_use_id"]} for t in agent.history[1:5]]
        agent.history[-1][-1]["content"].insert(0, {"type": "cache_edits", "edits": edits})
    sheds_once(agent, "context_edit")


@on("messages")
def test_the_api_clears_tool_results(world, agent):
    edit = {"type": "clear_tool_uses_20250919", "trigger": {"type": "input_tokens", "value": 30_000}}
    agent.params = {"context_management": {"edits": [edit]}}
    while not (sent := agent.step()).data["context_management"]["applied_edits"]:
        assert world.compactions == []
    assert_break(sent, "context_edit")
    assert [found.kind for found in world.compactions] == ["context_edit"]
    agent.chat(50)
    agent.chat(50)
    agent.chat(50)
    assert len(world.compactions) <= 2, "an edit that is reported again is not a new one"
    assert_no_waste(world.sent)


@on("messages", "responses")
@pytest.mark.parametrize("resend", [False, True])
def test_the_api_compacts(world, agent, wire, resend):
    if wire.model.startswith("claude"):
        trigger = {"type": "input_tokens", "value": 30_000}
        agent.params = {"context_management": {"edits": [{"type": "compact_20260112", "trigger": trigger}]}}
    else:
        agent.params = {"context_management": [{"type": "compaction", "compact_threshold": 30_000}]}
    while "'compaction'" not in str(agent.step().data):
        assert world.compactions == []
    if not resend:
        del agent.history[:-1]
    agent.steps(4)
    assert_no_waste(world.sent)
    [found] = world.compactions
    assert (found.kind, found.failed) == ("summary", False)
    assert found.pre_tokens > 28_000 > 12_000 > found.post_tokens
    assert len({sent.analysed.conversation for sent in world.sent}) == 1


@on("responses")
def test_the_compaction_endpoint(agent, wire):
    agent.steps(8)
    agent.url = wire.url + "/compact"
    output = agent.send().data["output"]
    agent.url, agent.history = wire.url, [output]
    sheds_once(agent, "summary")


@on("messages", "chat-intervals", "responses-breakpoints")
@pytest.mark.parametrize("preamble", ["", CONTINUED], ids=["bare", "announced"])
def test_session_memory_replaces_the_history(world, agent, preamble):
    agent.steps(10)
    agent.replace_history(preamble + world.prose(600), keep=3)
    sheds_once(agent, "summary")


@on("messages", "chat-intervals", "responses-breakpoints")
@pytest.mark.parametrize("keep", [0, 2])
def test_a_model_writes_a_summary(agent, keep):
    agent.steps(10)
    kept = sum(map(len, agent.history[len(agent.history) - keep :]))
    agent.compact(keep)
    found, after = sheds_once(agent, "summary")
    assert found.cost_usd > 0
    assert (found.messages_kept or 0) == kept
    assert not after.found or after.found.cause == "compaction"


@on("messages", "chat-intervals", "responses-breakpoints")
def test_a_summary_is_computed_many_calls_earlier(agent):
    agent.steps(10)
    summary, _ = agent.summarise()
    # The agent's next call goes on from before the summariser's question.
    agent.steps(7, tokens=500)
    agent.replace_history(f"Notes so far:\n{summary}", keep=7)
    sheds_once(agent, "summary")


@on("messages", "chat-intervals", "responses-breakpoints")
def test_a_summary_follows_a_refusal(world, agent):
    before = agent.steps(10)[-1]
    world.provider.window = before.prompt + 1000
    assert agent.send().analysed.call.overflow
    agent.history.pop()
    agent.compact()
    agent.steps(3)
    assert_no_waste(world.sent)
    assert [found.kind for found in world.compactions if not found.failed] == ["summary"]
    assert world.thrash == []


@on("messages", "chat-intervals", "responses-breakpoints")
def test_emergency_collapse(wire):
    agent = Agent(World(window=60_000), wire)
    while agent.step().prompt < 54_000:
        pass
    agent.replace_history("Earlier messages were dropped to make room.", keep=2)
    sheds_once(agent, "summary")


@on("messages")
def test_a_summariser_that_steps_its_marker_back(agent):
    def step_back(body):
        body["messages"][-3]["content"][-1]["cache_control"] = body["messages"][-1]["content"][-1].pop("cache_control")

    agent.steps(10)
    plain, agent.edit = agent.edit, step_back
    agent.compact()
    agent.edit = plain
    sheds_once(agent, "summary")
