"""Anthropic's Messages API, with threads and context management."""

import json
from collections.abc import Iterator

from otelctx.simulator import anthropic_rules as rules
from otelctx.simulator.cache import Bill, Turn, output_tokens, size, tokens
from otelctx.simulator.script import Failure, Json, Reply, Response, deltas

THREAD_LIFETIME = 300
SUMMARY = "The conversation so far, as summarised by the simulated provider. " * 20
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def error(failure: Failure) -> Json:
    details = {"details": {"error_code": failure.code}} if failure.code else {}
    kind = ERROR_TYPES.get(failure.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": failure.message, **details}}


def count_tokens(turn: Turn) -> Response:
    return Response.plain({"input_tokens": _size(turn.request.body, turn)})


def create(turn: Turn) -> Response:
    body = _with_thread(turn)
    edits = {edit["type"]: edit for edit in (body.get("context_management") or {}).get("edits", [])}
    body, applied = _clear_tool_results(body, edits.get("clear_tool_uses_20250919"), turn)
    pieces = rules.prompt(body, turn.strips_billing)
    if size(pieces) > (window := turn.window or rules.window(body["model"])):
        raise Failure(400, f"prompt is too long: {size(pieces)} tokens > {window} maximum")
    reply = Reply() if body["max_tokens"] == 0 else turn.ask()

    content: list[Json] = []
    passes: list[Json] = []
    if (edit := edits.get("compact_20260112")) and size(pieces) > _value(edit, "trigger", 150_000):
        passes.append({"type": "compaction", **_usage(rules.bill(pieces, turn), tokens(SUMMARY))})
        content.append({"type": "compaction", "content": f"{turn.new_id('Summary ')}. {SUMMARY}"})
        pieces = rules.prompt(body | {"messages": [{"role": "assistant", "content": content}]}, turn.strips_billing)
    content += _content(reply, turn)
    usage = _usage(rules.bill(pieces, turn), output_tokens(reply))
    stop_reason = "max_tokens" if reply.cut_off or not content else "tool_use" if reply.tool_calls else "end_turn"
    message: Json = {
        "id": turn.new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": usage | ({"iterations": [*passes, {"type": "message", **usage}]} if passes else {}),
    }
    if edits:
        message["context_management"] = {"applied_edits": applied}
    if body.get("thread"):
        history = [m | {"content": [b | {"cache_control": None} for b in _blocks(m)]} for m in body["messages"]]
        history.append({"role": "assistant", "content": content})
        turn.held[message["id"]] = turn.request.time, body | {"messages": history}
    return Response.stream(message, _events(message)) if body.get("stream") else Response.plain(message)


def _blocks(message: Json) -> list[Json]:
    return rules.blocks(message["content"])


def _size(body: Json, turn: Turn) -> int:
    return size(rules.prompt(body, turn.strips_billing))


def _value(edit: Json, name: str, default: int) -> int:
    return int(edit[name]["value"]) if edit.get(name) else default


def _with_thread(turn: Turn) -> Json:
    body = turn.request.body
    if (body.get("thread") or {}).get("type") != "continue":
        return body
    when, held = turn.held.get(body["thread"]["previous_message_id"], (0, {}))
    if not held or turn.request.time - when > THREAD_LIFETIME:
        raise Failure(404, "The thread was not found.", "thread_not_found")
    head = {"tools": held.get("tools"), "system": held.get("system")}
    return body | head | {"messages": held["messages"] + body["messages"]}


def _clear_tool_results(body: Json, edit: Json | None, turn: Turn) -> tuple[Json, list[Json]]:
    if not edit or (before := _size(body, turn)) <= _value(edit, "trigger", 100_000):
        return body, []
    results = [b["tool_use_id"] for m in body["messages"] for b in _blocks(m) if b["type"] == "tool_result"]
    old = set(results[: max(0, len(results) - _value(edit, "keep", 3))])
    messages = [
        m | {"content": [b | {"content": "[cleared]"} if b.get("tool_use_id") in old else b for b in _blocks(m)]}
        for m in body["messages"]
    ]
    edited = body | {"messages": messages}
    if (cleared := before - _size(edited, turn)) < _value(edit, "clear_at_least", 1):
        return body, []
    return edited, [{"type": edit["type"], "cleared_tool_uses": len(old), "cleared_input_tokens": cleared}]


def _content(reply: Reply, turn: Turn) -> Iterator[Json]:
    if reply.thinking:
        yield {"type": "thinking", "thinking": reply.thinking, "signature": turn.new_id("sig")}
    if reply.text:
        yield {"type": "text", "text": reply.text}
    for call in reply.tool_calls:
        yield {"type": "tool_use", "id": turn.new_id("toolu_"), "name": call.name, "input": call.arguments}


def _usage(bill: Bill, output: int) -> Json:
    return {
        "input_tokens": bill.prompt - bill.read - bill.write,
        "cache_creation_input_tokens": bill.write,
        "cache_read_input_tokens": bill.read,
        "cache_creation": {
            "ephemeral_5m_input_tokens": bill.write - bill.write_long,
            "ephemeral_1h_input_tokens": bill.write_long,
        },
        "output_tokens": output,
    }


def _events(message: Json) -> Iterator[Json]:
    def without(data: Json, name: str) -> Json:
        return {key: value for key, value in data.items() if key != name}

    usage = without(message["usage"], "iterations") | {"output_tokens": 1}
    start: Json = without(message, "context_management") | {"content": [], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        empty, changes = _block_stream(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": change} for change in changes)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": message["stop_reason"], "stop_sequence": None},
        "usage": without(message["usage"], "cache_creation"),
        **({"context_management": message["context_management"]} if "context_management" in message else {}),
    }
    yield {"type": "message_stop"}


def _block_stream(block: Json) -> tuple[Json, list[Json]]:
    """The fields of a block that start empty, and the deltas that fill them."""
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": part} for part in deltas(block["text"])]
        case "thinking":
            thoughts = [{"type": "thinking_delta", "thinking": part} for part in deltas(block["thinking"])]
            signature = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*thoughts, signature]
        case "compaction":
            return {"content": None}, [{"type": "compaction_delta", "content": block["content"]}]
    parts = deltas(json.dumps(block["input"]))
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
