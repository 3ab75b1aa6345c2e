"""A turn of a Claude Code transcript to a `Call`."""

from typing import TYPE_CHECKING, Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode
from msgspec.structs import replace

from otelctx.providers import Unreadable
from otelctx.providers.anthropic import read_diagnostics, read_usage
from otelctx.providers.catalog import Catalog
from otelctx.providers.dialect import Answer, count
from otelctx.records.call import Call
from otelctx.records.exchange import Exchange
from otelctx.sources.claude_code.requests import LoggedRequest
from otelctx.sources.claude_code.transcript import Turn
from otelctx.sources.jsonl import decode, moment
from otelctx.sources.source import Damaged

if TYPE_CHECKING:
    from otelctx.providers.reader import Reader

# A transcript names no host, but the clouds mark their response ids.
_VENDOR = "api.anthropic.com"
_CLOUDS = {"msg_bdrk_": "bedrock-runtime.us-east-1.amazonaws.com", "msg_vrtx_": "aiplatform.googleapis.com"}


class _LoggedResponse(Struct):
    content: list[Raw] = []
    stop_reason: Any = None
    context_management: Any = None


class _ReplyLine(Struct):
    message: _LoggedResponse


_reply_line = Decoder(_ReplyLine)


def read(turn: Turn, catalog: Catalog) -> Call:
    """By its usage alone."""
    return turn.call(_answer(turn), _host(turn.id, turn.model), catalog)


def read_whole(turn: Turn, request: LoggedRequest, reply: list[bytes], reader: "Reader", limit: int) -> Call | None:
    """As the proxy would have. `reply` holds its lines. None if the request is too large, or cannot be read."""
    try:
        parts = [decode(_reply_line, line).message for line in reply]
        response = {
            "id": turn.id,
            "model": turn.model,
            "content": [block for part in parts for block in part.content],
            "stop_reason": parts[-1].stop_reason,
            "context_management": parts[-1].context_management,
            "usage": turn.usage,
            "diagnostics": turn.diagnostics,
        }
        exchange = _exchange(request, _host(turn.id, turn.model), encode(response))
        if len(exchange.request) > limit:
            return None
        started = exchange.started or turn.started
        duration = turn.ended - started if turn.ended and started and turn.ended > started else None
        call = reader.read(replace(exchange, origin=turn.origin, started=started, duration=duration))
    except (Damaged, Unreadable):
        return None
    # The host is only a guess. A parent whose request was not seen can be found only by its id.
    return replace(call, route="", events=turn.events, previous_id=turn.previous_id if turn.follows_unseen else None)


def recall(request: LoggedRequest, reader: "Reader") -> None:
    """Show the reader a request that an earlier import read, so that it can say how the next one differs."""
    try:
        reader.read(_exchange(request, _VENDOR, b""))
    except (Damaged, Unreadable):
        return


def _exchange(request: LoggedRequest, host: str, response: bytes) -> Exchange:
    betas = request.line.params.get("betas")
    return Exchange(
        url=f"https://{host}/v1/messages",
        request=request.body(),
        response=response,
        status=200,
        request_headers={"anthropic-beta": ",".join(map(str, betas))} if isinstance(betas, list) else {},
        started=moment(request.line.timestamp),
        visible="parsed",  # a message that is sent again with its keys in another order has the same hash
    )


def _host(response_id: str, model: str) -> str:
    """Other vendors' models reach Claude Code through gateways, whose rules and prices are unknown."""
    return _CLOUDS.get(response_id[:9], _VENDOR) if "claude" in model else ""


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
