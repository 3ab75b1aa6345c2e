"""Carry the scope into threads, which do not inherit context variables."""

from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any

from otelctx.instrumentation import scope


def patch_thread(threading: ModuleType) -> None:
    start = threading.Thread.start

    @wraps(start)
    def start_in_scope(self: Any) -> Any:
        scope.pass_to(self)
        return start(self)

    threading.Thread.start = start_in_scope


def patch_pool(futures: ModuleType) -> None:
    submit = futures.ThreadPoolExecutor.submit

    @wraps(submit)
    def submit_in_scope(self: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (submitter := scope.current()) is scope.EMPTY:
            return submit(self, function, *args, **kwargs)
        # The scope goes with the job. A thread that the pool starts now will run other people's jobs too.
        with scope.Within(scope.EMPTY):
            return submit(self, partial(_run, submitter, function), *args, **kwargs)

    futures.ThreadPoolExecutor.submit = submit_in_scope


def _run(submitter: scope.Scope, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with scope.Within(submitter):
        return function(*args, **kwargs)
