"""Each kind of thrash fires once and names the right culprit."""

import re

import pytest

from tests.support.traffic import assert_no_waste, on


def fires_once(world, reasons, culprit, innocent="read_file"):
    assert [alert.state for alert in world.thrash] == ["firing"]
    [alert] = world.thrash
    assert alert.reason in reasons, alert
    assert re.search(culprit, alert.culprit), alert
    assert innocent not in alert.culprit, alert
    assert {sent.analysed.conversation for sent in world.sent} == {alert.conversation}
    assert alert.usd > 0
    assert_no_waste(world.sent)


@on()
def test_large_results_refill_the_window(world, agent):
    for _ in range(5):
        agent.step(300)
        agent.steps(2, tokens=12_000, tool="fetch_page")
        agent.compact()
    agent.step()
    fires_once(world, {"refill"}, "fetch_page")
    assert len(world.compactions) == 5


@on()
def test_the_kept_tail_alone_is_over_the_trigger(world, agent):
    agent.steps(6, tokens=8000)
    for keep in range(6, 10):
        agent.compact(keep)
        agent.step(200)
    fires_once(world, {"ineffective", "refill"}, "read_file in the kept tail", innocent="summary")


@on()
def test_the_trigger_is_so_low_that_nothing_is_freed(world, agent):
    agent.system.append(world.prose(30_000))
    for _ in range(4):
        agent.steps(2, tokens=50)
        agent.compact()
    agent.step(50)
    fires_once(world, {"ineffective"}, "trigger|system prompt")


@on()
def test_instructions_are_reinjected_after_each_compaction(world, agent):
    instructions = world.prose(20_000)
    agent.steps(10)
    for _ in range(4):
        agent.compact()
        agent.say(instructions)
        agent.steps(3, tokens=2000)
    fires_once(world, {"ineffective", "refill"}, "re-?injected")
    assert world.compactions[-1].reinjected_tokens == pytest.approx(20_000, rel=0.1)


@on()
def test_a_stale_count_compacts_a_small_context(world, agent):
    agent.steps(12)
    for _ in range(4):
        agent.compact()
        agent.step(100)
    fires_once(world, {"ineffective", "refill"}, "stale|small|trigger")


@on()
def test_refusals_in_a_row(world, agent):
    world.provider.window = agent.steps(4)[-1].prompt + 1000
    for _ in range(5):
        agent.send()
    assert [(alert.state, alert.reason) for alert in world.thrash] == [("firing", "failing")]


@on()
def test_an_episode_resolves_and_the_next_one_fires(world, agent):
    for _ in range(2):
        for _ in range(4):
            agent.steps(2, tokens=12_000)
            agent.compact()
        agent.steps(15, tokens=300)
    assert [alert.state for alert in world.thrash] == ["firing", "resolved"] * 2
    assert len({alert.id for alert in world.thrash}) == 2


@on()
def test_compactions_far_apart_are_not_thrash(world, agent):
    for _ in range(4):
        agent.steps(8)
        agent.compact(keep=1)
    agent.step()
    assert len(world.compactions) == 4
    assert world.thrash == []
    assert_no_waste(world.sent)
