"""A turn of a Claude Code transcript to a `Call`."""

from otelctx.providers.anthropic import DIALECT, read_diagnostics, read_usage
from otelctx.providers.catalog import Catalog
from otelctx.providers.dialect import Answer, count
from otelctx.records.call import Call, Reply
from otelctx.records.prompt import Block, Message, Prompt
from otelctx.sources.claude_code.transcript import Turn
from otelctx.sources.source import Damaged

VENDOR = "api.anthropic.com"


# A transcript names no host, but the clouds mark their response ids.
_CLOUDS = {"msg_bdrk_": "bedrock-runtime.us-east-1.amazonaws.com", "msg_vrtx_": "aiplatform.googleapis.com"}
_FROM_MODEL = frozenset({"assistant", "thinking", "tool_call"})


def read(turn: Turn, catalog: Catalog) -> Call:
    # Other vendors' models reach Claude Code through gateways, whose rules and prices are unknown.
    host = _CLOUDS.get(turn.response_id[:9], VENDOR) if "claude" in turn.model else ""
    profile = catalog.profile(host, turn.model or "unknown", DIALECT.marker)
    answer = _answer(turn)
    bill = catalog.bill(host, profile, answer, turn.started)
    return Call(
        origin=turn.origin,
        provider=profile.provider,
        model=profile.model,
        family=profile.family,
        response_id=turn.response_id,
        status=400 if turn.overflow else 200,
        overflow=turn.overflow,
        started=turn.started,
        duration=turn.ended - turn.started if turn.ended and turn.started and turn.ended > turn.started else None,
        prompt=Prompt(messages=_messages(turn.blocks)),
        visible="usage",
        previous_id=turn.previous_id,
        reply=Reply(tool_calls=turn.tool_calls),
        usage=bill.usage,
        passes=tuple(answer.passes),
        summed=answer.summed,
        cost_usd=bill.cost_usd,
        rates=bill.rates,
        rules=profile.rules,
        server_reason=answer.reason,
        server_missed_tokens=answer.missed_tokens,
    )


def _answer(turn: Turn) -> Answer:
    answer, usage = Answer(), turn.usage
    try:
        if len(usage.get("iterations") or ()) == 1:
            del usage["iterations"]  # it only repeats the top level
        elif server_tools := usage.get("server_tool_use"):
            answer.summed += sum(count(requests) or 0 for requests in server_tools.values())
        read_usage(usage, answer)
        read_diagnostics(turn.diagnostics, answer)
    except (ValueError, TypeError, AttributeError):
        raise Damaged("its usage is not readable") from None
    return answer


def _messages(blocks: list[Block]) -> tuple[Message, ...]:
    """The previous reply, then everything that answered it. Tools run as the reply streams, so their records mix."""
    reply: list[Block] = []
    rest: list[Block] = []
    for block in blocks:
        (reply if block.kind in _FROM_MODEL else rest).append(block)
    messages = (Message(tuple(reply), from_model=True),) if reply else ()
    return (*messages, Message(tuple(rest))) if rest else messages
