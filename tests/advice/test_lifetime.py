"""The replay's figures, against the same traffic really sent to the simulated provider with the other lifetime."""

import random
import re

import pytest

from tests.support.traffic import Agent

OTHER = {"5m": "1h", "1h": "5m"}


def marked(agent, ttl):
    def edit(body):
        for blocks in body["tools"], body["system"], body["messages"][-1]["content"]:
            blocks[-1]["cache_control"]["ttl"] = ttl

    agent.edit = edit
    return agent


def paced(*pauses):
    def traffic(agent, ttl):
        for agent.pause in pauses:
            marked(agent, ttl).step(1000)

    return traffic


def short_tasks(agent, ttl):
    """Only the tools and the system prompt are there to keep warm."""
    for _ in range(6):
        paced(10, 900)(agent, ttl)
        agent.new_task()


def side_by_side(agent, ttl):
    """A busy conversation keeps the head warm for a slow one."""
    slow = Agent(agent.world, agent.wire, like=agent)
    for _ in range(5):
        paced(1)(slow, ttl)
        paced(200, 200, 200)(agent, ttl)


def clock_in_system(agent, ttl):
    """Only the tools can be read, whatever the lifetime."""
    for hour in range(8):
        agent.system[0] = f"It is {hour}:00. {agent.system[0][12:]}"
        paced(900)(agent, ttl)


def opening_edited(agent, ttl):
    for _ in range(5):
        agent.history[0] = [agent.wire.user(agent.world.prose(150))]
        paced(900)(agent, ttl)


CASES = {
    "busy": (paced(*[20] * 10), "5m"),
    "waits for people": (paced(*[20, 900] * 5), "1h"),
    "one early pause": (paced(900, *[20] * 20), "5m"),
    "comes back next day": (paced(*[20, 86_400] * 4), "5m"),
    "short tasks": (short_tasks, "1h"),
    "side by side": (side_by_side, "5m"),
    "clock in system": (clock_in_system, "5m"),
    "opening edited": (opening_edited, "1h"),
}


@pytest.fixture
def both_ways(new_agent, advice, bill):
    def check(traffic):
        agents = {ttl: new_agent() for ttl in OTHER}
        for ttl, agent in agents.items():
            traffic(agent, ttl)
        found = {ttl: advice(agent)["lifetime"] for ttl, agent in agents.items()}
        for ttl, one in found.items():
            paid, other = bill(agents[ttl]), bill(agents[OTHER[ttl]])
            said = [float(figure) for figure in re.findall(r"\$(\d+\.\d+)", one.detail)]
            assert said == pytest.approx([paid, other], rel=0.02), (ttl, one)
            assert one.saving_usd == pytest.approx(max(paid - other, 0), abs=0.02 * paid), (ttl, one)
        return found

    return check


@pytest.mark.parametrize("name", CASES)
def test_it_says_change_on_the_dearer_lifetime_and_stay_on_the_cheaper(both_ways, name):
    traffic, best = CASES[name]
    found = both_ways(traffic)
    right, wrong = ("5 minutes", "an hour") if best == "5m" else ("an hour", "5 minutes")
    assert (found[best].change, found[best].title) == (False, f"Stay as you are: cache for {right}")
    assert (found[OTHER[best]].change, found[OTHER[best]].title) == (True, f"Cache for {right}, not {wrong}")
    assert found["5m"].in_waste == (best == "1h")


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_gaps(both_ways, seed):
    found = both_ways(paced(*random.Random(seed).choices([5, 60, 290, 310, 1800, 3500, 3700], k=14)))
    assert not (found["5m"].change and found["1h"].change)


def test_too_few_gaps_give_no_advice(new_agent, advice):
    paced(900, 900, 900)(agent := new_agent(), "5m")
    assert "lifetime" not in advice(agent)


def test_a_cache_with_free_writes_has_no_lifetime_to_choose(new_agent, advice):
    (agent := new_agent("chat-intervals")).steps(6)
    assert "lifetime" not in advice(agent)


def test_other_lifetimes_are_named_in_their_own_units(new_agent, advice):
    (agent := new_agent("responses-breakpoints")).pause = 7200
    agent.steps(8)
    assert advice(agent)["lifetime"].title == "Cache for 12 hours, not 30 minutes"
