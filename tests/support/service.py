"""A service that is deployed again and again, with its calls going through `Ingest` into a store."""

from itertools import count

from otelctx.records.exchange import Origin
from tests.support.traffic import Agent, World
from tests.support.wires import WIRES

# Dollars for a million of Sonnet's tokens, by the simulator's names for them.
PRICES = {"input_tokens": 3, "cache_creation_input_tokens": 3.75, "cache_read_input_tokens": 0.3, "output_tokens": 15}
_ticks = count()


def clock(body):
    body["system"][0]["text"] = f"It is 10:{next(_ticks) % 60:02}:00. {body['system'][0]['text']}"


def shuffled_tools(body):
    turn = 1 + next(_ticks) % (len(body["tools"]) - 1)
    body["tools"] = body["tools"][turn:] + body["tools"][:turn]


def new_tool_first(body):
    body["tools"] = [body["tools"][0] | {"name": f"tool_{next(_ticks)}"}, *body["tools"][1:]]


def no_marker(body):
    match body:
        case dict():
            body.pop("cache_control", None)
            no_marker(list(body.values()))
        case list():
            for each in body:
                no_marker(each)


class Service:
    def __init__(self, store, **settings):
        self.world = World(memory=store, **settings)
        self.agent = Agent(self.world, WIRES["messages"])

    def run(self, release=None, fault=None, conversations=3, turns=5, agent="support", tokens=600, **labels):
        """Returns what the simulator billed."""
        self.agent.origin = Origin(agent, call_site="agent.py:12", release=release, **labels)
        self.agent.edit = fault or (lambda body: None)
        sent = []
        for _ in range(conversations):
            self.agent.new_task()
            sent += self.agent.steps(turns, tokens=tokens)
        return sum(it.data["usage"][kind] * price for it in sent for kind, price in PRICES.items()) / 1e6

    @property
    def notices(self):
        return self.world.notices
