"""Simulated traffic, kept as the lines of a recording."""

import json
from datetime import UTC, datetime

from tests.support.traffic import World


class Recorded(World):
    def __init__(self, **options):
        super().__init__(**options)
        self.exchanges, self.lines = [], []

    def process(self, exchange):
        line = {
            "url": exchange.url,
            "request": json.loads(exchange.request),
            "status": exchange.status,
            "response": json.loads(exchange.response),
            "time": datetime.fromtimestamp(exchange.started, UTC).isoformat(),
            "duration_ms": exchange.duration * 1000,
        }
        self.exchanges.append(exchange)
        self.lines.append(json.dumps(line) + "\n")
        return super().process(exchange)

    def save(self, path):
        path.write_text("".join(self.lines))
        return path
