"""Work out who is making a call, from the scope, the stack and the current span."""

import os
import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import PurePath
from types import FrameType

from otelctx.instrumentation.scope import Scope, task_id
from otelctx.instrumentation.tasks import awaiting_frames
from otelctx.records.exchange import Origin
from otelctx.records.tags import Tags, picked

_INSTALLED = {"site-packages", "dist-packages"}
# Beyond these, the stack shows who started the event loop, not who made the call.
_EVENT_LOOP = {"asyncio.events", "asyncio.base_events", "asyncio.runners", "trio._core._run"}
# Where SDK clients keep the part that sends, which their copies (`with_options`) and async twins share.
_SENDERS = ("_client", "_api_client")
# By package. The plan has words for each, in `analysis.plan.frameworks`.
_FRAMEWORKS = {
    "agents": "OpenAI Agents",
    "dspy": "DSPy",
    "langchain_core": "LangChain",
    "litellm": "LiteLLM",
    "pydantic_ai": "Pydantic AI",
}

latest: ContextVar[Origin | None] = ContextVar("otelctx_latest", default=None)  # of this thread's or task's last call

_adopted: set[str] = set()
_agents: dict[int, str | None] = {}  # by the id of a client or class; None for a sender that several agents share


def origin(scope: Scope, skipped_frames: int = 0, tag_keys: Sequence[str] = ()) -> Origin:
    site, agent, framework = _from_stack(sys._getframe(1 + skipped_frames))
    return Origin(
        agent=agent or scope.agent or "default",
        conversation=scope.conversation,
        run=scope.run or task_id(),
        compacting=scope.compacting,
        call_site=site or scope.site,
        framework=framework,
        span=_callers_span(),
        tags=_from_baggage(tag_keys) | (scope.tags or {}),
    )


def call_site() -> str | None:
    return _from_stack(sys._getframe(1))[0]


def name_of(owner: object) -> str | None:
    return _agents.get(id(owner)) or _agents.get(id(type(owner)))


def name_client(client: object, agent: str) -> None:
    _name(client, agent)
    for attribute in _SENDERS:
        if (sender := getattr(client, "__dict__", {}).get(attribute)) is not None:
            _name(sender, agent if _agents.get(id(sender), agent) == agent else None)


def _name(owner: object, agent: str | None) -> None:
    with suppress(TypeError):  # it cannot be weakly referenced
        if id(owner) not in _agents:
            weakref.finalize(owner, _agents.pop, id(owner), None)
        _agents[id(owner)] = agent


def adopt(module: str) -> None:
    """Count a module's package as the user's own code, even if it is installed."""
    if (package := _package(module)) not in _adopted:
        _adopted.add(package)
        users_file.cache_clear()


def _package(module: str) -> str:
    """Each otelctx module counts as a package, or observing the demo's agents would make the hooks user code too."""
    return module if module.startswith("otelctx.") else module.partition(".")[0]


@lru_cache(maxsize=4096)
def users_file(module: str, filename: str) -> str | None:
    """How to show the file, if it holds the user's code and not a library's."""
    path = PurePath(filename)
    installed = _INSTALLED.intersection(path.parts) or filename.startswith((os.__file__[: -len("os.py")], "<frozen"))
    if _package(module) not in _adopted and (installed or module.partition(".")[0] == "otelctx"):
        return None
    with suppress(OSError, ValueError):
        return str(path.relative_to(os.getcwd()))  # noqa: PTH109
    return filename


def _from_stack(frame: FrameType | None) -> tuple[str | None, str | None, str | None]:
    """The nearest line of the user's code. On the way to it, the nearest named client and the furthest framework."""
    agent = framework = None
    while frame and (module := frame.f_globals.get("__name__") or "") not in _EVENT_LOOP:
        code = frame.f_code
        if file := users_file(module, code.co_filename):
            return f"{file}:{frame.f_lineno}", agent, framework
        if _agents and not agent and code.co_argcount and code.co_varnames[0] == "self":
            agent = name_of(frame.f_locals.get("self"))
        framework, frame = _framework(module) or framework, frame.f_back
    for waiter in awaiting_frames():
        if file := users_file(module := waiter.f_globals.get("__name__") or "", waiter.f_code.co_filename):
            return f"{file}:{waiter.f_lineno}", agent, framework
        framework = _framework(module) or framework
    return None, agent, framework


@lru_cache(maxsize=4096)
def _framework(module: str) -> str | None:
    return _FRAMEWORKS.get(module.partition(".")[0])


def _from_baggage(keys: Sequence[str]) -> Tags:
    get_all = keys and getattr(sys.modules.get("opentelemetry.baggage"), "get_all", None)
    return picked(keys, get_all()) if get_all else {}


def _callers_span() -> tuple[int, int, int] | None:
    if not (current_span := getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)):
        return None
    span = current_span()
    tracer = getattr(getattr(span, "instrumentation_scope", None), "name", "")
    # The Anthropic SDK makes its own span for the call current while it sends.
    from_sdk = tracer.startswith("com.anthropic.") and span.kind.name == "CLIENT"
    context = span.parent if from_sdk else span.get_span_context()
    return (context.trace_id, context.span_id, int(context.trace_flags)) if context and context.is_valid else None
