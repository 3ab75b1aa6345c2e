"""The replay's figures, against the same traffic really sent to the simulated provider with the other lifetimes."""

import random

import pytest

from tests.support.bills import LIFETIMES, advice, bill, markers
from tests.support.traffic import Agent

SHORT, LONG, MIXED = LIFETIMES


def paced(*pauses):
    def traffic(agent, ttl):
        agent.edit = markers(*ttl)
        for agent.pause in pauses:
            agent.step(1000)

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
    "busy": paced(*[20] * 10),
    "waits for people": paced(*[20, 900] * 5),
    "one early pause": paced(900, *[20] * 20),
    "comes back next day": paced(*[20, 86_400] * 4),
    "short tasks": short_tasks,
    "side by side": side_by_side,
    "clock in system": clock_in_system,
    "opening edited": opening_edited,
}


def every_way(new_agent, traffic):
    """Holds the advice under each lifetime to the bills under the others, and gives it."""
    agents = {title: new_agent() for title in LIFETIMES}
    for title, agent in agents.items():
        traffic(agent, LIFETIMES[title])
    found = {title: advice(agent).get("lifetime") for title, agent in agents.items()}
    for title, one in found.items():
        if one and one.change:
            assert one.saving_usd == pytest.approx(bill(agents[title]) - bill(agents[one.title]), rel=0.1), title
        elif one:
            assert bill(agents[title]) < 1.025 * min(map(bill, agents.values())), title
    return {title: one and one.title for title, one in found.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_saving_is_what_the_bills_show(new_agent, name):
    found = every_way(new_agent, CASES[name])
    assert name == "clock in system" or set(found.values()) & set(LIFETIMES)


def test_it_says_change_on_a_dearer_lifetime_and_stay_on_the_cheapest(new_agent):
    stay = "Stay as you are: no other cache lifetime pays"
    assert every_way(new_agent, CASES["busy"]) == {SHORT: stay, LONG: SHORT, MIXED: SHORT}
    assert every_way(new_agent, CASES["waits for people"]) == {SHORT: LONG, LONG: stay, MIXED: LONG}


def test_busy_tasks_far_apart_want_both_lifetimes(new_agent):
    def traffic(agent, ttl):
        for _ in range(4):
            paced(10, 10, 10, 900)(agent, ttl)
            agent.new_task()

    found = every_way(new_agent, traffic)
    assert found[SHORT] == found[LONG] == MIXED


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_gaps(new_agent, seed):
    found = every_way(new_agent, paced(*random.Random(seed).choices([5, 60, 290, 310, 1800, 3500, 3700], k=12)))
    assert set(found.values()) & set(LIFETIMES)


def test_too_few_gaps_give_no_advice(new_agent):
    paced(900, 900, 900)(agent := new_agent(), LIFETIMES[SHORT])
    assert "lifetime" not in advice(agent)


def test_a_cache_with_free_writes_has_no_lifetime_to_choose(new_agent):
    (agent := new_agent("chat-intervals")).steps(6)
    assert "lifetime" not in advice(agent)


def test_other_lifetimes_are_named_in_their_own_units(new_agent):
    (agent := new_agent("responses-breakpoints")).pause = 7200
    agent.steps(8)
    assert advice(agent)["lifetime"].title == "Cache for 12 hours"
