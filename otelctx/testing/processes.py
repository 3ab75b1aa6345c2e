"""Run an agent in a new process, with a hash seed and a clock of its own, and bring back its calls."""

import asyncio
import importlib
import inspect
import os
import pickle
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from msgspec.structs import replace

import otelctx
from otelctx.instrumentation import diverted
from otelctx.records.call import Call
from otelctx.testing.capture import Capture
from otelctx.testing.redirect import redirected

RUNS = 4  # a set of three keeps its order through this many seeds about once in 200 times
LATER = 86400 + 3600 + 60 + 1  # seconds from one run's clock to the next one's, so that each of its fields moves


class AgentRun(NamedTuple):
    module: str
    function: str
    arguments: bytes  # pickled apart, since unpickling may import the agent before the clock has moved
    url: str
    settings: dict[str, Any]
    path: list[str]


class Observed(NamedTuple):
    calls: list[Call]
    skipped: Counter[str]


def job_for(function: Callable[..., object], arguments: object, url: str, settings: dict[str, Any]) -> AgentRun:
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    if module == "__main__" or getattr(sys.modules.get(module), name, None) is not function:
        raise ValueError(
            "A new process must import the agent, so give a function from the top level of a module: "
            "not a lambda, a method, a nested function or one in the script that is running."
        )
    if not find_spec("time_machine"):
        raise ImportError("Moving the clock needs an extra: pip install 'otelctx[testing]'")
    return AgentRun(module, name, pickle.dumps(arguments), url, settings | {"on_alert": None}, sys.path)


def run(job: AgentRun, number: int) -> Observed:
    """The seeds are fixed, so that a test gives the same result every time."""
    with TemporaryDirectory(prefix="otelctx-") as folder:
        file = Path(folder, "job")
        file.write_bytes(pickle.dumps((job, number * LATER)))
        command = [sys.executable, "-c", f"import {__name__} as child; child.main()", str(file)]
        variables = os.environ | {"PYTHONHASHSEED": str(number + 1)}
        done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
        result = pickle.loads(file.read_bytes())
    if not isinstance(result, Observed):
        raise RuntimeError(f"{job.function} did not finish in a new process.\n{done.stderr.decode(errors='replace')}")
    return result


def main() -> None:
    import time_machine

    file, capture = Path(sys.argv.pop()), Capture()
    job, ahead = pickle.loads(file.read_bytes())
    sys.path[:0] = job.path
    with time_machine.travel(time.time() + ahead), diverted([capture], **job.settings), redirected(job.url):
        function = getattr(importlib.import_module(job.module), job.function)
        args, kwargs = pickle.loads(job.arguments)
        if inspect.iscoroutine(result := function(*args, **kwargs)):
            asyncio.run(result)
        if not otelctx.flush() and not capture.skipped:
            raise TimeoutError("otelctx did not finish analysing the calls.")
    # The provider's clock has not moved, so its cache is still warm.
    calls = [result.analysed.call for result in capture.results if result.analysed]
    calls = [replace(call, started=(call.started or 0) - ahead) for call in calls]
    file.write_bytes(pickle.dumps(Observed(calls, capture.skipped)))
