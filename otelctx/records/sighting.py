"""What is remembered of a call in order to recognise another record of it."""

from array import array
from typing import Literal

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from otelctx.records.call import Call
from otelctx.records.exchange import Via, Visibility

# Who saw a call: otelctx inside the application, otelctx's proxy, the agent itself, or another program's log.
Witness = Literal["hook", "proxy", "agent", "log"]
_WITNESSES: dict[Via, Witness] = {"hook": "hook", "proxy": "proxy", "log": "agent"}


class Sighting(Struct, frozen=True, array_like=True, gc=False):
    witness: Witness
    visible: Visibility
    started: float | None = None
    duration: float | None = None
    tokens: tuple[int, int] | None = None  # in the prompt, and read from the cache
    request: int | None = None  # a digest that ignores key order, which some recorders change
    reply: int | None = None
    key_id: int = 0  # of those two digests
    size: int | None = None  # characters, which tell two requests apart under any key

    @classmethod
    def of(cls, call: Call) -> "Sighting":
        origin, usage, request, size = call.origin, call.usage, None, None
        witness: Witness = "log"
        if call.shows("markers"):
            blocks = call.prompt.blocks()
            digests, size = array("Q", [it.loose or it.digest for it in blocks]), sum([it.size for it in blocks])
            request = xxh3_64_intdigest(digests.tobytes() + repr((call.model, call.previous_id)).encode()) >> 1
            witness = _WITNESSES.get(origin.via, "log")
        tokens = (usage.prompt, usage.read or 0) if usage else None
        reply = call.reply.digest or None
        return cls(witness, call.visible, call.started, call.duration, tokens, request, reply, call.key_id, size)
