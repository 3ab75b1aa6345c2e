import pytest

from tests.support.traffic import Agent, World


@pytest.fixture
def world():
    return World()


@pytest.fixture
def agent(world, wire):
    return Agent(world, wire)
