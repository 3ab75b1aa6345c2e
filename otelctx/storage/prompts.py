"""Prompts, kept as a tree of chunks that are named by their content, so that a call stores only what is new.

Messages are cut into runs where their own hashes say, not at fixed places. An append, an edit or a sliding window
therefore leaves most runs as they were. The list of runs is cut in the same way, until it is short.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from sqlite3 import Connection
from typing import TypeVar

from msgspec import Struct, msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otelctx.records.prompt import Block, Message, Prompt
from otelctx.records.state import CallState
from otelctx.storage.sql import AMONG, listed

T = TypeVar("T")

RUN = 8  # the usual length of a run
_THREADS = 100


class Tree(Struct, frozen=True, array_like=True, gc=False):
    tools: int
    system: int
    aside: int
    depth: int  # levels of chunks between `roots` and the messages
    roots: list[int]


class Packed(Struct, frozen=True, array_like=True, gc=False):
    memo: CallState
    tree: Tree | None = None  # the parts taken out of `memo.prompt`


class _Chunk(Struct, frozen=True, gc=False):
    items: Sequence[object]
    name: int
    data: bytes


_encode = msgpack.Encoder().encode
_packed = msgpack.Decoder(Packed).decode
_blocks = msgpack.Decoder(tuple[Block, ...]).decode
_messages = msgpack.Decoder(list[Message]).decode
_names = msgpack.Decoder(list[int]).decode


class Packer:
    """Remembers the runs of a few threads, since each one's next call will begin with them."""

    def __init__(self) -> None:
        self._latest: OrderedDict[str, list[_Chunk]] = OrderedDict()

    def pack(self, memo: CallState, chunks: dict[int, bytes]) -> Packed:
        """Move the bulk of the memo's prompt into `chunks`."""
        prompt = memo.prompt
        if not prompt.tools and not prompt.system and len(prompt.messages) <= RUN:
            return Packed(memo)

        def put(level: Iterable[_Chunk]) -> list[int]:
            named = [(chunk.name, chunk.data) for chunk in level]
            chunks.update(named)
            return [name for name, _ in named]

        roots, depth = put(self._messages(memo.branch, prompt.messages)), 0
        while len(roots) > RUN:
            roots, depth = put(map(_chunk, _runs(roots, roots))), depth + 1
        tools, system, aside = put(map(_chunk, (prompt.tools, prompt.system, prompt.aside)))
        bare = replace(prompt, tools=(), system=(), aside=(), messages=())
        return Packed(replace(memo, prompt=bare), Tree(tools, system, aside, depth, roots))

    def _messages(self, thread: str, messages: tuple[Message, ...]) -> list[_Chunk]:
        runs, start = [], 0
        for run in self._latest.pop(thread, [])[:-1]:  # the last ended only because the messages did
            if messages[start : start + len(run.items)] != run.items:
                break
            runs.append(run)
            start += len(run.items)
        rest = messages[start:]
        runs += map(_chunk, _runs(rest, [message.digest for message in rest]))
        self._latest[thread] = runs
        if len(self._latest) > _THREADS:
            self._latest.popitem(last=False)
        return runs


def _chunk(items: Sequence[object]) -> _Chunk:
    data = _encode(items)
    return _Chunk(items, xxh3_64_intdigest(data) >> 1, data)


def _runs(items: Sequence[T], hashes: list[int]) -> Iterator[Sequence[T]]:
    start = 0
    for end, value in enumerate(hashes, 1):
        if (value % RUN == 0 and end - start > 1) or end - start == 3 * RUN:
            yield items[start:end]
            start = end
    if start < len(items):
        yield items[start:]


def save(db: Connection, chunks: dict[int, bytes]) -> None:
    if chunks:
        absent = db.execute(
            "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM chunks WHERE chunks.id = value)",
            listed(chunks),
        )
        db.executemany("INSERT INTO chunks VALUES (?, ?)", [(name, chunks[name]) for (name,) in absent])


def unpack(db: Connection, data: bytes) -> CallState:
    packed = _packed(data)
    if (tree := packed.tree) is None:
        return packed.memo
    tools, system, aside, *runs = _load(db, [tree.tools, tree.system, tree.aside, *_levels(db, tree)[-1]])
    prompt: Prompt = replace(
        packed.memo.prompt,
        tools=_blocks(tools),
        system=_blocks(system),
        aside=_blocks(aside),
        messages=tuple(message for run in runs for message in _messages(run)),
    )
    return replace(packed.memo, prompt=prompt)


def chunks_of(db: Connection, data: bytes) -> list[int]:
    """Every chunk that a packed memo needs."""
    if (tree := _packed(data).tree) is None:
        return []
    return [tree.tools, tree.system, tree.aside, *(name for level in _levels(db, tree) for name in level)]


def _levels(db: Connection, tree: Tree) -> list[list[int]]:
    levels = [tree.roots]
    for _ in range(tree.depth):
        levels.append([name for chunk in _load(db, levels[-1]) for name in _names(chunk)])
    return levels


def _load(db: Connection, names: list[int]) -> list[bytes]:
    found = dict(db.execute(f"SELECT id, data FROM chunks WHERE id {AMONG}", listed(names)))
    return [found.get(name, b"") for name in names]  # a missing chunk fails to decode, and so shows as damage
