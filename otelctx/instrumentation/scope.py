"""What the code around a call has said about it: its agent, conversation and tags, and whether it is compacting."""

import asyncio
import os
import threading
from contextvars import ContextVar
from typing import Any, NamedTuple

from otelctx.records.tags import Tags


class CodeBlock:
    """An observed function or a `with` block. Threads that it starts share its scope only while it is open."""

    open = True


class Scope(NamedTuple):
    agent: str | None = None
    conversation: str | None = None
    tags: Tags | None = None
    run: str | None = None
    task: str | None = None  # the asyncio task or the thread in which the run began
    compacting: bool = False
    site: str | None = None  # stands in for the call site when the stack does not show it
    block: CodeBlock | None = None
    internal: bool = False  # on one of otelctx's own threads, whose calls are not observed


EMPTY = Scope()
INTERNAL = Scope(internal=True, block=CodeBlock())

active: ContextVar[Scope | None] = ContextVar("otelctx_scope", default=None)


def current() -> Scope:
    if scope := active.get():
        return scope
    # A thread that outlives the block that started it may be serving anyone by now.
    inherited: Scope = getattr(threading.current_thread(), "_otelctx_scope", EMPTY)
    return inherited if inherited.block and inherited.block.open else EMPTY


def pass_to(thread: threading.Thread) -> None:
    if (scope := current()).block:
        vars(thread)["_otelctx_scope"] = scope


class Within:
    """Applies a scope, and may be entered again: a generator's scope holds only while the generator runs."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __enter__(self) -> None:
        self._outer = active.get()
        active.set(self._scope)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        inner = active.get() or EMPTY
        if failure is GeneratorExit and inner.block is not self._scope.block:
            return  # the garbage collector is closing this in the middle of someone else's code
        self._scope = inner
        # Not `reset`, which raises if a generator is resumed in another context.
        active.set(self._outer)


def new_id() -> str:
    return os.urandom(8).hex()


def task_id() -> str:
    """An id for the current asyncio task, else the current thread. Unlike Python's own ids, it is never reused."""
    owner: Any = (asyncio._get_running_loop() and asyncio.current_task()) or threading.current_thread()
    if not hasattr(owner, "_otelctx_task_id"):
        owner._otelctx_task_id = new_id()
    return f"{owner._otelctx_task_id}-{os.getpid()}"
