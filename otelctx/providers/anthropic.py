"""Anthropic Messages: on the Claude API, Bedrock, Vertex and compatible servers."""

import base64
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from otelctx.providers.dialect import (
    Answer,
    Ask,
    Dialect,
    Json,
    Piece,
    as_json,
    count,
    dig,
    hosted_name,
    image_piece,
    listed,
    result_piece,
    spread,
    system_piece,
    text_piece,
    tool_pieces,
    unmarked,
    with_rest,
    word,
)
from otelctx.records.call import Usage

TIERED_BY = ("speed", "service_tier", "inference_geo")  # the fields of usage that set the price
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
_SAMPLING = ("message", "fallback_message")
TRUNCATED = ("max_tokens", "model_context_window_exceeded")  # stop reasons
_DEFAULT_COMPACT_THRESHOLD = 150_000
# A refusal before any output is free, except in these categories. Source: "Refusals and fallback pricing".
_BILLED_REFUSALS = ("bio", "frontier_llm", "reasoning_extraction")


def read_system(system: Any) -> Iterator[Piece]:
    for where, block in listed(system, "system"):
        yield system_piece(block["text"], where, unmarked(block)[1])


def read_message(message: Json) -> tuple[str, Iterable[Piece]]:
    role, blocks = message["role"], list(listed(message.get("content"), ".content"))
    hosted = {
        str(block.get("id")): hosted_name(block.get("server_name"), block.get("name"))
        for _, block in blocks
        if block.get("type") in _HOSTED_CALLS
    }
    pieces = [_piece(role, block, where, hosted) for where, block in blocks]
    for piece, (_, block) in zip(pieces, blocks, strict=True):
        inner = block["content"] if piece.ref and isinstance(block.get("content"), list) else ()
        if any(dig(each, "citations", "enabled") for each in (block, *inner)):
            piece.switch = "citations"
    if not pieces and role == "system":  # it may only change a setting from here on
        pieces = [Piece("reminder", "")]
    return role, with_rest(message, ("role", "content"), pieces)


def _piece(role: str, block: Json, where: str, hosted: dict[str, str]) -> Piece:
    """`hosted` names the calls in this message that the provider ran, by their ids."""
    value, marker = unmarked(block)
    match value.get("type"):
        case "text":
            return text_piece(role, value["text"], where, marker)
        case "tool_use":
            call = {key: value.get(key) for key in ("id", "name", "input")}
            return Piece("tool_call", call, where, name=str(call["name"]), ref=str(call["id"]), marker=marker)
        case "tool_result":
            failed = value.get("is_error") is True
            return result_piece(value.get("tool_use_id"), value.get("content", ""), where, marker, failed)
        case str(kind) if kind.endswith("_tool_result"):
            name = hosted.get(str(value.get("tool_use_id")), kind.removesuffix("_tool_result"))
            return Piece("hosted_result", value, where, name=name, marker=marker)
        case "thinking" | "redacted_thinking":
            return Piece("thinking", value, where, marker=marker)
        case "image" | "document" if dig(value, "source", "type") not in ("text", "content"):
            return image_piece(value, where, marker)
        case "cache_edits":
            return Piece("cleared", value, where, marker=marker)
        case "compaction":
            summary = value.get("content") or ""
            return Piece("summary" if summary else "assistant", value, where, summary, ref=summary, marker=marker)
    return Piece("assistant" if role == "assistant" else "user", value, where, marker=marker)


def read_ask(body: Json) -> Ask:
    previous_id = word(dig(body, "thread", "previous_message_id"))
    may_clear = "cache_edits" in body or "context_hint" in body
    ask = Ask(
        spread(body, "output_config", "container"), previous_id, inherits_head=bool(previous_id), may_clear=may_clear
    )
    ask.params.pop("container.id", None)
    for edit in dig(body, "context_management", "edits") or ():
        if str(dig(edit, "type")).startswith("compact"):
            ask.compact_threshold = count(dig(edit, "trigger", "value")) or _DEFAULT_COMPACT_THRESHOLD
    return ask


