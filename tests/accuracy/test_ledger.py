"""Every prompt token is in exactly one part of the ledger, and the lost ones are what the bill rose by."""

import pytest
from msgspec.structs import asdict

from tests.accuracy.test_random_traffic import run
from tests.support.traffic import Agent, World, on


def parts(sent):
    return {name: tokens for name, tokens in asdict(sent.analysed.ledger).items() if name != "lost_usd" and tokens}


def total(calls, part):
    return sum(getattr(sent.analysed.ledger, part) for sent in calls)


def bill(world):
    return sum(sent.analysed.call.cost_usd for sent in world.sent)


@pytest.mark.parametrize("seed", range(100, 112))
def test_the_parts_add_up_and_hold_every_break(seed):
    for sent in run(seed)[0].sent:
        if not sent.prompt:
            assert sent.analysed.ledger is None
            continue
        found = parts(sent)
        assert sum(found.values()) == sent.prompt and min(found.values()) > 0
        assert found.get("read", 0) == sent.read
        assert found.get("lost", 0) == (sent.found.lost_tokens if sent.found else 0)


@on()
def test_a_healthy_loop_is_read_or_new_but_for_rounding(world, agent):
    calls = agent.steps(5)
    assert parts(calls[0]) == {"new": calls[0].prompt}
    assert total(calls, "new") == calls[-1].prompt
    assert total(calls, "unavoidable") <= 4 * 128
    assert total(calls, "lost") == total(calls, "unjudged") == total(calls, "deliberate") == 0


@on()
def test_a_loss_too_small_to_be_a_break_is_still_lost(world, agent, wire):
    agent.steps(3, tokens=400)
    wire.rewrite_result(agent.history[-3][-1], world.prose(400))
    sent = agent.step()
    assert sent.found is None
    assert parts(sent)["lost"] == sent.lost > 500


@on()
def test_a_rebuild_after_a_compaction_is_deliberate(agent):
    agent.steps(8)
    agent.compact(keep=2)
    sent = agent.step()
    assert parts(sent) == {"read": sent.read, "deliberate": sent.prompt - sent.read}


@on("messages")
def test_a_cold_start_is_unavoidable(world, agent):
    agent.step()
    world.now += 2 * 3600
    agent.new_task()
    found = parts(sent := agent.step())
    assert set(found) == {"unavoidable", "new"} and found["unavoidable"] > 0.9 * sent.prompt


@on()
def test_a_past_that_was_not_seen_is_unjudged(world, agent):
    agent.steps(3)
    world.restart()
    world.provider.evict()
    assert parts(sent := agent.step()) == {"unjudged": sent.prompt}


@on("chat-intervals")
def test_reads_that_are_not_reported_are_unjudged(agent):
    agent.url, agent.model = "http://localhost:8000/v1/chat/completions", "own-model"
    agent.reported = lambda data: data["usage"].pop("prompt_tokens_details")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(agent.wire), "usage", lambda self, usage: (usage["prompt_tokens"], 0, 0))
        assert all(parts(sent) == {"unjudged": sent.prompt} for sent in agent.steps(3))


@on("messages", "chat-intervals")
@pytest.mark.parametrize("tokens", [600, 3_000])
def test_tools_from_a_set_on_two_workers_lose_what_the_bill_rose_by(wire, tokens):
    def serve(orders):
        world = World()
        first = Agent(world, wire)
        tools = first.tools
        for agent in [first, Agent(world, wire, like=first)]:
            for turn in range(8):
                agent.tools = tools[::-1] if turn % orders else tools
                agent.step(tokens)
        return world

    healthy, broken = serve(orders=1), serve(orders=2)
    rise = bill(broken) - bill(healthy)
    breaks = [loss for sent in broken.sent for loss in sent.analysed.losses]
    assert total(broken.sent, "lost_usd") == pytest.approx(rise, rel=0.1)
    assert sum(found.lost_usd for found in breaks) == pytest.approx(rise, rel=0.1)
    assert {(found.cause, found.problem) for found in breaks} == {("tools_changed", breaks[0].problem)}
