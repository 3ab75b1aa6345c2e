"""Carry sessions safely through a fork, and get their last calls out before the process ends."""

import atexit
import multiprocessing
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial, wraps
from inspect import getattr_static
from types import ModuleType
from typing import Any

import wrapt

from otelctx.instrumentation import scope
from otelctx.instrumentation.session import Session
from otelctx.instrumentation.worker import Worker

# Set by the platforms that may freeze a process once its handler has returned, and later kill it with no warning.
_SERVERLESS = (
    "AWS_LAMBDA_FUNCTION_NAME",  # and Netlify, which runs there
    "AWS_LAMBDA_RUNTIME_API",
    "FUNCTION_TARGET",  # Google's Cloud Run functions
    "FUNCTIONS_WORKER_RUNTIME",  # Azure Functions
    "VERCEL",
)

_open: set[Session] = set()
_paused: dict[int, ExitStack] = {}  # by the thread that is forking


def tracked(session: Session) -> Session:
    _hook_process()
    _open.add(session)
    return session


def close(session: Session) -> None:
    _open.discard(session)
    session.close()


def returning() -> None:
    """The outermost observed function has ended. It may be a serverless handler."""
    if any(map(os.environ.get, _SERVERLESS)):
        _flush_all()


def _workers() -> list[Worker]:
    return [worker for session in list(_open) for worker in session.workers]


def _close_all() -> None:
    for session in list(_open):
        close(session)


def _write_all() -> None:
    if not scope.current().internal:
        for worker in _workers():
            worker.catch_up()


def _flush_all() -> None:
    for worker in _workers():
        if worker.unflushed:
            worker.catch_up("flush")


def _flush_in_pool() -> None:
    if "PoolWorker" in multiprocessing.current_process().name:
        _flush_all()


_PROVIDERS = {
    "opentelemetry.sdk.trace": "TracerProvider",
    "opentelemetry.sdk.metrics": "MeterProvider",
    "opentelemetry.sdk.logs": "LoggerProvider",
    "opentelemetry.sdk._logs": "LoggerProvider",  # its name before 1.46
}

# Functions after which it may be too late: a module, a name in it, and what to do first.
_LAST_CHANCES: list[tuple[str, str, Callable[[], None]]] = [
    # Forked children, Celery's included, leave this way, which runs no exit handler.
    ("os", "_exit", _close_all),
    # uvicorn ends by raising the SIGTERM that stopped it, with its handler removed.
    ("signal", "raise_signal", _flush_all),
    # A pool kills its workers as soon as it has their results. `dumps` comes first, outside the lock that they share,
    # but joblib's pool has a pickler of its own. `multiprocess` is the copy that pathos and Hugging Face use.
    ("multiprocessing.reduction", "ForkingPickler.dumps", _flush_in_pool),
    ("multiprocessing.connection", "_ConnectionBase.send_bytes", _flush_in_pool),
    ("multiprocess.reduction", "ForkingPickler.dumps", _flush_in_pool),
    # Lambda freezes the process when its runtime asks for the next event. This covers calls outside any decorator.
    ("awslambdaric.lambda_runtime_client", "LambdaRuntimeClient.wait_next_invocation", _flush_all),
    # An application that flushes or shuts down its provider expects its last calls to be in that export.
    *(
        (module, f"{provider}.{method}", _write_all)
        for module, provider in _PROVIDERS.items()
        for method in ("force_flush", "shutdown")
    ),
]


def _precede(name: str, first: Callable[[], None], module: ModuleType) -> None:
    owner_name, _, attribute = name.rpartition(".")
    owner = getattr(module, owner_name, None) if owner_name else module
    if not (member := getattr_static(owner, attribute, None)):
        return  # a later version has moved it, which must not fail the application's import
    function = member.__func__ if isinstance(member, classmethod) else member

    @wraps(function)
    def preceded(*args: Any, **kwargs: Any) -> Any:
        try:
            first()
        finally:  # even after Ctrl-C, a forked child must not return into its parent's code
            result = function(*args, **kwargs)
        return result

    setattr(owner, attribute, classmethod(preceded) if isinstance(member, classmethod) else preceded)


def _before_fork() -> None:
    """A child would inherit any lock that a worker held, and never see it released."""
    stack = _paused[threading.get_ident()] = ExitStack()
    for worker in _workers():
        stack.enter_context(worker.paused())


def _after_fork_in_parent() -> None:
    _paused.pop(threading.get_ident(), ExitStack()).close()


def _after_fork_in_child() -> None:
    _paused.clear()
    for session in _open:
        session.reset()


@cache
def _hook_process() -> None:
    atexit.register(_close_all)
    for module, name, first in _LAST_CHANCES:
        wrapt.register_post_import_hook(partial(_precede, name, first), module)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
        )
