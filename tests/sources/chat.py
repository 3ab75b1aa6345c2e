"""One conversation with the simulated provider, for writing in each format."""

import json
from datetime import UTC, datetime
from typing import NamedTuple

from otelctx.simulator import Provider, Response
from tests.support.live import MANUAL, MODEL

START = 1_780_000_000
URL = "https://api.anthropic.com/v1/messages"
TOOL = {"name": "find", "input_schema": {"type": "object", "title": "Order"}}
CLOCK_MOVES = [{}, {}, {"system": f"It is 09:42. {MANUAL}"}]
KEYS_MOVE = [{}, {}, {"tools": [TOOL | {"input_schema": {"title": "Order", "type": "object"}}]}]


class Sent(NamedTuple):
    request: dict
    response: Response
    time: float

    @property
    def usage(self):
        """The prompt's tokens, the read and the output."""
        usage = self.response.data["usage"]
        prompt = usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
        return prompt, usage["cache_read_input_tokens"], usage["output_tokens"]

    @property
    def date(self):
        return datetime.fromtimestamp(self.time, UTC)


def chat(changes=CLOCK_MOVES, pause=10):
    """One call for each of `changes`, whose fields replace the request's. None leaves a field out."""
    calls, messages = [], []
    provider = Provider(clock=lambda: START + pause * len(calls), seed=1)
    usual = {"model": MODEL, "max_tokens": 99, "tools": [TOOL], "system": f"It is 09:41. {MANUAL}"}
    for number, change in enumerate(changes):
        messages = [*messages, {"role": "user", "content": f"Question {number}: where is my order?"}]
        fields = usual | {"cache_control": {"type": "ephemeral"}, "messages": messages} | change
        request = {name: value for name, value in fields.items() if value is not None}
        provider.script(reply := f"Answer {number}: it has shipped.")
        calls.append(Sent(request, provider.handle(URL, json.dumps(request).encode()), START + pause * len(calls)))
        messages = [*messages, {"role": "assistant", "content": reply}]
    return calls
