"""Skipping the messages that an earlier body began with must never change what a body is read as."""

import json
import random

import pytest

from otelctx.providers import bodies
from otelctx.providers.reader import Reader
from otelctx.records.exchange import Exchange
from otelctx.settings import Settings
from tests.support.exchanges import CHAT, MARK, MESSAGES

LAYOUTS = [{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 1}]


def message(dice, role):
    text = "".join(dice.choices(['"', "},{", "]", "é", "\n", "word "], k=dice.choice([1, 20, 150])))
    return {"role": role, "content": dice.choice([text, [{"type": "text", "text": text}]])}


def conversation(dice, url):
    """Bodies that mostly grow, and are sometimes edited, cut short or marked."""
    history = [message(dice, "system") for _ in range(dice.randrange(3) if url == CHAT else 0)]
    fields = {"model": "claude-sonnet-4-5", "messages": history, "tools": [{"name": "f" * 300}]}
    if dice.random() < 0.2:
        fields["copy"] = history
    order, layout = dice.sample(list(fields), len(fields)), dice.choice(LAYOUTS)
    for _ in range(25):
        history += [message(dice, "assistant"), message(dice, "user")]
        at = dice.randrange(len(history))
        match dice.randrange(10):
            case 0:
                history[at] = message(dice, dice.choice(["user", "system"]))
            case 1:
                del history[at + 1 :]
            case 2:
                del history[at]
        marked = [{"role": "user", "content": [{"type": "text", "text": "Go on.", **MARK}]}] * dice.randrange(2)
        text = json.dumps(
            {name: fields[name] + marked if name == "messages" else fields[name] for name in order}, **layout
        )
        if dice.random() < 0.1:
            text = f'{text[:-1]}, "messages": {json.dumps(history[-3:])}}}'
        yield Exchange(url, text.encode())


@pytest.mark.parametrize("url", [MESSAGES, CHAT])
@pytest.mark.parametrize("seed", range(25))
def test_a_body_reads_the_same_whatever_came_before(monkeypatch, url, seed):
    dice, reader = random.Random(seed), Reader(Settings())
    monkeypatch.setattr(bodies, "STRIDE", dice.choice([16, 100, 1000]))
    for exchange in conversation(dice, url):
        assert reader.read(exchange) == Reader(Settings()).read(exchange)


def test_only_the_end_of_a_long_history_is_split_again():
    reader, history = Reader(Settings()), [{"role": "user", "content": f"{n} " * 500} for n in range(200)]
    reader.read(Exchange(MESSAGES, json.dumps({"messages": history[:-2]}).encode()))
    body = reader.fingerprinter.split(MESSAGES, json.dumps({"messages": history}).encode())
    before, known, after = body.messages("messages")
    assert (before, len(known) + len(after)) == ([], 200)
    assert len(after) < 12
