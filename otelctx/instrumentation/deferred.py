"""Keep a function's scope for the work that it returns undone: a generator, or a response that streams one."""

import sys
from collections.abc import Awaitable
from contextlib import AsyncExitStack, ExitStack, _AsyncGeneratorContextManager, _GeneratorContextManager
from copy import copy
from types import AsyncGeneratorType, GeneratorType
from typing import Any

import wrapt

from otelctx.instrumentation.scope import Within

# A web framework's response class, and the attribute that holds its body.
_STREAMED_BODIES = (
    ("starlette.responses", "Response", "body_iterator"),
    ("werkzeug.wrappers", "Response", "response"),
    ("django.http", "StreamingHttpResponse", "_iterator"),
)


def in_scope(result: Any, within: Within) -> Any:
    if proxy := _GENERATORS.get(type(result)):
        return proxy(result, within)
    if type(result) is tuple and result:  # Flask's `(response, status)`
        _scope_body(result[0], within)
    _scope_body(result, within)
    return result


def block_in_scope(result: Any, within: Within) -> Any:
    """For frameworks, whose `with agent.run_stream()` makes calls on entry and all through the block."""
    proxy = _CONTEXT_MANAGERS.get(type(result))
    return proxy(result, within) if proxy else in_scope(result, within)


def _scope_body(response: Any, within: Within) -> None:
    for module, name, attribute in _STREAMED_BODIES:
        if getattr(sys.modules.get(module), name, None) in type(response).__mro__:
            body = getattr(response, attribute, None)
            if proxy := _GENERATORS.get(type(body)):
                setattr(response, attribute, proxy(body, within))


class _Proxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Not a generator of our own, which on being dropped would close one that its owner may still be using."""

    def __init__(self, wrapped: Any, within: Within) -> None:
        super().__init__(wrapped)
        self._self_within = copy(within)  # wrapt keeps names with this prefix on the proxy


def _resuming(method: str) -> Any:
    def resume(self: _Proxy, *args: Any) -> Any:
        with self._self_within:
            return getattr(self.__wrapped__, method)(*args)

    return resume


def _awaiting(method: str) -> Any:
    async def finish(step: Awaitable[Any], within: Within) -> Any:
        with within:
            return await step

    return lambda self, *args: finish(getattr(self.__wrapped__, method)(*args), self._self_within)


class _Generator(_Proxy):
    __next__, send, throw, close = map(_resuming, ("__next__", "send", "throw", "close"))

    def __iter__(self) -> "_Generator":
        return self


class _AsyncGenerator(_Proxy):
    __anext__, asend, athrow, aclose = map(_awaiting, ("__anext__", "asend", "athrow", "aclose"))

    def __aiter__(self) -> "_AsyncGenerator":
        return self


class _ContextManager(_Proxy, wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    def __enter__(self) -> Any:
        with ExitStack() as stack:
            stack.enter_context(self._self_within)
            value = stack.enter_context(self.__wrapped__)
            self._self_stack = stack.pop_all()
        return value

    def __exit__(self, *failure: Any) -> Any:
        return self._self_stack.__exit__(*failure)


class _AsyncContextManager(_Proxy, wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    async def __aenter__(self) -> Any:
        async with AsyncExitStack() as stack:
            stack.enter_context(self._self_within)
            value = await stack.enter_async_context(self.__wrapped__)
            self._self_stack = stack.pop_all()
        return value

    async def __aexit__(self, *failure: Any) -> Any:
        return await self._self_stack.__aexit__(*failure)


_GENERATORS: dict[type, type[_Proxy]] = {GeneratorType: _Generator, AsyncGeneratorType: _AsyncGenerator}
_CONTEXT_MANAGERS: dict[type, type[_Proxy]] = {
    _GeneratorContextManager: _ContextManager,
    _AsyncGeneratorContextManager: _AsyncContextManager,
}
