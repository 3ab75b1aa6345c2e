"""Recent calls and threads, indexed, within a fixed size."""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Protocol

from xxhash import xxh3_64_intdigest

from otelctx.records.events import Alert
from otelctx.records.state import Branch, CallState

TIP_BYTES = 128 * 2**20  # for the latest call of each thread
PAST_BYTES = 16 * 2**20  # for calls that have a successor
THREADS = 20_000
_MEMO_BYTES, _MESSAGE_BYTES = 6_000, 600
_PER_KEY = 4


class StateStore(Protocol):
    """What other processes, and earlier runs, have seen."""

    def recall(
        self, keys: Sequence[int], branch_ids: Sequence[str], held: Container[str], /
    ) -> tuple[list[CallState], list[Branch]]:
        """The latest call for each key, unless its id is `held` already, with its branch and the branches named."""

    def open_alerts(self) -> list[Alert]: ...


def key(*parts: object) -> int:
    return xxh3_64_intdigest(repr(parts).encode()) >> 1


class _Shelf:
    """Memos from oldest to newest, each with its estimated size."""

    def __init__(self, limit: int, evicted: Callable[[CallState], None]) -> None:
        self.memos: OrderedDict[str, tuple[CallState, int]] = OrderedDict()
        self._room, self._evicted = limit, evicted

    def put(self, memo: CallState, size: int) -> None:
        self._room -= size
        while self._room < 0 and self.memos:
            oldest, freed = self.memos.popitem(False)[1]
            self._room += freed
            self._evicted(oldest)
        self.memos[memo.id] = memo, size

    def pass_on(self, memo_id: str, other: "_Shelf") -> None:
        if held := self.memos.pop(memo_id, None):
            self._room += held[1]
            other.put(*held)


class Memory:
    def __init__(self) -> None:
        self._tips, self._past = _Shelf(TIP_BYTES, self._forget), _Shelf(PAST_BYTES, self._forget)
        self._index: dict[int, list[CallState]] = {}
        self._threads: OrderedDict[str, Branch] = OrderedDict()
        self._since_gap: set[str] | None = None

    def __contains__(self, memo_id: object) -> bool:
        return memo_id in self._tips.memos or memo_id in self._past.memos

    def add(self, memo: CallState, supersedes: CallState | None = None, recalled: bool = False) -> None:
        if supersedes:
            self._tips.pass_on(supersedes.id, self._past)
        if memo.id in self:
            return
        for found in memo.keys:
            if not (slot := self._index.get(found)):
                self._index[found] = [memo]
                continue
            # What another process saw is not always newer than what this one has.
            older = recalled and (slot[-1].started or 0) > (memo.started or 0)
            slot.insert(-1 if older else len(slot), memo)
            del slot[:-_PER_KEY]
        if self._since_gap is not None and not recalled:
            self._since_gap.add(memo.id)
        self._tips.put(memo, _MEMO_BYTES + _MESSAGE_BYTES * len(memo.prompt.messages))

    def is_tip(self, memo: CallState) -> bool:
        return memo.id in self._tips.memos

    def find(self, keys: Iterable[int]) -> list[CallState]:
        """For each key in turn, newest first."""
        return list({memo.id: memo for found in keys for memo in reversed(self._index.get(found, ()))}.values())

    def latest(self, *keys: int) -> CallState | None:
        """By the first key that has one."""
        for found in keys:
            if slot := self._index.get(found):
                return slot[-1]
        return None

    def mark_gap(self) -> None:
        self._since_gap = set()

    def before_gap(self, memo: CallState) -> bool:
        return self._since_gap is not None and memo.id not in self._since_gap

    def thread(self, thread_id: str) -> Branch | None:
        return self._threads.get(thread_id)

    def keep(self, thread: Branch) -> None:
        self._threads[thread.id] = thread
        self._threads.move_to_end(thread.id)
        if len(self._threads) > THREADS:
            self._threads.popitem(last=False)

    def _forget(self, memo: CallState) -> None:
        if self._since_gap:
            self._since_gap.discard(memo.id)
        for found in memo.keys:
            slot = self._index.pop(found, [memo])
            if len(slot) > 1 or slot[0] is not memo:
                self._index[found] = [other for other in slot if other is not memo]
