"""Recent calls and threads, indexed, within a fixed size."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from xxhash import xxh3_64_intdigest

from otelctx.records.memory import Memo, Thread

TIP_BYTES = 128 * 2**20  # for the latest call of each thread
PAST_BYTES = 16 * 2**20  # for calls that have a successor
THREADS = 20_000
_MEMO_BYTES, _MESSAGE_BYTES = 6_000, 600
_PER_KEY = 4


def key(*parts: object) -> int:
    return xxh3_64_intdigest(repr(parts).encode()) >> 1


class _Shelf:
    """Memos from oldest to newest, with their estimated size."""

    def __init__(self, limit: int, evicted: Callable[[Memo], None]) -> None:
        self.memos: OrderedDict[str, Memo] = OrderedDict()
        self._room, self._evicted = limit, evicted

    def put(self, memo: Memo) -> None:
        self.memos[memo.id] = memo
        self._room -= _size(memo)
        while self._room < 0 and len(self.memos) > 1:
            self._evicted(self.take(next(iter(self.memos))))

    def take(self, memo_id: str) -> Memo:
        memo = self.memos.pop(memo_id)
        self._room += _size(memo)
        return memo


def _size(memo: Memo) -> int:
    return _MEMO_BYTES + _MESSAGE_BYTES * len(memo.prompt.messages)


class Memory:
    def __init__(self) -> None:
        self._tips, self._past = _Shelf(TIP_BYTES, self._forget), _Shelf(PAST_BYTES, self._forget)
        self._index: dict[int, list[Memo]] = {}
        self._threads: OrderedDict[str, Thread] = OrderedDict()
        self._since_gap: set[str] | None = None

    def __contains__(self, memo_id: object) -> bool:
        return memo_id in self._tips.memos or memo_id in self._past.memos

    def add(self, memo: Memo, recalled: bool = False) -> None:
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
        self._tips.put(memo)

    def supersede(self, memo: Memo) -> None:
        if self.is_tip(memo):
            self._past.put(self._tips.take(memo.id))

    def is_tip(self, memo: Memo) -> bool:
        return memo.id in self._tips.memos

    def find(self, keys: Iterable[int]) -> list[Memo]:
        """For each key in turn, newest first."""
        return list({memo.id: memo for found in keys for memo in reversed(self._index.get(found, ()))}.values())

    def latest(self, *keys: int) -> Memo | None:
        """By the first key that has one."""
        for found in keys:
            if slot := self._index.get(found):
                return slot[-1]
        return None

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

    def _forget(self, memo: Memo) -> None:
        if self._since_gap:
            self._since_gap.discard(memo.id)
        for found in memo.keys:
            slot = self._index.pop(found, [memo])
            if len(slot) > 1 or slot[0] is not memo:
                self._index[found] = [other for other in slot if other is not memo]
