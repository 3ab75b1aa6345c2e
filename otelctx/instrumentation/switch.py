"""Which session, if any, is observing this process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from otelctx import settings
from otelctx.export.outputs import default_outputs
from otelctx.instrumentation import hooks, lifecycle
from otelctx.instrumentation.session import Session
from otelctx.instrumentation.worker import Outputs
from otelctx.settings import inheritance

session: Session | None = None

_diversion: tuple[Outputs, dict[str, Any]] | None = None
_lock = threading.RLock()


def ensure_on() -> None:
    if session is None and not settings.is_disabled():
        with _lock:
            if session is None:
                _install(_new(None, {}))


def turn_on(given: dict[str, Any], **providers: Any) -> None:
    _retire(_install(_new(given, providers)))


def flush(timeout: float) -> bool:
    return session.flush(timeout) if session else True


def turn_off() -> None:
    inheritance().pop("otelctx", None)
    _retire(_install(None))


class TurnsOnWhenUnpickled:
    """cloudpickle copies a function to a process that never ran its decorator. This goes with it."""

    def __reduce__(self) -> tuple[Any, ...]:
        if session is None:
            return TurnsOnWhenUnpickled, ()
        # A pickle may be saved anywhere, so it holds no secret.
        given = inheritance().get("otelctx", {})
        return _unpickled, ({name: it for name, it in given.items() if name not in ("webhook", "token")},)


def _unpickled(given: dict[str, Any]) -> TurnsOnWhenUnpickled:
    inheritance().setdefault("otelctx", given)
    ensure_on()
    return TurnsOnWhenUnpickled()


@contextmanager
def diverted(outputs: Outputs, **given: Any) -> Iterator[None]:
    """Observe into these outputs alone, with nothing remembered, then restore what was there.

    An `instrument()` inside the block changes the settings, but not the outputs.
    """
    global _diversion
    settings.load({}, **given)  # a bad one must be refused before anything has changed
    outer, inherited = _diversion, inheritance().get("otelctx", {})
    _diversion = (outputs, given | {"store": False, "disabled": False})
    previous = _install(_new({}, {}))
    try:
        yield
    finally:
        _diversion, inheritance()["otelctx"] = outer, inherited
        inner = _install(previous)
        _retire(inner)
    if inner:
        inner.flush(0)  # for the faults that `strict` raises


def _new(given: dict[str, Any] | None, providers: dict[str, Any]) -> Session | None:
    make_outputs: Callable[[settings.Settings], Outputs] = partial(default_outputs, connect=False, **providers)
    if _diversion:
        outputs, fixed = _diversion
        given, make_outputs = (given or {}) | fixed, lambda _: outputs
    if given is not None:
        loaded = settings.load({}, **given)  # the caller hears of a bad argument now
        # Plain data, so that a child process imports nothing to receive it.
        inheritance()["otelctx"] = msgspec.to_builtins({it: getattr(loaded, it) for it in given if it != "on_alert"})
    return None if settings.is_disabled() else lifecycle.tracked(Session(given, make_outputs))


def _install(new: Session | None) -> Session | None:
    global session
    with _lock:
        old, session = session, new
        hooks.deliver_to(new)
    return old


def _retire(old: Session | None) -> None:
    if old:
        lifecycle.close(old)
