"""Faults in which the request changes: each gets its cause, place and amount, and no other call is blamed."""

import uuid
from datetime import UTC, datetime

import pytest

from otelctx.storage import Store
from tests.support.traffic import Agent, World, assert_break, assert_no_waste, on

CHANGING = {
    "clock": lambda world: datetime.fromtimestamp(world.now, UTC).isoformat(),
    "date": lambda world: f"2026-12-{10 + len(world.sent)}",
    "id": lambda world: uuid.UUID(int=world.random.getrandbits(128)),
}
BILLING = "x-anthropic-billing-header: cc_version=2.1.0; cc_entrypoint=cli; cch={:05x};"


def breaks_once(agent, *expected, **more):
    """The next call is the only break, before or after."""
    before = list(agent.world.sent)
    assert_break(agent.step(), *expected, **more)
    assert_no_waste(before + agent.steps(2))
    assert agent.world.compactions == []


@on()
@pytest.mark.parametrize("kind", CHANGING)
def test_a_changing_value_in_the_system_prompt(world, agent, wire, kind):
    rest = agent.system[0]
    for _ in range(4):
        agent.system[0] = f"Context: {CHANGING[kind](world)}\n{rest}"
        agent.step()
    for sent in world.sent[1:]:
        assert_break(sent, "system_changed", wire.system_place(0))
        assert any(word in sent.found.detail for word in {"clock": ("clock", "timestamp")}.get(kind, (kind,)))
    assert len({sent.found.problem for sent in world.sent[1:]}) == 1
    assert len({sent.analysed.conversation for sent in world.sent}) == 1


@on()
def test_a_clock_in_one_shot_calls(world, agent, wire):
    agent.tools, rest = [], world.prose(6000)
    for _ in range(4):
        agent.system = [f"Now: {CHANGING['clock'](world)}\n{rest}"]
        agent.new_task(40)
        agent.send()
    for sent in world.sent[1:]:
        assert_break(sent, "system_changed", wire.system_place(0), lost=6000)


@on("messages", "chat-intervals")
def test_a_billing_block_that_the_endpoint_does_not_strip(world, agent, wire):
    agent.provider, rest = world.new_provider(strips_billing=False), agent.system
    agent.url = wire.url.replace("api.anthropic.com", "gateway.example")
    for _ in range(4):
        agent.system = [BILLING.format(world.random.getrandbits(20)), *rest]
        agent.step()
    for sent in world.sent[1:]:
        assert_break(sent, "system_changed", wire.system_place(0))


@on()
def test_the_system_prompt_is_rebuilt_on_an_event(agent, wire):
    agent.steps(3)
    agent.system[1] += "Memory: the user prefers tabs."
    breaks_once(agent, "system_changed", wire.system_place(1))


@on()
def test_tool_order_differs_on_every_call(world, agent):
    for _ in range(4):
        agent.step()
        agent.tools.append(agent.tools.pop(0))
    for sent in world.sent[1:]:
        assert_break(sent, "tools_changed", "tools[0]", detail="order")


@on()
def test_key_order_changes_in_a_schema(agent):
    agent.steps(3)
    name, about, schema = agent.tools[2]
    agent.tools[2] = name, about, dict(reversed(schema.items()))
    breaks_once(agent, "tools_changed", "tools[2]", detail="key order")


@on()
def test_key_order_changes_in_an_old_tool_call(agent, wire):
    agent.steps(4)
    wire.reverse_arguments(agent.history[2][-2])
    breaks_once(agent, "history_changed", agent.place(2, -2), detail="key order")


@on()
def test_a_tool_is_added(world, agent):
    agent.steps(3)
    agent.tools.append(world.tool("mcp__tracker__create_issue"))
    breaks_once(agent, "tools_changed", "tools[6]", detail="mcp__tracker__create_issue")


@on()
@pytest.mark.parametrize("restart", [False, True])
def test_a_description_changes_at_equal_length(wire, restart):
    agent = Agent(World(memory=Store(None)), wire)
    agent.steps(3)
    if restart:
        agent.world.restart()
    name, about, schema = agent.tools[3]
    agent.tools[3] = name, "#" + about[1:], schema
    breaks_once(agent, "tools_changed", "tools[3]", detail=name)


@on()
def test_effort_changes(agent, wire):
    agent.params = wire.effort("medium")
    agent.steps(3)
    agent.params = wire.effort("low")
    breaks_once(agent, "params_changed", detail="effort")


@on("messages")
@pytest.mark.parametrize(
    ("name", "value"), [("thinking", {"type": "adaptive"}), ("tool_choice", {"type": "any"}), ("speed", "fast")]
)
def test_another_parameter_changes(agent, name, value):
    agent.steps(3)
    agent.params = {name: value}
    breaks_once(agent, "params_changed", name)


