import anthropic
import pytest

import otelctx
from otelctx.instrumentation import diverted
from otelctx.instrumentation.worker import Worker
from otelctx.simulator import Simulator
from tests.support.live import Collector, Server


@pytest.fixture(autouse=True)
def unobserved(scratch_home):
    otelctx.uninstrument()
    yield
    try:
        otelctx.flush()  # raises any fault of otelctx's own
    finally:
        otelctx.uninstrument()


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def simulator():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def claude(simulator):
    with anthropic.Anthropic(base_url=simulator.url, api_key="key") as client:
        yield client


@pytest.fixture
def captured(monkeypatch):
    """What capture hands to the worker."""
    items = []
    monkeypatch.setattr(Worker, "submit", lambda _, item: items.append(item))
    otelctx.instrument(store=False)
    return items


@pytest.fixture
def found():
    """What analysis makes of the test's calls, once it has called `otelctx.flush()`."""
    with diverted([collector := Collector()]):
        yield collector
