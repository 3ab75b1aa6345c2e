"""pytest loads this in every project where otelctx is installed, so it imports nothing until the fixture is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from otelctx.testing import Simulation


@pytest.fixture
def otelctx_simulation(request: pytest.FixtureRequest) -> Iterator["Simulation"]:
    """A simulated LLM provider that gets every model call. Run your agent, then call `.assert_keeps_cache()`."""
    from otelctx.testing import simulate

    with simulate() as simulation:
        simulation.folder = request.path.parent
        yield simulation
