"""pytest loads this in every project where otelctx is installed, so it imports nothing until the fixture is used."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from otelctx.testing import Simulation


def pytest_configure(config: pytest.Config) -> None:
    """Keep the calls of the suite's subprocesses out of the default store too. See `instrumentation.mocks`."""
    patch = pytest.MonkeyPatch()
    patch.setenv("_OTELCTX_TESTED_IN", os.path.expanduser("~") + os.environ.get("XDG_DATA_HOME", ""))  # noqa: PTH111
    config.add_cleanup(patch.undo)


@pytest.fixture
def otelctx_simulation(request: pytest.FixtureRequest) -> Iterator["Simulation"]:
    """A simulated LLM provider that gets every model call. Run your agent, then call `.assert_keeps_cache()`."""
    from otelctx.testing import simulate

    with simulate() as simulation:
        simulation.folder = request.path.parent
        yield simulation
