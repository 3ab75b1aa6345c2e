"""The wrapper that every HTTP library's sending method gets. A fault on our side never reaches the caller."""

import weakref
from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

import wrapt

from otelctx.instrumentation.attempt import Attempt, Sink

sink: Sink | None = None

Begin = Callable[..., Attempt | None]  # takes the sink, then the method's own arguments
Watch = Callable[..., None]  # takes the attempt and the response, then the method's own arguments


def wrap(owner: type, method: str, begin: Begin, watch: Watch) -> None:
    send = getattr(owner, method)

    def begun(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt | None:
        if target := sink:
            with target.guard:
                return begin(target, *args, **kwargs)
        return None

    @wraps(send)
    def observed(*args: Any, **kwargs: Any) -> Any:
        if not (attempt := begun(args, kwargs)):
            return send(*args, **kwargs)
        with attempt:
            response = send(*args, **kwargs)
        with attempt.sink.guard:
            watch(attempt, response, *args, **kwargs)
        return response

    @wraps(send)
    async def observed_async(*args: Any, **kwargs: Any) -> Any:
        if not (attempt := begun(args, kwargs)):
            return await send(*args, **kwargs)
        with attempt:
            response = await send(*args, **kwargs)
        with attempt.sink.guard:
            watch(attempt, response, *args, **kwargs)
        return response

    setattr(owner, method, observed_async if iscoroutinefunction(send) else observed)


class Reader(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Stands in for a response's body, and copies what the caller reads."""

    def __init__(self, body: Any, attempt: Attempt) -> None:
        super().__init__(body)
        self._self_attempt = attempt  # wrapt keeps names with this prefix on the proxy
        weakref.finalize(self, attempt.finish).atexit = False  # a response that is dropped may never be closed

    def _saw(self, chunk: bytes, *, last: bool) -> None:
        self._self_attempt.add(chunk)
        if last:
            self._self_attempt.finish()
