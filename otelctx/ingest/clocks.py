"""How far each host's clock is behind the others', going by cause and effect.

    host A   call 1 ends at 12:00:05
    host B   call 2 carries the reply of call 1, and starts at 12:00:02

So B is at least 3 s behind A, and all its calls are ordered as if made that much later. That also places those that
carry no reply, such as a summariser's. Clocks that agree show no such thing, and their times are left as they are.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from math import inf
from typing import NamedTuple

from otelctx.ingest.turns import CLOCK_SKEW, REMEMBERED
from otelctx.records.call import Call
from otelctx.records.exchange import CompactionNote

_ROUNDS = 4  # the longest chain of hosts, each behind the last, that is followed
_MOMENT = 0.001  # seconds, so that an effect comes after its cause and not with it

Record = Call | CompactionNote


class _Reply(NamedTuple):
    host: str
    ended: float
    marks: tuple[int, ...]


class _Lag(NamedTuple):
    seconds: float  # from an effect's start to its cause's end; below zero where the clocks agree
    key: Hashable  # of the reply that showed it


class Clocks:
    def __init__(self) -> None:
        # None for a key that two calls gave, as a stock reply is: which of them a request carries is unknown.
        self._replies: OrderedDict[Hashable, _Reply | None] = OrderedDict()
        self._lags: OrderedDict[tuple[str, str], _Lag] = OrderedDict()  # by the hosts of cause and effect

    def add(self, record: Record, gives: Iterable[Hashable]) -> None:
        if not (isinstance(record, Call) and record.origin.host and record.started and record.seen):
            return
        reply = _Reply(record.origin.host, record.started + (record.duration or 0), record.reply.marks)
        quoted = set(chain.from_iterable(record.quotes.values()))
        original = [mark for mark in reply.marks if mark not in quoted]
        for key in {*gives, *original[:1]}:
            self._replies[key] = None if key in self._replies else reply
        while len(self._replies) > REMEMBERED:
            self._replies.popitem(last=False)

    def compare(self, record: Record, needs: Iterable[Hashable]) -> None:
        """Learn from the replies that a call carries, as far as they have been added."""
        if not (isinstance(record, Call) and (host := record.origin.host) and (started := record.started)):
            return
        for key in chain(needs, self._quoted(record)):
            reply = self._replies.get(key)
            if reply and reply.host != host and abs(seconds := reply.ended - started) <= CLOCK_SKEW:
                if seconds > self._lag(reply.host, host):
                    self._lags[reply.host, host] = _Lag(seconds, key)
                if seconds + self._lag(host, reply.host) > 0:  # each cannot be behind the other: a clock was set
                    del self._lags[host, reply.host]
        while len(self._lags) > REMEMBERED:
            self._lags.popitem(last=False)

    def behind(self) -> dict[str | None, float]:
        """Seconds, by host."""
        lags = [(hosts, self._lag(*hosts)) for hosts in self._lags]
        behind: dict[str | None, float] = {}
        for (ahead, host), seconds in lags * _ROUNDS:
            if (least := behind.get(ahead, 0) + seconds + _MOMENT) > behind.get(host, 0):
                behind[host] = min(least, CLOCK_SKEW)
        return behind

    def _lag(self, ahead: str, host: str) -> float:
        """It no longer counts once the reply that showed it has turned out to be a stock one."""
        lag = self._lags.get((ahead, host))
        if lag is None or (lag.key in self._replies and self._replies[lag.key] is None):
            return -inf
        return lag.seconds

    def _quoted(self, call: Call) -> Iterator[int]:
        """Keys for the replies that it holds as text, as the call after a summary does, or as a provider's summary."""
        for marks in map(set, call.quotes.values()):
            yield from (mark for mark in marks if (reply := self._replies.get(mark)) and marks.issuperset(reply.marks))
        for message in call.prompt.messages:
            yield from (block.ref for block in message.blocks if block.kind == "summary" and block.ref)
            if message.from_model:
                break  # a provider's summary replaces the turns before it