@on("chat", "responses")
def test_the_cache_key_is_new_on_every_call(world, agent):
    for number in range(4):
        agent.params = {"prompt_cache_key": f"request-{number}"}
        agent.step()
    for sent in world.sent[1:]:
        assert_break(sent, "params_changed", "prompt_cache_key")


@on()
def test_a_router_switches_model(agent, wire):
    agent.steps(3)
    agent.model = wire.other_model
    breaks_once(agent, "model_changed", "model", detail=wire.other_model)


@on()
@pytest.mark.parametrize("pinned", [0, 1])
def test_a_sliding_window(world, agent, pinned):
    assert_no_waste(agent.steps(5))
    del agent.history[pinned:2]
    for _ in range(4):
        assert_break(agent.step(), "history_changed", agent.wire.key, detail="window")
        del agent.history[pinned]
    assert world.compactions == []
    assert len({sent.analysed.conversation for sent in world.sent}) == 1


@on()
def test_an_old_tool_result_is_rewritten(world, agent, wire):
    agent.steps(5)
    wire.rewrite_result(agent.history[2][-1], world.prose(2500))
    breaks_once(agent, "history_changed", agent.place(2))


@on()
def test_an_old_image_is_dropped(world, agent, wire):
    agent.say([wire.text("The first screen."), wire.image("AAAA" * 5000)])
    agent.step()
    agent.say([wire.text("The second screen."), wire.image("BBBB" * 5000)])
    agent.steps(3)
    agent.history[1][0]["content"].pop()
    breaks_once(agent, "history_changed", agent.place(1), detail="image")


@on("messages", "breakpoints")
def test_the_newest_message_carries_metadata_that_is_then_stripped(world, agent, wire):
    def stamp(body):
        newest = body[wire.key][-1]
        newest["content"] = wire.parts(newest)
        newest["content"][-1]["text"] += f"\n[sent at {CHANGING['clock'](world)}]"

    agent.edit = stamp
    for _ in range(5):
        agent.chat()
    for sent in world.sent[2:]:
        assert_break(sent, ("history_changed", "marker_misplaced"), wire.key)


@on("messages", "responses")
def test_thinking_is_dropped_on_replay(world, agent):
    """Only the newest turn keeps its thinking."""
    for _ in range(5):
        agent.step(thinking=300)
        previous = agent.history[-2]
        if previous[0].get("type") == "reasoning":
            del previous[0]
        elif previous[0]["role"] == "assistant":
            del previous[0]["content"][0]
    for sent in world.sent[2:]:
        assert_break(sent, "history_changed", agent.wire.key, detail="thinking")
    assert world.compactions == []


@on("messages")
def test_an_older_model_strips_thinking_by_itself(agent):
    agent.model = "claude-sonnet-4-5"
    agent.params = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
    agent.steps(4, thinking=300)
    agent.say("Also check the refunds.")
    sent = agent.step()
    assert_break(sent, ("history_changed", "context_edit"), detail="thinking")


@on()
def test_history_is_rebuilt_differently_by_one_process_per_turn(wire):
    world = World(memory=Store(None))
    agent = Agent(world, wire)
    task = agent.history[0][0]["content"]
    for number in range(5):
        world.restart()
        agent.history[0] = [wire.user(f"{task}\n(resumed {number} times)")]
        agent.step()
    for sent in world.sent[2:]:
        assert_break(sent, "history_changed", agent.place(0))
    assert world.compactions == []


@on()
@pytest.mark.parametrize("fault", ["tools_changed", "system_changed"])
def test_the_summariser_does_not_share_the_head(world, agent, fault):
    agent.steps(5)
    head = agent.tools, agent.system
    if fault == "tools_changed":
        agent.tools = []
    else:
        agent.system = ["You write notes on conversations."]
    summariser = agent.compact()
    agent.tools, agent.system = head
    assert_no_waste(agent.steps(3))
    assert_break(summariser, fault)
    assert len(world.compactions) == 1


@on()
def test_small_losses_add_up(world, agent, wire):
    """Every fourth call rewrites a recent result, which loses well under 2,000 tokens."""
    losses = []
    for _ in range(5):
        agent.steps(3, tokens=400)
        wire.rewrite_result(agent.history[-3][-1], world.prose(400))
        losses.append(agent.step(tokens=400).lost)
    assert 500 < min(losses) <= max(losses) < 2000
    found = [sent.found for sent in world.sent if sent.found]
    assert {each.cause for each in found} == {"history_changed"}
    total = sum(loss.lost_tokens for sent in world.sent for loss in sent.analysed.losses)
    assert total == pytest.approx(sum(losses), rel=0.1)
