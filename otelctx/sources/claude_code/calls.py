"""A turn of a Claude Code transcript to a `Call`, and what Claude Code needs to know behind a proxy."""

from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from otelctx.providers import Unreadable
from otelctx.providers.anthropic import DIALECT, TIERED_BY, read_diagnostics, read_usage
from otelctx.providers.catalog import Catalog
from otelctx.providers.dialect import Answer, count
from otelctx.providers.prices import cost
from otelctx.records.call import Call, Reply, Usage
from otelctx.records.prompt import Block, Message, Prompt
from otelctx.sources.claude_code.format import Counts
from otelctx.sources.claude_code.transcript import Turn

VENDOR = "api.anthropic.com"
# Behind any base URL Claude Code switches these off, since a gateway may not pass them on. Ours passes everything.
DIRECT_DEFAULTS = {"ENABLE_TOOL_SEARCH": "true", "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1"}

# A transcript names no host, but the clouds mark their response ids.
_CLOUDS = {"msg_bdrk_": "bedrock-runtime.us-east-1.amazonaws.com", "msg_vrtx_": "aiplatform.googleapis.com"}
_FROM_MODEL = frozenset({"assistant", "thinking", "tool_call"})

_parse = msgspec.json.Decoder().decode


def read(turn: Turn, catalog: Catalog) -> Call:
    """The usual call is priced from its counts. Only one with several passes, or a verdict, is parsed in full."""
    # Other vendors' models reach Claude Code through gateways, whose rules and prices are unknown.
    host = _CLOUDS.get(turn.response_id[:9], VENDOR) if "claude" in turn.model else ""
    profile = catalog.profile(host, turn.model or "unknown", DIALECT.marker)
    counts, usage, rates = turn.counts, None, None
    if counts and (usage := _usage(counts)):
        tier = _tier(counts.speed, counts.service_tier, counts.inference_geo)
        rates = profile.rates(usage.prompt, tier, turn.started)
    call = Call(
        origin=turn.origin,
        provider=profile.provider,
        model=profile.model,
        family=profile.family,
        response_id=turn.response_id,
        started=turn.started,
        duration=turn.ended - turn.started if turn.ended and turn.started and turn.ended > turn.started else None,
        prompt=Prompt(messages=_messages(turn.blocks)),
        visible="usage",
        previous_id=turn.previous_id,
        reply=Reply(tool_calls=turn.tool_calls),
        usage=usage,
        cost_usd=cost(usage, rates) if usage and rates else None,
        rates=rates,
        rules=profile.rules,
    )
    if turn.overflow:
        return replace(call, status=400, overflow=True)
    if len(turn.diagnostics) <= len("null") and not (counts and _several_passes(counts)):
        return call
    answer = _answer(turn)
    bill = catalog.bill(host, profile, answer, turn.started)
    return replace(
        call,
        usage=bill.usage,
        passes=tuple(answer.passes),
        summed=answer.summed,
        cost_usd=bill.cost_usd,
        rates=bill.rates,
        server_reason=answer.reason,
        server_missed_tokens=answer.missed_tokens,
    )


def _several_passes(counts: Counts) -> bool:
    if counts.iterations:
        return len(counts.iterations) > 1
    return any(counts.server_tool_use.values()) if counts.server_tool_use else False


def _answer(turn: Turn) -> Answer:
    answer = Answer()
    try:
        usage: dict[str, Any] = _parse(turn.usage) if turn.usage else {}
        if len(usage.get("iterations") or ()) == 1:
            del usage["iterations"]  # it only repeats the top level
        elif server_tools := usage.get("server_tool_use"):
            answer.summed += sum([count(requests) or 0 for requests in server_tools.values()])
        read_usage(usage, answer)
        read_diagnostics(_parse(turn.diagnostics), answer)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise Unreadable("its usage is not readable") from None
    return answer


def _usage(counts: Counts) -> Usage | None:
    fresh, read, write = counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens
    if fresh is None or not (prompt := fresh + (read or 0) + (write or 0)):
        return None
    long = counts.cache_creation.ephemeral_1h_input_tokens if counts.cache_creation else 0
    return Usage(prompt, read, write, counts.output_tokens, long or 0)


@lru_cache(maxsize=64)
def _tier(*values: str | None) -> dict[str, str]:
    return {name: value for name, value in zip(TIERED_BY, values, strict=True) if value}


def _messages(blocks: list[Block]) -> tuple[Message, ...]:
    """The previous reply, then everything that answered it. Tools run as the reply streams, so their records mix."""
    reply: list[Block] = []
    rest: list[Block] = []
    for block in blocks:
        (reply if block.kind in _FROM_MODEL else rest).append(block)
    messages = (Message(tuple(reply), from_model=True),) if reply else ()
    return (*messages, Message(tuple(rest))) if rest else messages
