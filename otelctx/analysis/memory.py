"""Recent calls and branches, indexed, within a fixed size."""

from collections import OrderedDict
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import islice
from typing import Protocol, TypeVar, cast

from xxhash import xxh3_64_intdigest

from otelctx.records.events import Alert
from otelctx.records.state import Branch, CallState, Lesson

L = TypeVar("L", bound=Lesson)

TIP_BYTES = 128 * 2**20  # for the latest call of each branch
PAST_BYTES = 16 * 2**20  # for calls that have a successor
BRANCHES = LESSONS = 20_000
_STATE_BYTES, _MESSAGE_BYTES = 6_000, 600
_PER_KEY = 4  # calls kept under one key, since interleaved conversations share some


class StateStore(Protocol):
    """What other processes, and earlier runs, have seen."""

    def recall(
        self, keys: Sequence[int], branch_ids: Sequence[str], held: Container[str], /
    ) -> tuple[list[CallState], list[Branch]]:
        """The latest call for each key, unless its id is `held` already, with its branch and the branches named."""

    def lesson(self, id: str, kind: type[L], /) -> L | None: ...

    def open_alerts(self) -> list[Alert]: ...


def key(*parts: object) -> int:
    return xxh3_64_intdigest(repr(parts).encode()) >> 1


def hex_key(*parts: object) -> str:
    """For the ids of branches, problems and calls. They are stored, so it must never change."""
    return f"{key(*parts):016x}"


class _Shelf:
    """States from oldest to newest, each with its estimated size."""

    def __init__(self, limit: int, evicted: Callable[[CallState], None]) -> None:
        self.states: OrderedDict[str, tuple[CallState, int]] = OrderedDict()
        self.size, self._limit, self._evicted = 0, limit, evicted

    def put(self, state: CallState, size: int) -> None:
        self.shrink(self._limit - size)
        self.states[state.id] = state, size
        self.size += size

    def shrink(self, size: int) -> None:
        while self.size > size and self.states:
            oldest, freed = self.states.popitem(False)[1]
            self.size -= freed
            self._evicted(oldest)

    def pass_on(self, call_id: str, other: "_Shelf") -> None:
        if held := self.states.pop(call_id, None):
            self.size -= held[1]
            other.put(*held)


class Memory:
    def __init__(self, store: StateStore | None = None) -> None:
        self._store = store
        self.isolation = 0  # of the call in hand. Keys are mixed with it, so it finds only calls with the same one.
        self._tips, self._past = _Shelf(TIP_BYTES, self._forget), _Shelf(PAST_BYTES, self._forget)
        self._index: dict[int, list[CallState]] = {}
        self._branches: OrderedDict[str, Branch] = OrderedDict()
        self._lessons: dict[str, Lesson] = {}
        self._since_gap: set[str] | None = None

    def __contains__(self, call_id: object) -> bool:
        return call_id in self._tips.states or call_id in self._past.states

    @property
    def size(self) -> int:
        """An estimate of the bytes that its calls take."""
        return self._tips.size + self._past.size

    def forget_half(self) -> None:
        for shelf in self._tips, self._past:
            shelf.shrink(shelf.size // 2)

    def add(self, state: CallState, supersedes: CallState | None = None, recalled: bool = False) -> None:
        if supersedes:
            self._tips.pass_on(supersedes.id, self._past)
        if state.id in self:
            return
        for found in state.keys:
            if not (slot := self._index.get(found)):
                self._index[found] = [state]
                continue
            # What another process saw is not always newer than what this one has.
            older = recalled and (slot[-1].started or 0) > (state.started or 0)
            slot.insert(-1 if older else len(slot), state)
            del slot[:-_PER_KEY]
        if self._since_gap is not None and not recalled:
            self._since_gap.add(state.id)
        self._tips.put(state, _STATE_BYTES + _MESSAGE_BYTES * len(state.prompt.messages))

    def is_tip(self, state: CallState) -> bool:
        return state.id in self._tips.states

    def find(self, keys: Iterable[int]) -> list[CallState]:
        """For each key in turn, newest first."""
        slots = [self._index.get(found ^ self.isolation, ()) for found in keys]
        return list({state.id: state for slot in slots for state in reversed(slot)}.values())

    def latest(self, *keys: int) -> CallState | None:
        """By the first key that has one."""
        for found in keys:
            if slot := self._index.get(found ^ self.isolation):
                return slot[-1]
        return None

    def recall(self, *keys: int) -> CallState | None:
        """Like `latest`, but asks the store if this process has none."""
        if not self.latest(*keys):
            self.fetch(keys)
        return self.latest(*keys)

    def fetch(self, keys: Sequence[int], branch_ids: Sequence[str] = ()) -> None:
        """Bring in what the store has under these keys."""
        if not self._store or not (keys or branch_ids):
            return
        states, branches = self._store.recall([found ^ self.isolation for found in keys], branch_ids, self)
        for branch in branches:
            ours = self.branch(branch.id)
            if not ours or ours.version < branch.version:
                self.keep(branch)
        for state in states:
            self.add(state, recalled=True)
            if (own := self.branch(state.branch)) and own.calls > state.turn + 1:  # another call has gone on from it
                self._tips.pass_on(state.id, self._past)

    def lesson(self, kind: type[L], id: str, refresh: bool = False) -> L:
        """With `refresh`, it takes in what other processes have learnt since it was last asked for."""
        ours = cast("L | None", self._lessons.pop(id, None))
        stored = self._store.lesson(id, kind) if self._store and (refresh or not ours) else None
        self._lessons[id] = latest = max(filter(None, (ours, stored)), key=lambda it: it.version, default=kind(id=id))
        if len(self._lessons) > LESSONS:
            del self._lessons[next(iter(self._lessons))]
        return latest

    def mark_gap(self) -> None:
        self._since_gap = set()

    def before_gap(self, state: CallState) -> bool:
        return self._since_gap is not None and state.id not in self._since_gap

    def branch(self, branch_id: str) -> Branch | None:
        return self._branches.get(branch_id)

    def recent_branches(self, count: int) -> list[Branch]:
        return list(islice(reversed(self._branches.values()), count))

    def keep(self, branch: Branch) -> None:
        self._branches[branch.id] = branch
        self._branches.move_to_end(branch.id)
        if len(self._branches) > BRANCHES:
            self._branches.popitem(last=False)

    def _forget(self, state: CallState) -> None:
        if self._since_gap:
            self._since_gap.discard(state.id)
        for found in state.keys:
            slot = self._index.pop(found, [state])
            if len(slot) > 1 or slot[0] is not state:
                self._index[found] = [other for other in slot if other is not state]
