"""Where SIGTERM would kill the process outright, record its last calls first, and then let it.

The handler is hidden from the application. Code that sets its own only over the default, or that passes the signal on
to the handler before it, must do just as it would without otelctx.

Python runs a handler only between two steps of the main thread, so a long native call puts it off. For that reason it
is in place only from a model call until the next flush.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

_set_handler, _get_handler = signal.signal, signal.getsignal
_first: Callable[[], None] | None = None
_ours = 0  # what `_native_handler` gives while the handler is in place


def defer(first: Callable[[], None]) -> None:
    global _first, _ours
    # A container's first process ignores the signal by default.
    if _get_handler(signal.SIGTERM) is signal.SIG_DFL and os.getpid() != 1:
        with suppress(ValueError, ImportError, AttributeError):  # not the main thread, or an embedded Python
            if not _native_handler():
                _set_handler(signal.SIGTERM, _terminate)
                _first, _ours = first, _native_handler()
                _hide()


def restore() -> None:
    if _in_place():
        with suppress(ValueError):  # not the main thread
            _set_handler(signal.SIGTERM, signal.SIG_DFL)


def _in_place() -> bool:
    return _get_handler(signal.SIGTERM) is _terminate and _native_handler() == _ours


def _native_handler() -> int:
    """`signal.getsignal` knows nothing of a handler that was set from C or Rust, as uWSGI's is."""
    import ctypes

    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    return int(get(signal.SIGTERM) or 0)


def _terminate(*_: object) -> None:
    if _get_handler(signal.SIGTERM) is _terminate:  # else the application's own handler has passed it on
        _set_handler(signal.SIGTERM, signal.SIG_DFL)  # a second signal does not wait
        try:
            if _first:
                _first()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)


@cache
def _hide() -> None:
    def hiding(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            handler = function(*args, **kwargs)
            return signal.SIG_DFL if handler is _terminate else handler

        return call

    signal.signal, signal.getsignal = hiding(signal.signal), hiding(signal.getsignal)
