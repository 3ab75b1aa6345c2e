"""Which session, if any, is observing this process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from otelctx import settings
from otelctx.export.outputs import Output, default_outputs
from otelctx.instrumentation import hooks, lifecycle
from otelctx.instrumentation.session import Session

session: Session | None = None

_diversion: tuple[Sequence[Output], dict[str, Any]] | None = None
_lock = threading.RLock()


def ensure_on() -> None:
    if session is None:
        with _lock:
            if session is None:
                _install(_new({}, {}))


def turn_on(given: dict[str, Any], **providers: Any) -> None:
    _retire(_install(_new(given, providers)))


def turn_off() -> None:
    _retire(_install(None))


@contextmanager
def diverted(outputs: Sequence[Output], **given: Any) -> Iterator[None]:
    """Observe into these outputs alone, with nothing remembered, then restore what was there.

    An `instrument()` inside the block changes the settings, but not the outputs.
    """
    global _diversion
    settings.load({}, **given)  # before anything has changed
    outer, _diversion = _diversion, (outputs, given)
    previous = _install(_new({}, {}))
    try:
        yield
    finally:
        _diversion = outer
        inner = _install(previous)
        _retire(inner)
    if inner:
        inner.flush(0)  # for the faults that `strict` raises


def _new(given: dict[str, Any], providers: dict[str, Any]) -> Session:
    settings.load({}, **given)  # a bad argument is the caller's to hear of, now
    if _diversion:
        outputs, fixed = _diversion
        return lifecycle.tracked(Session(given | fixed, lambda _: outputs))
    return lifecycle.tracked(Session(given, partial(default_outputs, **providers)))


def _install(new: Session | None) -> Session | None:
    global session
    with _lock:
        old, session = session, new
        hooks.deliver_to(new)
    return old


def _retire(old: Session | None) -> None:
    if old:
        lifecycle.close(old)
