"""Tell a test suite's calls from real ones, so that they stay out of the user's default store."""

import os
import sys
from collections.abc import Callable
from typing import Any

# A module, and how to ask it whether it is running tests or answering requests just now. An import proves neither.
_ACTIVE: dict[str, Callable[[Any], object]] = {
    "otelctx.pytest_plugin": lambda _: True,  # only pytest loads it
    "pytest": lambda _: "PYTEST_CURRENT_TEST" in os.environ,  # with plugins switched off
    "unittest.signals": lambda signals: signals._results,
    "respx.mocks": lambda mocks: any(mocker.routers for mocker in mocks.Mocker.registry.values()),
    "vcr.patch": lambda patch: hasattr(patch.httplib.HTTPConnection, "cassette"),
}


def under_test() -> bool:
    # pytest's subprocesses inherit this. One that a test has given a home of its own is not writing the user's store.
    if os.environ.get("_OTELCTX_TESTED_IN") == os.path.expanduser("~") + os.environ.get("XDG_DATA_HOME", ""):  # noqa: PTH111
        return True
    return any(active(module) for name, active in _ACTIVE.items() if (module := sys.modules.get(name)))
