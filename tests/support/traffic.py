"""Agents that talk to the simulated provider on a made-up clock, with every exchange put through the pipeline.

What a call should have read is worked out here, from the simulator's usage and the parent that the test knows to be
the true one. Nothing in it comes from the analysis.
"""

import json
import random
from copy import deepcopy
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest

from otelctx.records.exchange import Exchange, Origin
from otelctx.records.findings import Analysed
from otelctx.settings import Settings
from otelctx.simulator import Provider, Reply, ToolCall
from tests.support.pipeline import Pipeline
from tests.support.wires import WIRES

WORDS = (
    "account always balance before branch buffer cancel carrier check commit customer deliver deploy error export "
    "folder handler import invoice ledger limit module never order parcel payment queue record refund release report "
    "request retry review schema search service shipment stock stream supplier table ticket update value warehouse"
)
TOOL_NAMES = "read_file", "search_code", "run_tests", "edit_file", "list_folder", "fetch_page"
LATENCY = 0.5


def on(*prefixes):
    """Run a test on the wire formats whose names hold one of these words, or on all."""
    names = [name for name in WIRES if not prefixes or any(word in name for word in prefixes)]
    return pytest.mark.parametrize("wire", [WIRES[name] for name in names], ids=names)


@dataclass
class Sent:
    prompt: int | None
    read: int | None
    left: int | None  # what it leaves in the cache
    parent: "Sent | None"
    data: dict
    analysed: Analysed

    @property
    def found(self):
        return self.analysed.cache_break

    @property
    def lost(self):
        return min(self.parent.left, self.prompt) - self.read


class World:
    def __init__(self, seed=0, memory=None, **settings):
        self.random = random.Random(seed)
        self.now = 1_798_000_000.0
        self.memory, self.settings = memory, Settings(**settings)
        self.provider = self.new_provider()
        self.sent, self.results, self.notices = [], [], []
        self.restart()

    def new_provider(self, **options):
        return Provider(clock=lambda: self.now, latency=LATENCY, seed=self.random.getrandbits(32), **options)

    def restart(self):
        self.pipeline = Pipeline(self.settings, self.memory)
        self.pipeline.notices = self.notices

    def process(self, item):
        self.results.append(self.pipeline.process(item))
        return self.results[-1]

    def prose(self, tokens):
        words = WORDS.split()
        lines = (" ".join(self.random.choices(words, k=12)).capitalize() + ".\n" for _ in range(tokens // 16 + 1))
        return "".join(lines)[: tokens * 4]

    def tool(self, name, tokens=400):
        fields = {"path": {"type": "string"}, "limit": {"type": "integer"}}
        return name, self.prose(tokens), {"type": "object", "properties": fields}

    @property
    def compactions(self):
        return list({found.id: found for result in self.results for found in result.compactions}.values())

    @property
    def thrash(self):
        return [alert for result in self.results for alert in result.alerts if alert.kind == "compaction_thrash"]


class Agent:
    """A healthy tool loop, until a test changes something. `history` is a list of turns, each a list of messages."""

    def __init__(self, world, wire, like=None):
        self.world, self.wire = world, wire
        self.provider, self.url, self.model = world.provider, wire.url, wire.model
        self.tools = list(like.tools) if like else [world.tool(name) for name in TOOL_NAMES]
        self.system = list(like.system) if like else [world.prose(2500), world.prose(600)]
        self.params, self.headers = {}, {}
        self.origin = Origin()
        self.edit = self.served = lambda body: None  # change the request; change what the server makes of it
        self.reported = lambda data: None  # change a plain response
        self.pause = 5.0
        self.new_task()

    def new_task(self, tokens=150):
        self.history, self.last = [], None
        self.say(self.world.prose(tokens))

    def say(self, content):
        self.history.append([self.wire.user(content)])

    def place(self, turn, message=-1):
        """The path, as sent, of one message of a turn."""
        index = sum(map(len, self.history[:turn])) + message % len(self.history[turn])
        return f"{self.wire.key}[{self.wire.offset(self.system) + index}]"

    def send(self, answer="Done.", history=None):
        """One call, which leaves the history as it is."""
        world = self.world
        messages = deepcopy([message for turn in history or self.history for message in turn])
        body = {"model": self.model, **self.wire.body(deepcopy(self.tools), self.system, messages), **self.params}
        self.edit(body)
        request = json.dumps(body).encode()
        self.served(body)
        self.provider.default = answer
        response = self.provider.handle(urlsplit(self.url).path, json.dumps(body).encode())
        self.reported(response.data)
        exchange = Exchange(
            self.url,
            request,
            response.body if body.get("stream") else json.dumps(response.data).encode(),
            response.status,
            response_headers={"content-type": response.headers["content-type"], **self.headers},
            started=world.now,
            duration=LATENCY,
            origin=self.origin,
        )
        world.now += self.pause
        prompt, read, write = self.wire.usage(response.data["usage"]) if response.status == 200 else (None,) * 3
        left = prompt and (read + write if self.wire.bills_writes else prompt)
        sent = Sent(prompt, read, left, self.last, response.data, world.process(exchange).analysed)
        world.sent.append(sent)
        if response.status == 200:
            self.last = sent
        return sent

    def step(self, tokens=2600, tool="read_file", calls=1, thinking=0):
        """One call that is answered with tool calls, whose results join the history."""
        prose = self.world.prose
        uses = [ToolCall(tool, {"path": prose(8), "limit": 100}) for _ in range(calls)]
        sent = self.send(Reply(prose(20), uses, prose(thinking)))
        messages, ids = self.wire.reply(deepcopy(sent.data))
        self.history.append(messages + self.wire.results([(id, prose(tokens // calls)) for id in ids]))
        return sent

    def steps(self, count, **options):
        return [self.step(**options) for _ in range(count)]

    def chat(self, tokens=2600):
        """One call that is answered with text, to which the user replies."""
        sent = self.send(self.world.prose(60))
        self.history.append([*self.wire.reply(deepcopy(sent.data))[0], self.wire.user(self.world.prose(tokens))])
        return sent

    def summarise(self, tokens=500):
        summary = self.world.prose(tokens)
        return summary, self.send(summary, [*self.history, [self.wire.user("Write notes on the work so far.")]])

    def replace_history(self, head, keep=0):
        self.history = [[self.wire.user(head)], *(self.history[-keep:] if keep else [])]

    def compact(self, keep=0):
        summary, sent = self.summarise()
        self.replace_history(f"Notes so far:\n{summary}", keep)
        return sent


def assert_break(sent, cause, where="", lost=None, detail=""):
    """`cause` and `where` may be tuples of right answers. `where` is a prefix, and `detail` a word of the detail."""
    found = sent.found
    assert found, f"missed {cause}: read {sent.read} of {sent.prompt}"
    assert found.cause in ((cause,) if isinstance(cause, str) else cause), found
    assert found.expected == (found.cause in ("compaction", "context_edit")), found
    assert (found.where or "").startswith(where), found
    lost = sent.lost if lost is None else lost
    assert found.lost_tokens == pytest.approx(lost, rel=0.05), f"{lost} were lost: {found}"
    assert detail in found.detail.lower(), found


def assert_no_waste(calls):
    for index, sent in enumerate(calls):
        assert not sent.found or sent.found.expected, f"false alarm on call {index}: {sent.found}"


def assert_healthy(world):
    for index, sent in enumerate(world.sent):
        assert not sent.found, f"false alarm on call {index}: {sent.found}"
    assert world.compactions == world.thrash == [], (world.compactions, world.thrash)
