import pytest

from otelctx.analysis.advice import advise
from otelctx.storage import Store, queries
from tests.support.traffic import Agent, World
from tests.support.wires import WIRES


@pytest.fixture
def new_agent():
    """Each has a provider and a store of its own, and the same words as the others."""
    return lambda wire="messages", **settings: Agent(World(memory=Store(None), **settings), WIRES[wire])


@pytest.fixture
def advice():
    def by_kind(agent):
        with agent.world.memory.reading() as db:
            return {one.kind: one for one in advise(queries.traffic(db))}

    return by_kind


@pytest.fixture
def bill():
    """What the prompts cost on Sonnet 4.6, from the simulator's usage and the published prices alone."""

    def dollars(agent):
        total = 0
        for sent in agent.world.sent:
            usage = sent.data["usage"]
            written = usage["cache_creation"]
            total += 3 * usage["input_tokens"] + 0.3 * usage["cache_read_input_tokens"]
            total += 3.75 * written["ephemeral_5m_input_tokens"] + 6 * written["ephemeral_1h_input_tokens"]
        return total / 1e6

    return dollars
