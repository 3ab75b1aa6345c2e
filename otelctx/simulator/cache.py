"""A prefix cache, and a tokeniser that is as uneven as a real one."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from otelctx.simulator.script import Json, Reply, Request

CHARS_PER_TOKEN = 4
IMAGE_TOKENS = 1_500
_LETTERS = str.maketrans("0123456789", "ghijklmnop")
# English takes four characters to a token. A bracket, a quote or a character outside ASCII takes one to itself, and
# digits go two to a token.
_DENSE = re.compile(r'([{}\[\]"]|[^\x00-\x7f])|[0-9]')


class Piece(NamedTuple):
    """One block of a prompt, as the model reads it."""

    text: str
    salt: str = ""  # settings that take no tokens, but that an entry is tied to from here on
    ttl: int | None = None  # seconds, if the block carries a marker
    kind: str = ""


class Prefix(NamedTuple):
    key: bytes
    tokens: int


class Bill(NamedTuple):
    prompt: int
    read: int = 0
    write: int = 0
    write_long: int = 0  # the part of `write` stored for the long lifetime


class Entry(NamedTuple):
    readable: float
    expires: float
    ttl: int


def spelt(text: str) -> str:
    """The text as the model reads it, in which every four characters are a token."""
    wide = _DENSE.sub(lambda found: found[0] * (CHARS_PER_TOKEN if found[1] else CHARS_PER_TOKEN // 2), text)
    return wide + " " * (-len(wide) % CHARS_PER_TOKEN)


def tokens(text: str) -> int:
    return len(spelt(text)) // CHARS_PER_TOKEN


def size(pieces: Iterable[Piece]) -> int:
    return sum(tokens(piece.text) for piece in pieces)


def output_tokens(reply: Reply) -> int:
    return tokens(reply.thinking + reply.text + "".join(c.name + json.dumps(c.arguments) for c in reply.tool_calls))


def render(block: Json, *ignored: str) -> str:
    """A server parses a block's own fields, so their order is lost. The order inside their values is not."""
    fields = {name: block[name] for name in sorted(block) if block[name] is not None and name not in ignored}
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def picture(source: object) -> str:
    """Stands in for an image, which costs the same however many bytes it has."""
    return hashlib.sha256(repr(source).encode()).hexdigest().translate(_LETTERS).ljust(IMAGE_TOKENS * CHARS_PER_TOKEN)


def prefixes(pieces: Iterable[Piece], tokens: Callable[[str], int] = tokens) -> list[Prefix]:
    """The prefix that ends with each piece."""
    state, total, found = hashlib.sha256(), 0, []
    for piece in pieces:
        state.update(f"{piece.salt}\0{piece.text}\0".encode(errors="surrogatepass"))
        total += tokens(piece.text)
        found.append(Prefix(state.digest(), total))
    return found


class Cache:
    def __init__(self) -> None:
        self._entries: dict[bytes, Entry] = {}
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def read(self, candidates: Iterable[Prefix], now: float, ttl_at_least: int = 0) -> int:
        """The size of the first candidate that is in the cache. Reading renews it."""
        with self._lock:
            for prefix in candidates:
                entry = self._entries.get(prefix.key)
                if entry and entry.readable <= now < entry.expires and entry.ttl >= ttl_at_least:
                    self._entries[prefix.key] = entry._replace(expires=max(entry.expires, now + entry.ttl))
                    return prefix.tokens
        return 0

    def write(self, prefix: Prefix, ttl: int, now: float, readable: float) -> None:
        with self._lock:
            old = self._entries.get(prefix.key)
            if old and now < old.expires:
                readable, ttl = min(readable, old.readable), max(ttl, old.ttl)
            self._entries[prefix.key] = Entry(readable, now + ttl, ttl)


@dataclass(frozen=True)
class Turn:
    """One request, with what an endpoint needs to answer it."""

    request: Request
    cache: Cache
    held: dict[str, tuple[float, Json]]  # history that the server keeps, by id: when, and the body so far
    ask: Callable[[], Reply]
    begins: Callable[[], float]  # when the response will begin
    new_id: Callable[[str], str]
    window: int | None
    strips_billing: bool

    def write(self, marked: Sequence[tuple[Prefix, int]], prompt: int, read: int, long_ttl: int) -> Bill:
        """Store the marked prefixes, each for its lifetime, and bill the tokens that were not read."""
        begins = self.begins()
        for prefix, ttl in marked:
            self.cache.write(prefix, ttl, self.request.time, begins)
        stored = max([read, *(prefix.tokens for prefix, _ in marked)])
        stored_long = max([read, *(prefix.tokens for prefix, ttl in marked if ttl == long_ttl)])
        return Bill(prompt, read, stored - read, stored_long - read)
