"""The stretches of the user's code that otelctx is told about: a run, a conversation, a compaction.

They are classes because `contextlib.contextmanager` writes to an exception that passes through, and not all allow it.
"""

import time

from otelctx.instrumentation import scope, switch
from otelctx.instrumentation.origin import latest, origin
from otelctx.instrumentation.scope import Block, Within
from otelctx.records.exchange import CompactionNote


class Run(Block):
    """One invocation of an observed function, which enters the `Within` whenever its own code runs."""

    def __init__(self, agent: str, site: str | None, instance: int | None) -> None:
        self._instance = instance
        self._agent = agent
        self._site = site

    def __enter__(self) -> Within:
        outer = scope.current()
        inner = outer._replace(agent=self._agent, site=self._site)
        strand = scope.strand()
        # An agent's own helpers, and whatever it calls to compact, are part of the run that they serve.
        if outer.compacting or (outer.agent, outer.strand) == (self._agent, strand):
            return Within(inner)
        # So are an object's methods, called one after another: `step()`, then `compact()`.
        run = f"{strand}-{self._instance:x}" if self._instance else scope.new_id()
        return Within(inner._replace(run=run, strand=strand, block=self))

    def __exit__(self, *_: object) -> None:
        self.open = False
        if session := switch.session:
            session.ran(self._agent)


class _Amendment(Block):
    def _apply(self, **changes: object) -> None:
        self._outer = outer = scope.current()
        self._inner = outer._replace(block=outer.block or self, **changes)  # type: ignore[arg-type]
        self._within = Within(self._inner)
        self._within.__enter__()
        self.open = True

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.open = False
        self._within.__exit__(failure)


class Conversation(_Amendment):
    def __init__(self, id: object) -> None:
        self._id = None if id is None else str(id) or None

    def __enter__(self) -> None:
        self._apply(conversation=self._id)


class Compaction(_Amendment):
    def __init__(self, trigger: str | None) -> None:
        self._trigger = None if trigger is None else str(trigger)

    def __enter__(self) -> None:
        self._start = time.perf_counter()
        outer, last = scope.current(), latest.get()
        if not outer.run and last and last.conversation == outer.conversation:
            # A loop that calls an observed step, and compacts between steps.
            self._apply(compacting=True, run=last.run, agent=last.agent)
        else:
            self._apply(compacting=True, run=outer.run or scope.strand())

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        super().__exit__(failure)
        # One compactor that calls another makes one compaction.
        if (session := switch.session) and not (self._outer.compacting or self._outer.ours):
            with session.guard:
                duration = time.perf_counter() - self._start
                failed = failure is not None
                session.submit(
                    CompactionNote(
                        origin(self._inner), time.time(), failed=failed, trigger=self._trigger, duration=duration
                    )
                )
