"""Bedrock Converse, and Nova's InvokeModel, which is nearly the same. Its markers are list elements of their own."""

from collections.abc import Iterable, Iterator
from typing import Any

from otelctx.providers.anthropic import TRUNCATED
from otelctx.providers.dialect import (
    Answer,
    Ask,
    Dialect,
    Json,
    Piece,
    count,
    dig,
    image_piece,
    listed,
    result_piece,
    spread,
    system_piece,
    text_piece,
    tool_pieces,
    unmarked,
    word,
)
from otelctx.records.call import Usage

_INVOKE_EVENTS = ("contentBlockStart", "contentBlockDelta", "messageStop", "metadata")


def read_tools(config: Any) -> Iterator[Piece]:
    return tool_pieces(config.get("tools"), "toolConfig.tools")


def read_system(system: Any) -> Iterator[Piece]:
    for where, block in listed(system, "system"):
        value, marker = unmarked(block)
        if "text" in value:
            yield system_piece(value["text"], where, marker)
        else:
            yield Piece("system", value or None, where, marker=marker)


def read_message(message: Json) -> tuple[str, Iterable[Piece]]:
    role = message["role"]
    return role, [_piece(role, block, where) for where, block in listed(message.get("content"), ".content")]


def _piece(role: str, block: Json, where: str) -> Piece:
    value, marker = unmarked(block)
    match value:
        case {"text": str(text)}:
            return text_piece(role, text, where, marker)
        case {"toolUse": dict(use)}:
            return Piece("tool_call", unmarked(use)[0], where, name=str(use.get("name")), ref=str(use.get("toolUseId")))
        case {"toolResult": dict(result)}:
            failed = result.get("status") == "error"
            return result_piece(result.get("toolUseId"), result.get("content", ""), where, failed=failed)
        case {"reasoningContent": _}:
            return Piece("thinking", value, where)
        case {"image": _} | {"document": _} | {"video": _}:
            return image_piece(value, where)
    return Piece("user", value or None, where, marker=marker)


def read_ask(body: Json) -> Ask:
    params = spread(body, "additionalModelRequestFields", "toolConfig", "inferenceConfig")
    params.pop("toolConfig.tools", None)
    return Ask(params)


def read_answer(events: Iterable[Json]) -> Answer:
    answer = Answer()
    for wrapped in events:
        event = next((wrapped[name] for name in _INVOKE_EVENTS if name in wrapped), wrapped)
        for block in dig(event, "output", "message", "content") or (event.get("delta") or event.get("start") or {},):
            answer.texts.append(block.get("text") or "")
            if call_id := word(dig(block, "toolUse", "toolUseId")):
                answer.tool_calls[call_id] = str(dig(block, "toolUse", "name"))
        answer.fallback = answer.fallback or word(dig(event, "trace", "promptRouter", "invokedModelId"))
        answer.finished |= bool(event.get("stopReason"))
        answer.truncated |= event.get("stopReason") in TRUNCATED
        if tier := word(dig(event, "serviceTier", "type")):
            answer.tier = {"service_tier": tier}
        usage = event.get("usage") or {}
        if (fresh := count(usage.get("inputTokens"))) is not None:
            # The cache counters are left out when they are zero.
            read, write = (
                count(usage.get(f"{name}Tokens")) or count(usage.get(f"{name}TokenCount")) or 0
                for name in ("cacheReadInput", "cacheWriteInput")
            )
            long = sum(
                count(part["inputTokens"]) or 0 for part in usage.get("cacheDetails") or () if part["ttl"] == "1h"
            )
            answer.splits_writes = bool(usage.get("cacheDetails"))
            answer.usage = Usage(fresh + read + write, read, write, count(usage.get("outputTokens")), long)
    return answer


DIALECT = Dialect(
    "toolConfig", "system", "messages", read_tools, read_system, read_message, read_ask, read_answer, "cachePoint"
)
