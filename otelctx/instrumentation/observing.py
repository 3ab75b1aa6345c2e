"""What `observe` does to a function, a class and a client."""

import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from otelctx.instrumentation import blocks, origin

Function = Callable[..., Any]
Within = AbstractContextManager[None]
Begin = Callable[[tuple[Any, ...]], AbstractContextManager[Within]]  # from a call's arguments to its run

_ENTRY_POINTS = {"__init__", "__call__", "__iter__", "__next__", "__aiter__", "__anext__"}

_agents: WeakKeyDictionary[type, str] = WeakKeyDictionary()
_wrappers: WeakSet[Function] = WeakSet()


def observed(target: Any, agent: str | None) -> Any:
    if isinstance(target, str):
        raise TypeError(f"To name an agent, write observe(agent={target!r}).")
    if inspect.isclass(target):
        _observe_class(target, agent or target.__name__)
    elif isinstance(target, staticmethod | classmethod):
        return type(target)(observed(target.__func__, agent))
    elif inspect.isroutine(target) or isinstance(target, partial):
        function = target.func if isinstance(target, partial) else target
        origin.adopt(getattr(function, "__module__", None) or "__main__")
        name = agent or getattr(function, "__name__", type(function).__name__)
        return _wrapped(target, lambda _: name)
    elif agent:
        origin.name_client(target, agent)
    return target


def _observe_class(cls: type, agent: str) -> None:
    """Methods are wrapped where they are defined, so that overriding and `super()` work as before."""
    origin.adopt(cls.__module__)
    origin.name_client(cls, agent)  # for what it inherits from a library, whose classes are left alone
    _agents[cls] = agent
    for owner in cls.__mro__:
        for name, member in list(vars(owner).items()):
            kind = type(member) if type(member) in (staticmethod, classmethod) else None
            function = member.__func__ if kind else member
            if (name.startswith("__") and name not in _ENTRY_POINTS) or not inspect.isfunction(function):
                continue
            if function in _wrappers or not origin.users_file(owner.__module__, _code(function).co_filename):
                continue
            if kind is not staticmethod:
                wrapper = _wrapped(function, _agent_of_receiver)
                setattr(owner, name, kind(wrapper) if kind else wrapper)
            elif owner is cls:
                setattr(owner, name, staticmethod(_wrapped(function, lambda _: agent)))


def _agent_of_receiver(args: tuple[Any, ...]) -> str | None:
    """None for an unobserved class that shares a base with an observed one."""
    receiver = args[0] if args else None
    cls = receiver if isinstance(receiver, type) else type(receiver)
    return next((_agents[base] for base in cls.__mro__ if base in _agents), None)


def _code(function: Function) -> Any:
    return getattr(inspect.unwrap(function), "__code__", None) or getattr(function, "__code__", None)


def _wrapped(function: Function, agent_of: Callable[[tuple[Any, ...]], str | None]) -> Function:
    code = _code(function)
    file = code and origin.users_file(function.__module__ or "", code.co_filename)
    site = f"{file}:{code.co_firstlineno}" if file else None

    def begin(args: tuple[Any, ...]) -> AbstractContextManager[Within]:
        agent = agent_of(args)
        if not agent:
            return nullcontext(nullcontext())
        return blocks.Run(agent, site, id(args[0]) if agent_of is _agent_of_receiver else None)

    # Frameworks decide how to call a function by its kind, so each kind gets a wrapper of its own kind.
    if inspect.isasyncgenfunction(function):
        wrapper = _async_generator(function, begin)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator(function, begin)
    elif inspect.iscoroutinefunction(function):
        wrapper = _coroutine(function, begin)
    else:
        wrapper = _plain(function, begin)
    _wrappers.add(wraps(function)(wrapper))
    return wrapper


def _plain(function: Function, begin: Begin) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with begin(args) as within, within:
            result = function(*args, **kwargs)
        if inspect.iscoroutine(result):  # an async function under another decorator
            return _coroutine(lambda *_: result, begin)(*args)
        return result

    return call


def _coroutine(function: Function, begin: Begin) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        with begin(args) as within, within:
            return await function(*args, **kwargs)

    return call


def _generator(function: Function, begin: Begin) -> Function:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        resume, value = inner.send, None
        with begin(args) as within:
            while True:
                try:
                    with within:
                        item = resume(value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = inner.send, (yield item)
                except BaseException as thrown:  # GeneratorExit too, so that its clean-up runs in scope
                    resume, value = inner.throw, thrown

    return call


def _async_generator(function: Function, begin: Begin) -> Function:
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step = _first_step(inner)
        with begin(args) as within:
            while True:
                try:
                    with within:
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except BaseException as thrown:
                    step = inner.athrow(thrown)

    return call


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide the generator from the event loop, which would otherwise close it at the same time as its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
