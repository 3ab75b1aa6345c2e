"""A host names what it has sent before, and the server still gets every record whole."""

import gzip
import random

import pytest
from msgspec import msgpack

from otelctx.export.forwarding import client
from otelctx.export.forwarding.abridging import CODING, Pieces
from otelctx.export.forwarding.client import Client, Encoded, Receipt
from otelctx.providers.reader import Reader
from otelctx.records import wire
from otelctx.settings import Settings
from tests.server.test_losses import relay
from tests.support.calls import Taped
from tests.support.serving import Serving, stored
from tests.support.traffic import Agent
from tests.support.wires import WIRES


def hashes(dice, count):
    return [dice.getrandbits(63) for _ in range(count)]


@pytest.mark.parametrize("seed", range(10))
def test_a_body_comes_back_as_it_was_or_not_at_all(seed):
    dice, host, server, history, missed = random.Random(seed), Pieces(20_000), Pieces(40_000), [], 0
    for _ in range(60):
        at = dice.randint(0, len(history))
        history[at : at + dice.randrange(300)] = hashes(dice, dice.randrange(300))
        abridged = host.abridge(body := msgpack.encode(history))
        if dice.random() < 0.2:
            continue  # lost on the way
        try:
            pieces = server.restore(abridged)
        except KeyError:
            missed, host = missed + 1, Pieces(20_000)
            pieces = server.restore(host.abridge(body))
        assert b"".join(pieces) == body
    assert 0 < missed < 30


def test_the_pieces_that_were_used_longest_ago_are_forgotten():
    dice, host, server = random.Random(0), Pieces(10**6), Pieces(50_000)
    old, used = (msgpack.encode(hashes(dice, 1000)) for _ in range(2))
    server.restore(host.abridge(old))
    for _ in range(6):
        assert b"".join(server.restore(host.abridge(used))) == used
        server.restore(host.abridge(msgpack.encode(hashes(dice, 1000))))
    with pytest.raises(KeyError):
        server.restore(host.abridge(old))


def test_a_turn_is_small_and_none_is_lost_when_the_server_restarts_or_a_relay_takes_its_place(monkeypatch):
    agent, reader = Agent(world := Taped(), WIRES["messages"]), Reader(Settings(hash_key="k" * 32))
    for _ in range(200):
        agent.step(20)
    turns = [[Encoded("shop", "web-1", wire.encode(reader.read(item)))] for item in world.items[-6:]]
    sizes, stream = [], client.BytesIO
    monkeypatch.setattr(client, "BytesIO", lambda body: sizes.append(len(body)) or stream(body))
    with Serving() as server:
        host = Client(server.url, None)
        assert [host.post(turn) for turn in turns[:3]] == [Receipt()] * 3
        server.stop()
    with Serving(port=server.port) as server:
        assert [host.post(turn) for turn in turns[3:5]] == [Receipt()] * 2
        assert "refused" not in server.stop()
    with Serving() as behind, relay(behind, lambda _: None, port=server.port):
        assert host.post(turns[5]) == Receipt()
        behind.stop()
    assert [size < sizes[0] / 2 for size in sizes] == [False, False, True, True, False, True, True, False]
    assert [call.link for call in stored()] == [None] + ["continues"] * 5


def test_a_body_that_is_damaged_or_would_grow_too_large_is_refused():
    host, piece = Pieces(10**6), bytes(2**20)
    items = [*msgpack.decode(host.abridge(piece)), *msgpack.decode(host.abridge(piece)) * 50_000]
    with Serving() as server:
        for status, body in (413, items), (400, {"no": "list"}), (400, [b""] * 10**6), (409, [[b"unknown"]]):
            assert server.post(gzip.compress(msgpack.encode(body)), content_encoding=CODING)[0] == status
