"""Carry tags into a streamed response, whose body runs after the `with` block that made it has ended."""

from functools import wraps
from types import ModuleType
from typing import Any

from otelctx.instrumentation import deferred, scope
from otelctx.instrumentation.hooks import sending


def patch(name: str, method: str, module: ModuleType) -> None:
    """`method` of the class `name` runs once a new response has its body."""
    response = getattr(module, name)
    original = getattr(response, method)

    @wraps(original)
    def keeping_scope(self: Any, /, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if (session := sending.session) and (current := scope.current()).tags:
            with session.guard:
                deferred.in_scope(self, scope.Within(current))

    setattr(response, method, keeping_scope)
