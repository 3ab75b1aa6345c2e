"""Why the prompt cache missed, where, what it cost and how to fix it."""

# Each function imports what it needs, so that importing this package costs nothing.

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

if TYPE_CHECKING:
    from otelctx.records.events import Alert

__all__ = ["Alert", "compaction", "conversation", "flush", "instrument", "observe", "tags", "uninstrument"]

_T = TypeVar("_T")


@overload
def observe(*, agent: str | None = None) -> Callable[[_T], _T]: ...
@overload
def observe(target: _T, /, *, agent: str | None = None) -> _T: ...
def observe(target: Any = None, /, *, agent: str | None = None) -> Any:
    """Observe every model call in this process, and name the agent for those that `target` makes.

    `target` is a function, a class, or an object such as a client or a graph. The last two come back as they are.
    """
    if _disabled():
        return partial(observe, agent=agent) if target is None else target
    from otelctx.instrumentation import observing, switch

    switch.ensure_on()
    name = None if agent is None else str(agent)
    return partial(observe, agent=name) if target is None else observing.observed(target, name)


def instrument(
    *, tracer_provider: Any = None, meter_provider: Any = None, logger_provider: Any = None, **settings: Any
) -> None:
    """Observe every model call in this process, with these settings in place of any given before.

    Raises `ValueError` for an unknown setting or a bad value.
    """
    from otelctx.instrumentation import switch

    switch.turn_on(
        settings, tracer_provider=tracer_provider, meter_provider=meter_provider, logger_provider=logger_provider
    )


def uninstrument() -> None:
    """Record the calls seen so far, and stop observing."""
    from otelctx.instrumentation import switch

    switch.turn_off()


def conversation(id: object) -> AbstractContextManager[None]:
    """Give the calls in this block a real conversation id. Without one, otelctx infers which calls belong together."""
    if _disabled():
        return nullcontext()
    from otelctx.instrumentation import blocks

    return blocks.Conversation(id)


def tags(**tags: object) -> AbstractContextManager[None]:
    """Label the calls in this block, as with `tenant="acme"`. A value is stored as text, and None takes a tag off."""
    if _disabled():
        return nullcontext()
    from otelctx.instrumentation import blocks

    return blocks.Tagged(tags)


def compaction(trigger: str | None = None) -> AbstractContextManager[None]:
    """Mark this block as the agent's own compactor. If the block raises, the compaction counts as failed."""
    if _disabled():
        return nullcontext()
    from otelctx.instrumentation import blocks

    return blocks.CompactionBlock(trigger)


def flush(timeout: float = 30.0) -> bool:
    """Wait until every finished call is stored and exported.

    Returns False if `timeout` seconds were not enough, or if calls since the last flush were dropped or not stored.
    """
    from otelctx.instrumentation import switch

    return switch.flush(timeout)


def _disabled() -> bool:
    from otelctx import settings

    return settings.is_disabled()


if not TYPE_CHECKING:

    def __getattr__(name):
        if name != "Alert":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from otelctx.records.events import Alert

        return Alert
