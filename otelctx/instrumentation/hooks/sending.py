"""The wrapper that every HTTP library's sending method gets. A fault on our side never reaches the caller."""

import weakref
from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from otelctx.instrumentation.attempt import Attempt
from otelctx.instrumentation.session import Session

session: Session | None = None

Begin = Callable[..., Attempt | None]  # takes the session, then the method's own arguments
Watch = Callable[..., None]  # takes the attempt and the response, then the method's own arguments


def wrap(owner: type, method: str, begin: Begin, watch: Watch) -> None:
    send = getattr(owner, method)

    def begun(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt | None:
        if target := session:
            with target.guard:
                return begin(target, *args, **kwargs)
        return None

    @wraps(send)
    def observed(*args: Any, **kwargs: Any) -> Any:
        if not (attempt := begun(args, kwargs)):
            return send(*args, **kwargs)
        with attempt:
            response = send(*args, **kwargs)
        with attempt.session.guard:
            watch(attempt, response, *args, **kwargs)
        return response

    @wraps(send)
    async def observed_async(*args: Any, **kwargs: Any) -> Any:
        if not (attempt := begun(args, kwargs)):
            return await send(*args, **kwargs)
        with attempt:
            response = await send(*args, **kwargs)
        with attempt.session.guard:
            watch(attempt, response, *args, **kwargs)
        return response

    setattr(owner, method, observed_async if iscoroutinefunction(send) else observed)


def finish_when_dropped(response: object, attempt: Attempt) -> None:
    """A response that is dropped half-read may never be closed."""
    weakref.finalize(response, attempt.finish).atexit = False
