"""OpenAI Responses, with server-held history and compaction items."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from otelctx.providers.dialect import (
    IMAGE_SIZE,
    Answer,
    Ask,
    Dialect,
    Json,
    Piece,
    as_json,
    count,
    dig,
    hosted_name,
    result_piece,
    spread,
    tool_pieces,
    unmarked,
    word,
)
from otelctx.providers.openai_chat import call_piece, content_pieces, read_system, read_usage

_CLIENT_CALLS = ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "apply_patch_call")
_HOSTED_RESULTS = ("output", "outputs", "result", "results")  # a call that the provider ran holds its own result


def read_message(item: Json) -> tuple[str, Iterable[Piece]]:
    value, marker = unmarked(item)
    kind = value.get("type", "message")
    if kind == "message":
        return value["role"], content_pieces(value["role"], value.get("content"))
    if kind in ("function_call", "custom_tool_call"):
        return "assistant", [call_piece(value.get("call_id"), value, "")]
    if kind.endswith("_output"):
        return "tool", [result_piece(value.get("call_id"), _output(value), "", marker)]
    if kind == "reasoning":
        return "assistant", [Piece("thinking", value.get("id") or value, size=len(as_json(value)) // 2)]
    if kind == "compaction":
        sealed = value["encrypted_content"]
        return "user", [Piece("summary", sealed, text="", size=len(sealed) // 2, ref=sealed)]
    if kind.endswith("_call") and any(value.get(key) for key in _HOSTED_RESULTS):
        name = hosted_name(value.get("server_label"), value.get("name") or kind.removesuffix("_call"))
        size = IMAGE_SIZE if kind == "image_generation_call" else None
        return "assistant", [Piece("hosted_result", value, size=size, name=name)]
    if kind.endswith("_call") or kind == "item_reference":
        return "assistant", [Piece("tool_call", value, name=kind, ref=value.get("call_id", ""))]
    return "developer", [Piece("reminder", value)]


def _output(item: Json) -> Any:
    if "output" not in item:  # a tool search has `tools`, and a program `result`
        return as_json(item.get("tools") or item.get("result"))
    return [item["output"]] if isinstance(item["output"], dict) else item["output"]  # a screenshot stands alone


def _runs_on_client(call: Json) -> bool:
    if call.get("type") == "shell_call":
        return word(dig(call, "environment", "type")) != "container_reference"
    return call.get("type") in _CLIENT_CALLS or call.get("execution") == "client"


def read_ask(body: Json) -> Ask:
    conversation = word(body.get("conversation")) or word(dig(body, "conversation", "id"))
    params = spread(body, "reasoning", "text", "prompt_cache_options")
    return Ask(params, word(body.get("previous_response_id")), conversation)


def read_answer(stream: Iterable[Json]) -> Answer:
    events = list(stream)
    answer = Answer()
    response = next((event["response"] for event in reversed(events) if "response" in event), None) or events[-1]
    answer.id, answer.model = word(response.get("id")), word(response.get("model"))
    streamed = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    output = response.get("output") or streamed  # some servers leave it out of a stream's last event
    for item in output:
        kind = str(item.get("type"))
        if kind == "message" and item.get("role") != "user":
            answer.texts += [part.get("text") or "" for part in item.get("content") or ()]
        elif kind == "compaction":
            # Each event that shows the item encrypts it anew.
            forms = [item, *(event["item"] for event in events if dig(event, "item", "type") == "compaction")]
            answer.compaction, answer.summaries = "done", [form.get("encrypted_content") or "" for form in forms]
        elif _runs_on_client(item):
            answer.tool_calls[str(item.get("call_id"))] = str(item.get("name", kind))
            answer.arguments.append(word(item.get("arguments")) or "")
        elif kind.endswith("_call"):
            answer.summed += 1
    read_usage(response.get("usage") or {}, "input_tokens", "output_tokens", answer)
    answer.truncated = dig(response, "incomplete_details", "reason") == "max_output_tokens"
    answer.retention = word(response.get("prompt_cache_retention"))
    if response.get("object") == "response.compaction":
        answer.compaction_pass = answer.usage
    if tier := word(response.get("service_tier")):
        answer.tier = {"service_tier": tier}
    if (verdict := response.get("prompt_cache_diagnostics")) and verdict.get("type") != "cache_hit":
        answer.reason = word(verdict.get("reason") or verdict.get("type"))
        answer.missed_tokens = count(verdict.get("cache_missed_tokens"))
    return answer


DIALECT = Dialect(
    "tools",
    "instructions",
    "input",
    tool_pieces,
    partial(read_system, path="instructions"),
    read_message,
    read_ask,
    read_answer,
    system_in_messages=True,
)
