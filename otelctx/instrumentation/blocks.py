"""The stretches of the user's code that otelctx is told about: a run, a conversation, tags, a compaction.

They are classes because `contextlib.contextmanager` sets `__traceback__` on an exception that passes through it, which
fails if the exception is frozen.
"""

import time
from contextlib import suppress

from otelctx.instrumentation import lifecycle, scope, switch
from otelctx.instrumentation.origin import call_site, latest, origin
from otelctx.instrumentation.scope import CodeBlock, Within
from otelctx.records.exchange import CompactionNote
from otelctx.records.tags import as_text


class Run(CodeBlock):
    """One invocation of an observed function, which enters the `Within` whenever its own code runs."""

    def __init__(self, agent: str, site: str | None, instance: int | None) -> None:
        self._instance = instance
        self._agent = agent
        self._site = site

    def __enter__(self) -> Within:
        outer = scope.current()
        self._outermost = not (outer.agent or outer.internal)
        inner = outer._replace(agent=self._agent, site=self._site)
        task = scope.task_id()
        # An agent's own helpers, and whatever it calls to compact, are part of the run that they serve.
        if outer.compacting or (outer.agent, outer.task) == (self._agent, task):
            return Within(inner)
        # So are an object's methods, called one after another: `step()`, then `compact()`.
        run = f"{task}-{self._instance:x}" if self._instance else scope.new_id()
        return Within(inner._replace(run=run, task=task, block=self))

    def __exit__(self, *_: object) -> None:
        self.open = False
        if session := switch.session:
            session.ran(self._agent)
            if self._outermost:
                lifecycle.returning()


class Invocation(CodeBlock):
    """One call to a named object, such as a graph's `ainvoke`. It names the agent, and stays in the caller's run."""

    def __init__(self, agent: str) -> None:
        self._agent = agent

    def __enter__(self) -> Within:
        outer, site = scope.current(), None
        self._outermost = not (outer.agent or outer.internal)
        if session := switch.session:
            with session.guard:
                site = call_site()
        run = outer.run or scope.task_id()
        return Within(outer._replace(agent=self._agent, site=site or outer.site, run=run, block=self))

    def __exit__(self, *_: object) -> None:
        self.open = False
        if self._outermost:
            lifecycle.returning()


class _WithBlock(CodeBlock):
    """Changes some fields of the scope for the length of a `with` block."""

    def _apply(self, **changes: object) -> None:
        self._outer = outer = scope.current()
        self._inner = outer._replace(block=outer.block or self, **changes)  # type: ignore[arg-type]
        self._within = Within(self._inner)
        self._within.__enter__()
        self.open = True

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.open = False
        self._within.__exit__(failure)


class Conversation(_WithBlock):
    def __init__(self, id: object) -> None:
        self._id = None if id is None else str(id) or None

    def __enter__(self) -> None:
        self._apply(conversation=self._id)


class Tagged(_WithBlock):
    def __init__(self, tags: dict[str, object]) -> None:
        self._tags = dict.fromkeys(tags, "")
        for key, value in tags.items():
            with suppress(Exception):  # a value that cannot be made text is no tag, and no reason to fail the call
                self._tags[key] = as_text(value)

    def __enter__(self) -> None:
        self._apply(tags=(scope.current().tags or {}) | self._tags)


class CompactionBlock(_WithBlock):
    def __init__(self, trigger: str | None) -> None:
        self._trigger = None if trigger is None else str(trigger)

    def __enter__(self) -> None:
        self._start = time.perf_counter()
        outer, last = scope.current(), latest.get()
        if not outer.run and last and last.conversation == outer.conversation:
            # A loop that calls an observed step, and compacts between steps.
            self._apply(compacting=True, run=last.run, agent=last.agent)
        else:
            self._apply(compacting=True, run=outer.run or scope.task_id())

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        super().__exit__(failure)
        # One compactor that calls another makes one compaction.
        if (session := switch.session) and not (self._outer.compacting or self._outer.internal):
            with session.guard:
                duration = time.perf_counter() - self._start
                failed = failure is not None
                session.note(
                    CompactionNote(
                        origin(self._inner), time.time(), failed=failed, trigger=self._trigger, duration=duration
                    )
                )
