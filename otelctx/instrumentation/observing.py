"""What `observe` does to a function, a class and an object."""

import inspect
import re
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from types import CoroutineType, FunctionType
from typing import Any, NamedTuple
from weakref import WeakSet

import wrapt

from otelctx.instrumentation import blocks, deferred, origin, switch
from otelctx.instrumentation.scope import Within

Function = Callable[..., Any]
# Takes a call's arguments, and gives the block that it runs in, or None if the call is not observed.
Begin = Callable[[tuple[Any, ...]], AbstractContextManager[Within] | None]

_SPECIAL_METHODS = {"__init__", "__call__", "__iter__", "__next__", "__aiter__", "__anext__"}
# The methods that set a framework's graph, chain or agent going, as in `ainvoke`, `astream_events` and `run_sync`.
_ENTRY_POINT = re.compile(
    r"a?(invoke|stream|batch|transform|run|iter|call|kickoff|chat|query|generate|complete|predict|execute)(_\w+)?"
)

_UNOBSERVED: AbstractContextManager[Any] = nullcontext(nullcontext())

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
        return _observed_function(target, agent or str(getattr(function, "__name__", type(function).__name__)))
    elif agent:
        _name_object(target, type(target), agent)
    return target


def _observed_function(function: Function, agent: str) -> Function:
    site = _definition(function)
    return _wrapped(function, lambda _: blocks.Run(agent, site, None))


def _observe_class(cls: Any, agent: str) -> None:
    origin.adopt(cls.__module__)
    cls.__otelctx_agent__ = agent
    for method in _methods(cls):
        if (method.name.startswith("__") and method.name not in _SPECIAL_METHODS) or not method.is_users:
            continue
        if method.kind is not staticmethod:
            method.replace(_wrapped(method.function, partial(_begin_method, _definition(method.function))))
        elif method.owner is cls:
            method.replace(_observed_function(method.function, agent))
    _name_object(cls, cls, agent)  # for what it inherits from a library


def _begin_method(site: str | None, args: tuple[Any, ...]) -> blocks.Run | None:
    """None for an unobserved class that shares a base with an observed one."""
    receiver = args[0] if args else None
    cls = receiver if issubclass(type(receiver), type) else type(receiver)
    agent = origin.name_of(receiver) or getattr(cls, "__otelctx_agent__", None)
    return blocks.Run(agent, site, id(receiver)) if agent else None


def _name_object(target: object, cls: type, agent: str) -> None:
    """A client is found on the stack when it sends. A graph is not: it sends from other tasks and threads.

    So entry points are wrapped too. That is done on the class, which leaves the object fit to copy and pickle.
    """
    origin.name_client(target, agent)
    for method in _methods(cls):
        if method.kind or method.owner.__module__.partition(".")[0] in sys.stdlib_module_names:
            continue
        public = method.name == "__call__" or not method.name.startswith("_")
        if method.name == "with_config":
            method.replace(_naming_copies(method.function))
        elif _ENTRY_POINT.fullmatch(method.name) or (public and method.is_users):
            method.replace(_wrapped(method.function, _begin_invocation, deferred.block_in_scope))


def _naming_copies(with_config: Function) -> Function:
    """LangGraph's `with_config` returns a copy of the graph."""

    @wraps(with_config)
    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        copy = with_config(self, *args, **kwargs)
        if (agent := origin.name_of(self)) and type(copy) is type(self):
            origin.name_client(copy, agent)
        return copy

    _wrappers.add(call)
    return call


def _begin_invocation(args: tuple[Any, ...]) -> blocks.Invocation | None:
    agent = origin.name_of(args[0]) if args else None
    return blocks.Invocation(agent) if agent else None


class _Method(NamedTuple):
    owner: type  # the class that defines it. It is wrapped there, so that overriding and `super()` work as before.
    name: str
    function: Function
    kind: Any  # `staticmethod`, `classmethod` or None
    assign: Callable[[object], None]

    @property
    def is_users(self) -> bool:
        return bool(origin.users_file(self.owner.__module__, _code(self.function).co_filename))

    def replace(self, wrapper: Function) -> None:
        self.assign(self.kind(wrapper) if self.kind else wrapper)


def _methods(cls: type) -> Iterator[_Method]:
    """Those not yet wrapped."""
    for owner in cls.__mro__:
        for name, member in list(vars(owner).items()):
            assign = partial(setattr, owner, name)
            # Other instrumentations patch with wrapt, whose wrappers lose `self` unless they stay outermost.
            while issubclass(type(member), wrapt.FunctionWrapper):
                assign, member = partial(setattr, member, "__wrapped__"), member.__wrapped__
            kind = type(member) if type(member) in (staticmethod, classmethod) else None
            function = member.__func__ if kind else member
            if type(function) is FunctionType and function not in _wrappers:
                yield _Method(owner, name, function, kind, assign)


def _code(function: Function) -> Any:
    return getattr(inspect.unwrap(function), "__code__", None) or getattr(function, "__code__", None)


def _definition(function: Function) -> str | None:
    """The file and first line of a function of the user's."""
    code = _code(function)
    file = code and origin.users_file(function.__module__ or "", code.co_filename)
    return f"{file}:{code.co_firstlineno}" if file else None


def _wrapped(function: Function, begin: Begin, in_scope: Callable[[Any, Within], Any] = deferred.in_scope) -> Function:
    # Frameworks decide how to call a function by its kind, so each kind gets a wrapper of its own kind.
    wrapper: Any
    if inspect.isasyncgenfunction(function):
        wrapper = _async_generator(function, begin)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator(function, begin)
    elif inspect.iscoroutinefunction(function):
        wrapper = _coroutine(function, begin, in_scope)
    else:
        wrapper = _plain(function, begin, in_scope)
    wraps(function)(wrapper)
    wrapper._otelctx = switch.TurnsOnWhenUnpickled()
    _wrappers.add(wrapper)
    return wrapper  # type: ignore[no-any-return]


def _plain(function: Function, begin: Begin, in_scope: Callable[[Any, Within], Any]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (block := begin(args)):
            return function(*args, **kwargs)
        with block as within, within:
            result = function(*args, **kwargs)
        # An async function under another decorator. `isinstance` would make a lazy object evaluate itself.
        if type(result) is CoroutineType:
            return _coroutine(lambda *_: result, begin, in_scope)(*args)
        return in_scope(result, within)

    return call


def _coroutine(function: Function, begin: Begin, in_scope: Callable[[Any, Within], Any]) -> Function:
    async def call(*args: Any, **kwargs: Any) -> Any:
        if not (block := begin(args)):
            return await function(*args, **kwargs)
        with block as within, within:
            result = await function(*args, **kwargs)
        return in_scope(result, within)

    return call


def _generator(function: Function, begin: Begin) -> Function:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        resume, value = inner.send, None
        with begin(args) or _UNOBSERVED as within:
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
        with begin(args) or _UNOBSERVED as within:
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
