"""Hosts that share nothing each see some of a conversation's calls. They may miss thrash, and must invent none."""

from itertools import cycle

import pytest

from tests.support.compactors import SUMMARISERS, compact, small_agent
from tests.support.pipeline import Pipeline
from tests.support.traffic import World


class Hosts(World):
    def __init__(self, count, spread, seed=0):
        super().__init__(seed)
        hosts = [Pipeline(self.settings) for _ in range(count)]
        self.hosts = cycle(hosts) if spread == "round_robin" else iter(lambda: self.random.choice(hosts), None)

    def process(self, item):
        self.pipeline = next(self.hosts)
        return super().process(item)


@pytest.mark.parametrize("summariser", SUMMARISERS)
@pytest.mark.parametrize("spread", ["round_robin", "random"])
@pytest.mark.parametrize(("count", "keep"), [(2, 1), (2, 3), (3, 2), (5, 3), (8, 1)])
def test_a_healthy_agent_is_never_said_to_thrash(count, spread, summariser, keep):
    world = Hosts(count, spread, seed=count)
    agent = small_agent(world)
    for _ in range(8):
        agent.steps(7, tokens=300)
        compact(agent, summariser, keep=keep)
    assert world.thrash == []
