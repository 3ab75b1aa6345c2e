import pytest

from otelctx.storage import Store
from tests.support.traffic import Agent, World
from tests.support.wires import WIRES


@pytest.fixture
def new_agent():
    """Each has a provider and a store of its own, and the same words as the others."""
    return lambda wire="messages", **settings: Agent(World(memory=Store(None), **settings), WIRES[wire])
