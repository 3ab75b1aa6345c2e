"""A turn of a Claude Code transcript to a `Call`."""

from otelctx.providers.anthropic import read_diagnostics, read_usage
from otelctx.providers.catalog import Catalog
from otelctx.providers.dialect import Answer, count
from otelctx.records.call import Call
from otelctx.sources.claude_code.transcript import Turn
from otelctx.sources.source import Damaged

# A transcript names no host, but the clouds mark their response ids.
_VENDOR = "api.anthropic.com"
_CLOUDS = {"msg_bdrk_": "bedrock-runtime.us-east-1.amazonaws.com", "msg_vrtx_": "aiplatform.googleapis.com"}


def read(turn: Turn, catalog: Catalog) -> Call:
    # Other vendors' models reach Claude Code through gateways, whose rules and prices are unknown.
    host = _CLOUDS.get(turn.id[:9], _VENDOR) if "claude" in turn.model else ""
    return turn.call(_answer(turn), host, catalog)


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
