"""The price list in a process of its own. It is slow to load, so it does that once, while a large import starts."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec, module_from_spec
from multiprocessing import Pipe, Process, parent_process
from multiprocessing.connection import Connection, wait
from typing import Any


@contextmanager
def serving(clients: int) -> Iterator[list[Connection]]:
    """One line for each client, to pass to `ask`."""
    if not clients:
        yield []
        return
    near, far = zip(*(Pipe() for _ in range(clients)), strict=True)
    with ExitStack() as stack:
        (process := Process(target=_serve, args=(far,))).start()
        stack.callback(process.join)
        stack.callback(process.kill)
        for line in far:
            line.close()
        yield [stack.enter_context(line) for line in near]


def ask(line: Connection, function: Callable[..., Any], *arguments: object) -> Any:
    """Call one of the functions of `providers.prices` there."""
    line.send((function, arguments))
    return line.recv()


def _serve(lines: tuple[Connection, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    gc.disable()
    _load()
    parent = parent_process()
    while parent and parent.is_alive():
        for line in set(lines).intersection(wait(lines, timeout=1)):
            function, arguments = line.recv()
            line.send(function(*arguments))


def _load() -> None:
    """Without the HTTP client that updates the list, or pydantic's plugins, which are a third of the time."""
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "1"
    if package := find_spec("genai_prices"):
        sys.modules.setdefault(package.name, module_from_spec(package))  # so that its `__init__` does not run
    from genai_prices.data_snapshot import get_snapshot

    get_snapshot()
