"""The replay's figures, against the same traffic really sent to the simulated provider with the other lifetimes."""

import random

import pytest

from otelctx.analysis.plan import layout
from tests.support.bills import LIFETIMES, bill, markers, plan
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
    """Holds the plan under each lifetime to the bills under the others, and gives its first step's title."""
    agents = {title: new_agent() for title in LIFETIMES}
    for title, agent in agents.items():
        traffic(agent, LIFETIMES[title])
    found = {title: next(iter(plan(agent).steps), None) for title, agent in agents.items()}
    for title, step in found.items():
        if not step:
            assert bill(agents[title]) < 1.025 * min(map(bill, agents.values())), title
        elif step.title in LIFETIMES:
            assert step.saving_usd == pytest.approx(bill(agents[title]) - bill(agents[step.title]), rel=0.1), title
        else:  # it found better than any of these
            assert plan(agents[title]).saving_usd > bill(agents[title]) - min(map(bill, agents.values()))
    return {title: step and step.title for title, step in found.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_saving_is_what_the_bills_show(new_agent, name):
    assert any(every_way(new_agent, CASES[name]).values())


def test_it_says_change_on_a_dearer_lifetime_and_nothing_on_the_cheapest(new_agent):
    assert every_way(new_agent, CASES["busy"]) == {SHORT: None, LONG: SHORT, MIXED: SHORT}
    assert every_way(new_agent, CASES["waits for people"]) == {SHORT: LONG, LONG: None, MIXED: LONG}


def test_busy_tasks_far_apart_want_both_lifetimes(new_agent):
    def traffic(agent, ttl):
        for _ in range(4):
            paced(10, 10, 10, 900)(agent, ttl)
            agent.new_task()

    assert every_way(new_agent, traffic) == {SHORT: MIXED, LONG: MIXED, MIXED: None}


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_gaps(new_agent, seed):
    gaps = random.Random(seed).choices([5, 60, 290, 310, 1800, 3500, 3700], k=12)
    assert any(every_way(new_agent, paced(*gaps)).values())


def test_a_cache_with_free_writes_has_no_lifetime_to_choose(new_agent):
    (agent := new_agent("chat-intervals")).pause = 7200
    agent.steps(6)
    assert plan(agent).steps == []


def test_other_lifetimes_are_named_in_their_own_units(new_agent):
    (agent := new_agent("responses-breakpoints")).pause = 7200
    agent.steps(8)
    assert plan(agent).steps[0].title == "Cache for 12 hours"


def test_a_lifetime_that_the_latest_calls_have_is_no_step(new_agent, monkeypatch):
    monkeypatch.setattr(layout, "SEARCHED", 8)
    agent = new_agent()
    agent.pause = 900
    agent.steps(6)
    assert [step.title for step in plan(agent).steps] == ["Cache for an hour"]
    agent.edit = markers("1h", "1h", "1h")
    agent.steps(8)
    assert plan(agent).steps == []
