"""OpenAI's Chat Completions API."""

import json
from collections.abc import Iterator

from otelctx.simulator import openai_rules as rules
from otelctx.simulator.cache import Turn, output_tokens
from otelctx.simulator.script import Json, Response, deltas


def create(turn: Turn) -> Response:
    body = turn.request.body
    pieces = rules.prompt(body, body["messages"], turn)
    reply = turn.ask()
    bill = rules.bill(pieces, turn)

    message: Json = {"role": "assistant", "content": reply.text or None}
    for call in reply.tool_calls:
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message.setdefault("tool_calls", []).append(
            {"id": turn.new_id("call_"), "type": "function", "function": function}
        )
    writes = {"cache_write_tokens": bill.write} if rules.bills_writes(body["model"]) else {}
    finish_reason = "length" if reply.cut_off else "tool_calls" if reply.tool_calls else "stop"
    completion = {
        "id": turn.new_id("chatcmpl-"),
        "object": "chat.completion",
        "created": int(turn.request.time),
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": bill.prompt,
            "completion_tokens": output_tokens(reply),
            "total_tokens": bill.prompt + output_tokens(reply),
            "prompt_tokens_details": {"cached_tokens": bill.read, **writes},
        },
    }
    if not body.get("stream"):
        return Response.plain(completion)
    with_usage = bool((body.get("stream_options") or {}).get("include_usage"))
    return Response.stream(completion, _chunks(completion, with_usage), end=(b"data: [DONE]\n\n",))


def _chunks(completion: Json, with_usage: bool) -> Iterator[Json]:
    base: Json = completion | {"object": "chat.completion.chunk", "choices": [], "usage": None}
    choice = completion["choices"][0]

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return base | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk({"role": "assistant"})
    yield from (chunk({"content": part}) for part in deltas(choice["message"]["content"] or ""))
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        yield chunk({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for part in deltas(call["function"]["arguments"]):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": part}}]})
    yield chunk({}, choice["finish_reason"])
    if with_usage:
        yield base | {"usage": completion["usage"]}