def read_answer(events: Iterable[Json]) -> Answer:
    answer = Answer()
    usage: Json = {}
    opening = None
    stop: Json = {}
    for event in events:
        if "bytes" in event:  # Bedrock's wrapping
            event = msgspec.json.decode(base64.b64decode(event["bytes"]))
        kind = event.get("type")
        if kind == "content_block_delta":
            delta = event["delta"]
            if "text" in delta:
                answer.texts.append(delta["text"])
            elif "partial_json" in delta:
                answer.arguments.append(delta["partial_json"])
            elif delta.get("type") == "compaction_delta":
                answer.summaries = ["".join(answer.summaries) + (delta.get("content") or "")]
        elif kind == "content_block_start":
            _read_block(event["content_block"], answer)
        else:
            message = event.get("message") if kind == "message_start" else event
            if isinstance(message, dict):
                _read_envelope(message, answer)
                stop = message.get("delta") or (message if message.get("stop_reason") else stop)
                # A delta's counters are cumulative.
                usage |= {key: value for key, value in (message.get("usage") or {}).items() if value is not None}
            if kind == "message_start":
                usage.pop("output_tokens", None)  # a placeholder, wrong for a stream that is cut short
                opening = _usage(usage)
    read_usage(usage, answer)
    answer.finished, answer.truncated = bool(stop.get("stop_reason")), stop.get("stop_reason") in TRUNCATED
    if stop.get("stop_reason") == "refusal" and answer.usage and not answer.usage.output and len(answer.passes) < 2:
        answer.unbilled = dig(stop, "stop_details", "category") not in _BILLED_REFUSALS
    if opening and answer.summed > 1 and not answer.passes:
        answer.passes = [opening]
    if answer.compaction:
        answer.compaction = "done" if any(answer.summaries) else "failed"
    return answer


def _read_envelope(message: Json, answer: Answer) -> None:
    answer.id = answer.id or word(message.get("id"))
    answer.model = answer.model or word(message.get("model"))
    for block in message.get("content") or ():
        _read_block(block, answer)
    read_diagnostics(message.get("diagnostics"), answer)
    if edits := dig(message, "context_management", "applied_edits"):
        answer.cleared_tokens = sum(count(edit.get("cleared_input_tokens")) or 0 for edit in edits)
    for change in message.get("input_transformations") or ():
        if change.get("type") == "thinking_dropped":
            answer.dropped_thinking = answer.dropped_thinking or word(change.get("path"))


def _read_block(block: Json, answer: Answer) -> None:
    match block.get("type"):
        case "text":
            answer.texts.append(block.get("text") or "")
        case "tool_use":
            answer.tool_calls[str(block.get("id"))] = str(block.get("name"))
            answer.arguments.append(as_json(block.get("input")))
        case kind if kind in _HOSTED_CALLS:
            answer.summed += 1
        case "fallback" if dig(block, "trigger", "category") not in _BILLED_REFUSALS:
            answer.free_refusals.append(word(dig(block, "from", "model")))
        case "compaction":
            answer.compaction, answer.summaries = "done", [block.get("content") or ""]


def read_diagnostics(diagnostics: Any, answer: Answer) -> None:
    if reason := dig(diagnostics, "cache_miss_reason"):
        answer.reason = word(dig(reason, "type"))
        answer.missed_tokens = count(dig(reason, "cache_missed_input_tokens"))


def read_usage(usage: Json, answer: Answer) -> None:
    """The top level sums the sampling passes, and leaves out compaction and advisor passes."""
    answer.usage = _usage(usage)
    answer.tier = {key: usage[key] for key in TIERED_BY if word(usage.get(key))}
    answer.splits_writes = bool(usage.get("cache_creation"))
    models: list[str | None] = []  # of `answer.passes`
    for step in usage.get("iterations") or ():
        if not (part := _usage(step)):
            continue
        if step.get("type") == "fallback_message":  # the attempts before it were refused
            attempts = zip(models, answer.passes, strict=True)
            answer.side_passes += [(model, it) for model, it in attempts if it.output or not _free(model, answer)]
            answer.passes, models, answer.fallback = [], [], word(step.get("model")) or answer.model
        if step.get("type") in _SAMPLING:
            answer.passes.append(part)
            models.append(word(step.get("model")))
        else:
            answer.side_passes.append((word(step.get("model")), part))
        if step.get("type") == "compaction":
            answer.compaction_pass = part
    if answer.passes:
        answer.summed = 1


def _free(model: str | None, answer: Answer) -> bool:
    return model in answer.free_refusals if model else bool(answer.free_refusals)


def _usage(usage: Json) -> Usage | None:
    fresh = count(usage.get("input_tokens"))
    read = count(usage.get("cache_read_input_tokens"))
    write = count(usage.get("cache_creation_input_tokens"))
    if fresh is None or not (prompt := fresh + (read or 0) + (write or 0)):
        return None
    long = count(dig(usage, "cache_creation", "ephemeral_1h_input_tokens")) or 0
    return Usage(prompt, read, write, count(usage.get("output_tokens")), long)


DIALECT = Dialect(
    "tools", "system", "messages", tool_pieces, read_system, read_message, read_ask, read_answer, "cache_control"
)
