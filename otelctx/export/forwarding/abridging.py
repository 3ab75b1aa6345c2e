"""A content coding that names the pieces of a request which the server has been sent already.

Each record holds its whole history, so most of its bytes were in the record before. The server puts them back before it
does anything else, and answers 409 if it lacks one. The host then sends them all, so nothing depends on either memory.
"""

import re
from collections import OrderedDict
from hashlib import blake2b
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, msgpack

CODING = "otelctx-abridged"  # gzip of a MessagePack array, in which each item is a piece or `[its name]`
SERVER_BYTES, HOST_BYTES = 64 * 2**20, 8 * 2**20  # of memory; a host keeps only the names
_ENTRY_BYTES = 200  # that remembering a piece takes, besides the piece
# One hash in 32 begins like this in MessagePack. So content says where pieces end, and an edit changes only its own.
_PIECE_END = re.compile(rb"\xcf[\x00-\x03].{256}", re.DOTALL)
_MOST_PIECES = 2**17  # twice what the largest request can have

_decode = msgpack.Decoder(Annotated[list[bytes | tuple[bytes]], Meta(max_length=_MOST_PIECES)]).decode


class Pieces:
    """The most recent, by name."""

    def __init__(self, limit: int) -> None:
        self._held: OrderedDict[bytes, bytes] = OrderedDict()
        self._room = limit

    def abridge(self, body: bytes) -> bytes:
        items: list[bytes | tuple[bytes]] = []
        for start, end in pairwise([0, *(found.end() for found in _PIECE_END.finditer(body)), len(body)]):
            name = _name(piece := body[start:end])
            items.append((name,) if name in self._held else piece)
            self._keep(name, b"")
        return msgpack.encode(items)

    def restore(self, abridged: bytes) -> list[bytes]:
        """The body, still in pieces so that its size can be checked first. Raises `KeyError` and `DecodeError`."""
        return [
            self._keep(_name(item), item) if isinstance(item, bytes) else self._keep(item[0], self._held[item[0]])
            for item in _decode(abridged)
        ]

    def _keep(self, name: bytes, piece: bytes) -> bytes:
        if name in self._held:
            self._held.move_to_end(name)
            return piece
        self._held[name] = piece
        self._room -= len(piece) + _ENTRY_BYTES
        while self._room < 0:
            self._room += len(self._held.popitem(last=False)[1]) + _ENTRY_BYTES
        return piece


def _name(piece: bytes) -> bytes:
    """Too long and too strong for one sender to pass a piece off as another's."""
    return blake2b(piece, digest_size=16).digest()
