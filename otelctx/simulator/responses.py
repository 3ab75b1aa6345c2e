"""OpenAI's Responses API, with stored history and compaction."""

import json
from collections.abc import Iterator

from otelctx.simulator import openai_rules as rules
from otelctx.simulator.cache import Bill, Piece, Turn, output_tokens, size, tokens
from otelctx.simulator.script import Failure, Json, Reply, Response, deltas


def create(turn: Turn) -> Response:
    body = turn.request.body
    items = _history(turn)
    pieces = _prompt(items, turn)
    triggered = any(item.get("type") == "compaction_trigger" for item in items)
    reply = Reply() if triggered or (body.get("prompt_cache_options") or {}).get("prewarm") else turn.ask()
    bill = rules.bill(pieces, turn)

    output = list(_output(reply, turn))
    if triggered or any(size(pieces) > edit["compact_threshold"] for edit in body.get("context_management") or []):
        output.insert(0, _compaction(turn))
    response = {
        "id": turn.new_id("resp_"),
        "object": "response",
        "created_at": int(turn.request.time),
        "status": "incomplete" if reply.cut_off else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.cut_off else None,
        "model": body["model"],
        "output": output,
        "parallel_tool_calls": body.get("parallel_tool_calls", True),
        "previous_response_id": body.get("previous_response_id"),
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
        "usage": _usage(bill, output_tokens(reply)),
    }
    for name in (body.get("store") is not False and response["id"], _conversation(body)):
        if name:
            turn.held[name] = turn.request.time, {"input": items + output}
    if not body.get("stream"):
        return Response.plain(response)
    return Response.stream(response, (event | {"sequence_number": n} for n, event in enumerate(_events(response))))


def compact(turn: Turn) -> Response:
    items = _history(turn)
    bill = rules.bill(_prompt(items, turn), turn)
    item = _compaction(turn)
    return Response.plain(
        {
            "id": turn.new_id("resp_"),
            "object": "response.compaction",
            "created_at": int(turn.request.time),
            "output": [*(kept for kept in items if kept.get("role") == "user"), item],
            "usage": _usage(bill, tokens(item["encrypted_content"])),
        }
    )


def _conversation(body: Json) -> str | None:
    named = body.get("conversation")
    return str(named["id"]) if isinstance(named, dict) else named


def _history(turn: Turn) -> list[Json]:
    body = turn.request.body
    previous = body.get("previous_response_id")
    if previous and previous not in turn.held:
        raise Failure(400, f"Previous response with id '{previous}' not found.", "previous_response_not_found")
    _, held = turn.held.get(previous or _conversation(body) or "", (0, {"input": []}))
    new = body.get("input") or []
    items = [*held["input"], *([{"role": "user", "content": new}] if isinstance(new, str) else new)]
    start = max((index for index, item in enumerate(items) if item.get("type") == "compaction"), default=0)
    return [item for item in items[:start] if item.get("role") in ("system", "developer")] + items[start:]


def _prompt(items: list[Json], turn: Turn) -> list[Piece]:
    body = turn.request.body
    instructions = [{"role": "developer", "content": body["instructions"]}] if body.get("instructions") else []
    return rules.prompt(body, instructions + items, turn)


def _compaction(turn: Turn) -> Json:
    return {"type": "compaction", "id": turn.new_id("cmp_"), "encrypted_content": turn.new_id("") * 60}


def _output(reply: Reply, turn: Turn) -> Iterator[Json]:
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        yield {"type": "reasoning", "id": turn.new_id("rs_"), "summary": summary, "encrypted_content": turn.new_id("")}
    if reply.text:
        parts = [{"type": "output_text", "text": reply.text, "annotations": []}]
        yield {
            "type": "message",
            "id": turn.new_id("msg_"),
            "role": "assistant",
            "status": "completed",
            "content": parts,
        }
    for call in reply.tool_calls:
        yield {
            "type": "function_call",
            "id": turn.new_id("fc_"),
            "call_id": turn.new_id("call_"),
            "name": call.name,
            "arguments": json.dumps(call.arguments),
            "status": "completed",
        }


def _usage(bill: Bill, output: int) -> Json:
    by_lifetime = {"ttl_30m_tokens": bill.write - bill.write_long, "ttl_12h_tokens": bill.write_long}
    return {
        "input_tokens": bill.prompt,
        "input_tokens_details": {
            "cached_tokens": bill.read,
            "cache_write_tokens": bill.write,
            **({"cache_write_tokens_details": by_lifetime} if bill.write else {}),
        },
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": bill.prompt + output,
    }


def _events(response: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {name: type(item[name])() for name in ("content", "arguments") if name in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if item["type"] == "message":
            part, at = item["content"][0], at | {"content_index": 0}
            yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
            for delta in deltas(part["text"]):
                yield {"type": "response.output_text.delta", **at, "delta": delta, "logprobs": []}
            yield {"type": "response.output_text.done", **at, "text": part["text"], "logprobs": []}
            yield {"type": "response.content_part.done", **at, "part": part}
        elif item["type"] == "function_call":
            for delta in deltas(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **at, "delta": delta}
            yield {"type": "response.function_call_arguments.done", **at, "arguments": item["arguments"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}
