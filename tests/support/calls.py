"""Records as a host would send them to a server."""

import time

from msgspec.structs import replace

from otelctx.providers.reader import Reader
from otelctx.records.exchange import Origin
from otelctx.settings import Settings
from tests.support.compactors import small_agent
from tests.support.traffic import World


class Taped(World):
    """It keeps what a host's hooks would see, and analyses nothing."""

    def __init__(self, seed=0):
        super().__init__(seed)
        self.items = []

    def process(self, item):
        self.items.append(item)
        return type("Unanalysed", (), {"analysed": None})


def conversation(turns, seed=0, tokens=100, **origin):
    """The calls of one healthy conversation, which has just ended."""
    agent, reader = small_agent(world := Taped(seed)), Reader(Settings())
    world.now = time.time() - turns * agent.pause
    agent.steps(turns, tokens=tokens)
    origin = Origin(**{"service": "shop", "host": "web-1"} | origin)
    return [reader.read(replace(item, origin=origin)) for item in world.items]
