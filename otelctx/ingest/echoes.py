"""Recognise a call that a coding agent's own OpenTelemetry tells of, and that also arrives in another way.

The event, the span, the agent's log and the proxy share no id. They do agree on the prompt's tokens and the read, and
their times overlap. Two records that came the same way are never one call, however alike.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from otelctx.records.call import Call, Usage
from otelctx.records.logs import EVENT_ID, SPAN_ID
from otelctx.records.stored import StoredCall

REMEMBERED = 20_000  # sizes of prompt; more than can await one commit
MOST_ALIKE = 100  # calls of one size
LAG = 5  # seconds; a log may stamp a call just after it has ended
LONGEST_CALL = 900  # seconds


class _Told(NamedTuple):
    id: str
    started: float
    ended: float


def signal_of(call_id: str | None) -> str | None:
    """None for a call that is not from an agent's own OpenTelemetry."""
    return next((prefix for prefix in (EVENT_ID, SPAN_ID) if call_id and call_id.startswith(prefix)), None)


class Echoes:
    def __init__(self, of_size: Callable[[int, float, float], list[StoredCall]]) -> None:
        # Whether the store may hold such calls. Until it does, an import is spared a query for each of its own.
        self.in_use = False
        self._of_size = of_size
        self._recent: OrderedDict[tuple[int, int], list[_Told]] = OrderedDict()

    def earlier(self, call: Call, call_id: str) -> str | None:
        """The id of an earlier record of this call. If there is none, the call is remembered."""
        signal = signal_of(call.response_id)
        if not (call.usage and call.started and (signal or call.origin.via in ("log", "proxy"))):
            return None
        self.in_use |= bool(signal)
        size, this = _size(call.usage), _Told(call_id, call.started, call.started + (call.duration or 0))
        others = [*self._recent.get(size, ()), *self._stored(size, this)] if self.in_use else []
        others = [it for it in others if signal_of(it.id) != signal and _overlap(it, this)]
        if others:
            return min(others, key=lambda it: abs(it.ended - this.ended)).id
        self._recent[size] = [*self._recent.pop(size, ())[-MOST_ALIKE:], this]
        if len(self._recent) > REMEMBERED:
            self._recent.popitem(last=False)
        return None

    def _stored(self, size: tuple[int, int], around: _Told) -> list[_Told]:
        found = self._of_size(size[0], around.started - LONGEST_CALL, around.ended + LAG)
        return [
            _Told(it.id, it.started, it.started + (it.duration or 0))
            for it in found
            if it.started and it.usage and _size(it.usage) == size
        ]


def _size(usage: Usage) -> tuple[int, int]:
    return usage.prompt, usage.read or 0


def _overlap(a: _Told, b: _Told) -> bool:
    return max(a.started, b.started) <= min(a.ended, b.ended) + LAG
