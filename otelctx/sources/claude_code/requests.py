"""Rebuild the requests that newer versions of Claude Code log.

    api-request-shape   the tools and the system prompt, under a hash
    api-request-blob    one message, under a hash
    api-request         the parameters, the markers, a shape's hash, and the messages: the first `keep` of the request
                        `base`, then the hashes in `tail`
    assistant           names its request in `requestRef`

A message has no blob if it is just a run of the transcript's own user or assistant records. Those are found by their
hash: SHA-256 of the message's JSON, with sorted keys. After a compaction, all that is needed is written again.

Text stays in memory. The stored state has only keyed hashes and offsets, by which a later import reads the lines again.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Raw, Struct
from msgspec.json import Decoder, Encoder

from otelctx.providers.dialect import Json
from otelctx.providers.hashing import Hasher
from otelctx.sources.claude_code.format import BLOB, REQUEST, SHAPE, Record, record
from otelctx.sources.jsonl import decode
from otelctx.sources.source import Damaged, OpenFile

# The log leaves out the system block that opens each request. This keeps its place, and is no part of the prefix.
_BILLING = {"type": "text", "text": "x-anthropic-billing-header:"}
_LONGEST_RUN = 12  # of users' records in which every stretch is tried, if the whole run is not the message


class RequestLink(Struct, array_like=True, gc=False):
    offset: int
    base: int
    keep: int
    tail: list[int]


class RequestIndex(Struct):
    """Its keys are keyed hashes of the transcript's own hashes and ids."""

    offsets: dict[int, list[int]] = {}  # of the lines that make each message or shape
    links: dict[int, RequestLink] = {}
    latest: int = 0  # the request that was answered last
    unhashed: int = 0  # the offset from which user and assistant records are not yet in `offsets`


class _Mark(Struct):
    path: list[str | int]
    value: Json


class RequestLine(Struct, rename="camel"):
    id: str
    shape_hash: str
    params: Json
    tail: list[str]
    keep: int = 0
    base: str | None = None
    cache_control: list[_Mark] = []
    timestamp: str | None = None


class _Hashed(Struct, rename="camel"):
    """A blob, a shape, or a user or assistant record."""

    hash: str | None = None
    shape_hash: str | None = None
    message: Raw = Raw()
    shape: Raw = Raw()


class _Content(Struct):
    role: str
    content: list[Any] | str


class _Said(NamedTuple):
    offset: int
    line: bytes
    reply: str | None  # its response id; None for a user's record


class LoggedRequest(NamedTuple):
    line: RequestLine
    shape: bytes
    messages: list[bytes]

    def body(self) -> bytes:
        """Raises `Damaged` if a marker has no block to stand on."""
        try:
            fields: dict[str, Any] = decode(_any, self.shape)
            marked: dict[Any, Any] = {}  # the messages with a marker, parsed
            for mark in self.line.cache_control:
                if mark.path[:1] == ["messages"] and (index := mark.path[1]) not in marked:
                    marked[index] = decode(_any, self.messages[int(index)])
                holder = {"messages": marked} if mark.path[:1] == ["messages"] else fields
                _block_at(holder, mark.path)["cache_control"] = mark.value
            fields["system"] = [_BILLING, *_blocks(fields.get("system") or [])]
        except (LookupError, TypeError, ValueError):
            raise Damaged("a marker of its request is out of place") from None
        messages = [marked.get(index) or Raw(message) for index, message in enumerate(self.messages)]
        params = {name: value for name, value in self.line.params.items() if name != "betas"}
        return _encode(fields | {"messages": messages} | params)


_request, _hashed = Decoder(RequestLine, strict=False), Decoder(_Hashed)
# A number keeps its spelling, or the hash would differ.
_content, _any = Decoder(_Content, float_hook=Raw), Decoder(float_hook=Raw)
_encode, _encode_sorted = Encoder().encode, Encoder(order="sorted").encode


