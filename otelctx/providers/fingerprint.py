"""Request bodies to `Prompt`s, parsing only the slices that have not been seen lately."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from otelctx.providers.bodies import Body, KnownRun
from otelctx.providers.contents import content_digest, reports_failure
from otelctx.providers.dialect import Dialect, Json, Piece, system_piece
from otelctx.providers.hashing import Hasher, weight
from otelctx.records.prompt import Block, Marker, Message, Prompt, message_digest

MEMORY = 32 * 2**20  # characters of recent text, in each of two generations
_SLICE_OVERHEAD = 600
_SKETCHED = 500  # shorter text is not worth recognising after an edit
# The kinds of block that get an outline, and the characters that are searched for fields.
_OUTLINED = {"system": 64_000, "tool": 8_000, "user": 8_000, "reminder": 2_000, "summary": 0, "summary_request": 0}
_SYSTEM_ROLES = ("system", "developer")
_CALL_IDS = ("id", "call_id", "toolUseId")
_URL = re.compile(rb'"(https?://[^"?]+)')
_URL_WITHIN = 200  # bytes; an image's data may be megabytes long
_LIFETIMES = {"5m": 300, "30m": 1_800, "1h": 3_600, "12h": 43_200}

_parse = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class _Slice(Struct, frozen=True, gc=False):
    """The tools, the system prompt or one message."""

    message: Message
    role: str
    aside: tuple[Block, ...]
    markers: tuple[tuple[int, str, str, Json], ...]  # the block's index, its path, the marker's key and value
    switches: tuple[str, ...]
    restarts: bool  # holds a provider's own summary
    texts: dict[int, str]


class _Generation(Struct):
    slices: dict[int, _Slice] = {}
    runs: dict[int, KnownRun[_Slice]] = {}
    texts: dict[int, str] = {}
    size: int = 0


class Fingerprinter:
    """Keeps recent text in memory, and only there, so that a change can be described to the character."""

    def __init__(self, hasher: Hasher) -> None:
        self._hasher = hasher
        self._young, self._old = _Generation(), _Generation()

    def forget(self) -> None:
        self._young, self._old = _Generation(), _Generation()

    def text_of(self, block: Block) -> str | None:
        return self._young.texts.get(block.digest) or self._old.texts.get(block.digest)

    def split(self, url: str, request: bytes) -> Body[_Slice]:
        if self._young.size > MEMORY:
            self._young, self._old = _Generation(), self._young
        return Body(url, request, self._young.runs)

    def prompt(
        self, body: Body[_Slice], dialect: Dialect, marker_key: str | None, lifetime: int
    ) -> tuple[Prompt, Json]:
        """With the settings that its blocks turn on. The server honours `marker_key`, for `lifetime` by default."""
        seed = id(dialect)
        tools = self._section(body.fields.get(dialect.tools), seed + 1, "tools", dialect.read_tools)
        system = self._section(body.fields.get(dialect.system), seed + 2, "system", dialect.read_system)
        raws, known, later = body.messages(dialect.messages)
        slices = [*self._messages(raws, dialect), *known, *self._messages(later, dialect)]
        offset = 0
        while dialect.system_in_messages and offset < len(slices) and slices[offset].role in _SYSTEM_ROLES:
            system.append(self._leading(raws[offset], f"{dialect.messages}[{offset}]", dialect))
            offset += 1
        if runs := body.remember(dialect.messages, later if known else raws, slices, offset):
            self._young.size += runs * _SLICE_OVERHEAD + len(slices) * 8
        offset = _restart(slices, offset)
        history = slices[offset:]

        markers, foreign, position = [], "", 0
        for index, found in enumerate(tools + system + history, offset - len(tools) - len(system)):
            for at, where, kind, value in found.markers:
                if kind != marker_key:
                    foreign = kind
                elif position + at >= 0:
                    path = f"{dialect.messages}[{index}]{where}" if index >= offset else where
                    markers.append(marker_at(position + at, path, value, lifetime))
            position += len(found.message.blocks)
        prompt = Prompt(
            tools[0].message.blocks if tools else (),
            tuple(block for found in system for block in found.message.blocks),
            tuple([found.message for found in history]),
            dialect.messages,
            offset,
            tuple(markers),
            foreign,
            aside=tuple(block for found in tools + system for block in found.aside),
        )
        return prompt, {switch: "on" for found in history for switch in found.switches}

    def _messages(self, raws: list[Raw], dialect: Dialect) -> list[_Slice]:
        known, seed, read = self._young.slices.get, id(dialect), dialect.read_message
        return [known(key := xxh3_64_intdigest(raw, seed)) or self._slice(key, raw, read) for raw in raws]

    def _section(self, raw: Raw | None, seed: int, role: str, read: Callable[[Any], Iterable[Piece]]) -> list[_Slice]:
        if raw is None:
            return []
        return [self._slice(xxh3_64_intdigest(raw, seed), raw, lambda value: (role, read(value) if value else ()))]

    def _leading(self, raw: Raw, path: str, dialect: Dialect) -> _Slice:
        """A system message that opens the list is the system prompt. One further down is history."""

        def read(message: Json) -> tuple[str, Iterable[Piece]]:
            pieces = dialect.read_message(message)[1]
            return "system", [_in_head(piece, path + piece.where) for piece in pieces]

        return self._slice(xxh3_64_intdigest(raw, xxh3_64_intdigest(path.encode())), raw, read)

    def _slice(self, key: int, raw: Raw, read: Callable[[Any], tuple[str, Iterable[Piece]]]) -> _Slice:
        young = self._young
        if not (found := young.slices.get(key)):
            found = young.slices[key] = self._old.slices.get(key) or _fingerprint(self._hasher, *read(_parse(raw)))
            young.texts |= found.texts
            young.size += sum(map(len, found.texts.values())) + _SLICE_OVERHEAD * (len(found.texts) + 1)
        return found


def _in_head(piece: Piece, where: str) -> Piece:
    if piece.kind in ("tool", "other"):
        return msgspec.structs.replace(piece, where=where)
    return system_piece(str(piece.value), where, piece.marker)


def _restart(slices: list[_Slice], offset: int) -> int:
    """Where the history begins. A provider's summary replaces the turns before it, if the client still sends them.

    Users' messages that stand before it with no turn between them were kept on purpose, and count.
    """
    summary = max([index for index, found in enumerate(slices) if found.restarts], default=offset)
    replaced = any(found.message.from_model for found in slices[offset : summary + 1])
    return summary if replaced else offset


def marker_at(position: int, where: str, value: Json, lifetime: int) -> Marker:
    scope = "global" if value.get("scope") == "global" else ""
    return Marker(position, where, lifetime_of(value.get("ttl"), lifetime), scope)


def lifetime_of(ttl: Any, default: int) -> int:
    return _LIFETIMES.get(str(ttl), default)


def _fingerprint(hasher: Hasher, role: str, pieces: Iterable[Piece]) -> _Slice:
    blocks: list[Block] = []
    aside: list[Block] = []
    markers, texts, switches = [], {}, list[str]()
    said, tool_id = "", ""
    for piece in pieces:
        if piece.value is not None:
            block, texts[block.digest] = _block(hasher, role, piece)
            (aside if piece.aside else blocks).append(block)
        if piece.marker and not piece.aside:
            markers.append((len(blocks) - 1, piece.where, *piece.marker))
        switches += filter(None, [piece.switch])
        if piece.kind == "tool_call":
            tool_id = tool_id or piece.ref
        elif piece.kind == "assistant" and isinstance(piece.value, str):
            said += piece.value
    reply = hasher.reply_digest(said, tool_id)
    message = Message(tuple(blocks), message_digest(tuple(blocks)), role == "assistant", reply, role in _SYSTEM_ROLES)
    restarts = any(block.kind == "summary" and block.ref for block in blocks)
    return _Slice(message, role, tuple(aside), tuple(markers), tuple(switches), restarts, texts)


def _block(hasher: Hasher, role: str, piece: Piece) -> tuple[Block, str]:
    value, kind, salt = piece.value, piece.kind, role.encode() + (_encode(piece.rest) if piece.rest else b"")
    data = value.encode() if isinstance(value, str) else _encode(value)
    exact = hasher.digest(salt + data)
    text = piece.text if piece.text is not None else value if isinstance(value, str) else data.decode()
    size = len(text) if piece.size is None else piece.size
    if url := kind == "image" and _URL.search(data, 0, _URL_WITHIN):
        mark = hasher.digest(url[1])
    else:
        mark = 0 if kind in ("system", "tool", "image") else hasher.opening_mark(text)
    block = Block(
        kind,
        size,
        exact,
        exact if isinstance(value, str) else hasher.digest(salt + _encode_sorted(_opened(value))),
        piece.where,
        piece.name[:128],
        ref=hasher.digest(piece.ref) if piece.ref else 0,
        sketch=hasher.sketch(text) if kind in ("system", "user") and len(text) >= _SKETCHED else (),
        mark=mark,
        outline=hasher.outline("\n".join(_values(value)), _OUTLINED[kind]) if kind in _OUTLINED and text else b"",
        weight=size - len(text) + weight(encoded := text.encode()),
        content=_content(hasher, piece, encoded),
        failed=kind == "tool_result" and (piece.failed or reports_failure(encoded)),
    )
    return block, text


def _content(hasher: Hasher, piece: Piece, text: bytes) -> int:
    if piece.kind == "tool_call":
        text = _encode_sorted({key: it for key, it in _opened(piece.value).items() if key not in _CALL_IDS})
    elif piece.kind not in ("user", "reminder", "tool_result", "image"):
        return 0
    elif piece.size not in (None, len(piece.text or "")):  # it holds images, which `text` leaves out
        text = _encode(piece.value[1:] if piece.ref else piece.value)
    return content_digest(hasher, piece.kind, text)


def _values(value: Any) -> Iterator[str]:
    """The text in a block, as its author wrote it. A tool's description comes first, to keep its line numbers."""
    if isinstance(value, dict):
        value = [
            value[key] for key in sorted(value, key=lambda key: key not in ("description", "function", "toolSpec"))
        ]
    if isinstance(value, list):
        for each in value:
            yield from _values(each)
    else:
        yield str(value)


def _opened(value: Any) -> Any:
    """Arguments that travel as a JSON string have a key order too."""
    if isinstance(value, dict) and isinstance(value.get("arguments"), str):
        with suppress(msgspec.DecodeError):
            return value | {"arguments": _parse(value["arguments"])}
    return value
