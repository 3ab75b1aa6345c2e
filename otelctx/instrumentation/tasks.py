"""Find the code that is waiting for the current asyncio task.

Async frameworks send each model call from a task of its own, whose stack holds none of the user's code. The user's
line is in a suspended task further up. Before Python 3.14 asyncio has no API for this, so it follows the callbacks
by which a finished future wakes its waiter. Where it cannot follow them it finds nothing.
"""

import asyncio
import gc
from collections.abc import Iterator
from contextlib import suppress
from types import AsyncGeneratorType, CoroutineType, FrameType
from typing import Any

MAX_HOPS = 32  # futures can refer to each other in a circle


def awaiting_frames() -> Iterator[FrameType]:
    """Innermost first, as on a stack."""
    future: Any = asyncio.current_task() if asyncio._get_running_loop() else None
    for _ in range(MAX_HOPS):
        if future is None or (future := next(_woken_by(future), None)) is None:
            return
        if isinstance(future, asyncio.Task):
            yield from reversed(list(_frames(future.get_coro())))


def _frames(awaitable: Any) -> Iterator[FrameType]:
    """Outermost first."""
    if isinstance(awaitable, CoroutineType) and awaitable.cr_frame:
        yield awaitable.cr_frame
        yield from _frames(awaitable.cr_await)
    elif type(awaitable).__name__ == "async_generator_asend":
        # One step of an `async for`. It has no attribute that leads to its generator.
        generator = gc.get_referents(awaitable)[0]
        if isinstance(generator, AsyncGeneratorType) and generator.ag_frame:
            yield generator.ag_frame
            yield from _frames(generator.ag_await)


def _woken_by(future: Any) -> Iterator[Any]:
    """A task's callback is its own method. `gather`, `wait` and `wait_for` hold a future in a closure or a partial."""
    for callback, _ in getattr(future, "_callbacks", None) or ():
        held = [getattr(callback, "__self__", None), *getattr(callback, "args", ())]
        for cell in getattr(callback, "__closure__", None) or ():
            with suppress(ValueError):  # it is empty
                held.append(cell.cell_contents)
        yield from (it for it in held if isinstance(it, asyncio.Future) and it is not future)