class Requests:
    def __init__(self, index: RequestIndex, file: OpenFile, hasher: Hasher) -> None:
        self._index, self._file, self._key = index, file, hasher.digest
        self._texts: dict[int, bytes] = {}
        self._lines: dict[int, RequestLine] = {}
        self._said: dict[str | int, _Said] = {}  # by uuid, since a record may be written again
        self._skipped = range(index.unhashed, file.cursor.offset)  # an earlier import met them, and had no need of them
        self._keys: tuple[int, list[int]] = 0, []  # a request, and its messages

    def read(self, found: Record, line: bytes) -> None:
        offset = self._file.stream.tell() - len(line) if self._file.resumable else 0
        if found.type == REQUEST:
            self._request(decode(_request, line), offset)
        elif found.type in (BLOB, SHAPE):
            hashed = decode(_hashed, line)
            key = self._key(hashed.hash or hashed.shape_hash or "")
            self._keep(key, bytes(hashed.message or hashed.shape), [offset])
        elif found.subtype == "compact_boundary":
            self._forget(offset)
        else:
            self._note(found, line, offset)

    def answered(self, reference: str) -> LoggedRequest | None:
        """None if any part of it is missing, as in the copy of a conversation that opens a fork."""
        request = self._rebuilt(key := self._key(reference))
        self._index.latest = key if request else self._index.latest
        return request

    def latest(self) -> LoggedRequest | None:
        return self._rebuilt(self._index.latest)

    def _rebuilt(self, key: int) -> LoggedRequest | None:
        if not (link := self._index.links.get(key)):
            return None
        with suppress(KeyError, Damaged):
            line = self._lines.get(key) or decode(_request, self._line_at(link.offset))
            return LoggedRequest(line, self._text(self._key(line.shape_hash)), [*map(self._text, self._messages(key))])
        return None

    def _messages(self, key: int) -> list[int]:
        """Raises `KeyError`."""
        chain, (known, messages) = [], self._keys
        at = key
        while at and at != known:
            chain.append(link := self._index.links[at])
            at = link.base
        for link in reversed(chain):
            messages = messages if link.base else []
            if not 0 <= link.keep <= len(messages):
                raise KeyError(link.base)
            messages = messages[: link.keep] + link.tail
        self._keys = key, messages
        return messages

    def _text(self, key: int) -> bytes:
        if key not in self._texts:
            lines = [self._line_at(offset) for offset in self._index.offsets[key]]
            first = decode(_hashed, lines[0])
            whole = first.hash or first.shape_hash
            self._texts[key] = bytes(first.message or first.shape) if whole else _encode(_merged(lines))
        return self._texts[key]

    def _request(self, line: RequestLine, offset: int) -> None:
        links, key, base = self._index.links, self._key(line.id), self._key(line.base) if line.base else 0
        if key in links or (base and base not in links):
            return
        links[key], self._lines[key] = RequestLink(offset, base, line.keep, list(map(self._key, line.tail))), line
        self._load_skipped()
        replies, runs = _grouped(self._said.values())
        self._hash([*replies, *runs])
        if any(message not in self._index.offsets for message in links[key].tail):
            self._hash(part for run in runs if len(run) <= _LONGEST_RUN for part in _stretches(run))
        # If this request fails, the user's next words join these in one message.
        last = runs[-1] if runs and runs[-1][-1] is next(reversed(self._said.values())) else []
        self._said = {name: said for name, said in self._said.items() if said in last}
        self._index.unhashed = last[0].offset if last else offset

    def _hash(self, groups: Iterable[list[_Said]]) -> None:
        for group in groups:
            with suppress(Damaged):
                message = _merged([said.line for said in group])
                key = self._key(sha256(_encode_sorted(message)).hexdigest())
                if key not in self._index.offsets:
                    self._keep(key, _encode(message), [said.offset for said in group])

    def _keep(self, key: int, text: bytes, offsets: list[int]) -> None:
        self._texts[key], self._index.offsets[key] = text, offsets

    def _note(self, found: Record, line: bytes, offset: int) -> None:
        if found.type in ("user", "assistant") and found.message and not found.is_api_error_message:
            reply = (found.message.id or "") if found.type == "assistant" else None
            self._said.setdefault(found.uuid or len(self._said), _Said(offset, line, reply))

    def _load_skipped(self) -> None:
        later, self._said, offset = self._said, {}, self._skipped.start
        while offset in self._skipped and (line := self._line_at(offset)):
            with suppress(Damaged):
                self._note(record(line), line, offset)
            offset += len(line)
        self._said, self._skipped = self._said | later, range(0)

    def _forget(self, offset: int) -> None:
        index = self._index
        index.offsets, index.links, index.latest, index.unhashed = {}, {}, 0, offset
        self._texts, self._lines, self._said, self._skipped, self._keys = {}, {}, {}, range(0), (0, [])

    def _line_at(self, offset: int) -> bytes:
        """Only for what an earlier import read, and so only in a plain file."""
        stream = self._file.stream
        position = stream.tell()
        stream.seek(offset)
        line = stream.readline(self._file.limit)
        stream.seek(position)
        return line


def _grouped(records: Iterable[_Said]) -> tuple[list[list[_Said]], list[list[_Said]]]:
    """Each reply's records, and the user's records between two replies. Tools run as a reply streams, so they mix."""
    replies: dict[str, list[_Said]] = {}
    users: list[tuple[int, _Said]] = []
    for said in records:
        if said.reply is None:
            users.append((len(replies), said))
        else:
            replies.setdefault(said.reply, []).append(said)
    return [*replies.values()], [[said for _, said in run] for _, run in groupby(users, key=lambda it: it[0])]


def _stretches(run: list[_Said]) -> Iterator[list[_Said]]:
    return (run[start:end] for start in range(len(run)) for end in range(start + 1, len(run) + 1))


def _merged(lines: list[bytes]) -> Json:
    messages = [decode(_content, bytes(decode(_hashed, line).message)) for line in lines]
    return {"role": messages[0].role, "content": [block for it in messages for block in _blocks(it.content)]}


def _blocks(content: list[Any] | str) -> list[Any]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _block_at(value: Any, path: list[str | int]) -> Any:
    for step in path:
        if step == "content":
            value[step] = _blocks(value[step])
        value = value[step]
    return value
