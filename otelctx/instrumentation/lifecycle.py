"""Carry sessions safely through a fork, and get their last calls out before the process ends."""

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any, NoReturn

import wrapt

from otelctx.instrumentation import scope
from otelctx.instrumentation.session import Session
from otelctx.instrumentation.worker import CLOSE_SECONDS, STALL_SECONDS

_PROVIDERS = {
    "opentelemetry.sdk.trace": "TracerProvider",
    "opentelemetry.sdk.metrics": "MeterProvider",
    "opentelemetry.sdk.logs": "LoggerProvider",
}

_open: set[Session] = set()


def tracked(session: Session) -> Session:
    _hook_process()
    _open.add(session)
    return session


def close(session: Session) -> None:
    _open.discard(session)
    session.close()


def _close_all() -> None:
    for session in list(_open):
        close(session)


def _drain_all(timeout: float = CLOSE_SECONDS) -> None:
    for session in list(_open):
        session.drain(timeout)


def _main_thread_ended() -> None:
    """From here on some modules cannot be imported, and exit handlers will shut the application's providers down."""
    _drain_all()
    atexit.register(_drain_all)  # for what other threads send meanwhile: the last handler registered runs first


def _hook_provider(name: str, module: ModuleType) -> None:
    """An application that flushes or shuts down its provider expects its last calls to be in that export."""

    def drain_first(method: Callable[..., Any], _provider: object, args: Any, kwargs: Any) -> Any:
        if not scope.current().ours:
            _drain_all(STALL_SECONDS)
        return method(*args, **kwargs)

    for method in ("force_flush", "shutdown"):
        wrapt.wrap_function_wrapper(module, f"{name}.{method}", drain_first)


def _forked() -> None:
    for session in _open:
        session.start_afresh()


@cache
def _hook_process() -> None:
    atexit.register(_close_all)
    with suppress(RuntimeError):  # it has ended already
        threading._register_atexit(_main_thread_ended)  # type: ignore[attr-defined]
    for module, name in _PROVIDERS.items():
        wrapt.register_post_import_hook(partial(_hook_provider, name), module)

    leave = os._exit

    @wraps(leave)
    def close_and_leave(status: int) -> NoReturn:
        """Forked children leave this way, which runs no exit handler."""
        try:
            _close_all()
        finally:
            leave(status)

    os._exit = close_and_leave

    if fork := getattr(os, "fork", None):

        @wraps(fork)
        def drain_and_fork() -> int:
            """A child would inherit any lock that the worker held, an import's included, and never see it released.

            `register_at_fork` is too late for this: other handlers may hold a lock that the worker needs.
            """
            _drain_all(STALL_SECONDS)
            return int(fork())

        os.fork = drain_and_fork
        os.register_at_fork(after_in_child=_forked)
