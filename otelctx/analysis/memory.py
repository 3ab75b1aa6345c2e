"""Recent calls and threads, indexed, within a fixed size."""

from collections import OrderedDict
from collections.abc import Iterable

from otelctx.providers.hashing import digest
from otelctx.records.memory import Memo, Thread

TIP_BYTES = 128 * 2**20  # for the latest call of each thread
PAST_BYTES = 16 * 2**20  # for calls that have a successor
THREADS = 20_000
_MEMO_BYTES, _MESSAGE_BYTES = 6_000, 600
_PER_KEY = 4


def key(*parts: object) -> int:
    return digest(repr(parts))


class _Shelf:
    """Memos from oldest to newest, with their estimated size."""

    def __init__(self, limit: int) -> None:
        self.memos: OrderedDict[str, Memo] = OrderedDict()
        self._room = limit

    def put(self, memo: Memo) -> list[Memo]:
        """Returns those that no longer fit."""
        self.memos[memo.id] = memo
        self._room -= self._size(memo)
        evicted = []
        while self._room < 0 and len(self.memos) > 1:
            evicted.append(self.take(next(iter(self.memos))))
        return evicted

    def take(self, memo_id: str) -> Memo:
        memo = self.memos.pop(memo_id)
        self._room += self._size(memo)
        return memo

    @staticmethod
    def _size(memo: Memo) -> int:
        return _MEMO_BYTES + _MESSAGE_BYTES * len(memo.prompt.messages)


class Memory:
    def __init__(self) -> None:
        self._tips, self._past = _Shelf(TIP_BYTES), _Shelf(PAST_BYTES)
        self._index: dict[int, list[Memo]] = {}
        self._threads: OrderedDict[str, Thread] = OrderedDict()
        self._since_gap: set[str] | None = None

    def __contains__(self, memo_id: str) -> bool:
        return memo_id in self._tips.memos or memo_id in self._past.memos

    def add(self, memo: Memo, recalled: bool = False) -> None:
        if memo.id in self:
            return
        for found in memo.keys:
            slot = self._index.setdefault(found, [])
            # What another process saw is not always newer than what this one has.
            older = recalled and slot and (slot[-1].started or 0) > (memo.started or 0)
            slot.insert(-1 if older else len(slot), memo)
            del slot[:-_PER_KEY]
        if self._since_gap is not None and not recalled:
            self._since_gap.add(memo.id)
        self._forget(self._tips.put(memo))

    def supersede(self, memo: Memo) -> None:
        if self.is_tip(memo):
            self._forget(self._past.put(self._tips.take(memo.id)))

    def is_tip(self, memo: Memo) -> bool:
        return memo.id in self._tips.memos

    def find(self, keys: Iterable[int]) -> list[Memo]:
        """For each key in turn, newest first."""
        return list({memo.id: memo for found in keys for memo in reversed(self._index.get(found, ()))}.values())

    def latest(self, *keys: int) -> Memo | None:
        """By the first key that has one."""
        return next((slot[-1] for found in keys if (slot := self._index.get(found))), None)

    def mark_gap(self) -> None:
        self._since_gap = set()

    def before_gap(self, memo: Memo) -> bool:
        return self._since_gap is not None and memo.id not in self._since_gap

    def thread(self, thread_id: str) -> Thread | None:
        return self._threads.get(thread_id)

    def keep(self, thread: Thread) -> None:
        self._threads[thread.id] = thread
        self._threads.move_to_end(thread.id)
        if len(self._threads) > THREADS:
            self._threads.popitem(last=False)

    def _forget(self, memos: list[Memo]) -> None:
        for memo in memos:
            if self._since_gap:
                self._since_gap.discard(memo.id)
            for found in memo.keys:
                if slot := [other for other in self._index.get(found, ()) if other is not memo]:
                    self._index[found] = slot
                else:
                    self._index.pop(found, None)
