"""What is remembered of a call in order to recognise another record of it."""

from array import array
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from otelctx.records.call import Call
from otelctx.records.exchange import Visibility

# Who saw a call: otelctx inside the application, otelctx's proxy, or another program that logged it.
Witness = Literal["hook", "proxy", "log"]


class Sighting(Struct, frozen=True, array_like=True, gc=False):
    witness: Witness
    visible: Visibility
    started: float | None = None
    duration: float | None = None
    tokens: tuple[int, int] | None = None  # in the prompt, and read from the cache
    request: int | None = None  # a digest that ignores key order, which some recorders change
    reply: int | None = None

    @classmethod
    def of(cls, call: Call) -> "Sighting":
        origin, usage, request = call.origin, call.usage, None
        witness: Witness = "log"
        if call.shows("markers"):
            blocks = array("Q", [block.loose or block.digest for block in call.prompt.blocks()])
            request = xxh3_64_intdigest(blocks.tobytes() + repr((call.model, call.previous_id)).encode()) >> 1
            witness = origin.via if origin.via == "hook" or origin.via == "proxy" else "log"
        tokens = (usage.prompt, usage.read or 0) if usage else None
        return cls(witness, call.visible, call.started, call.duration, tokens, request, call.reply.digest or None)
