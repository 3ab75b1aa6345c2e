"""OpenAI Chat Completions, and the servers that copy it: OpenRouter, DeepSeek, vLLM, llama.cpp, LiteLLM."""

from collections.abc import Iterable, Iterator
from typing import Any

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

_OTHER_READS = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens")  # as compatible servers say it


def read_system(system: Any, path: str = "system") -> Iterator[Piece]:
    return (system_piece(block["text"], where) for where, block in listed(system, path))


def content_pieces(role: str, content: Any) -> Iterator[Piece]:
    for where, part in listed(content, ".content"):
        value, marker = unmarked(part)
        text = value.get("text", value.get("refusal"))
        if isinstance(text, str):
            if text:
                yield text_piece(role, text, where, marker)
        elif "thinking" in str(value.get("type")):
            yield Piece("thinking", value, where, marker=marker)
        else:
            yield image_piece(value, where, marker)


def call_piece(call_id: Any, function: Json, where: str) -> Piece:
    name, arguments = str(function.get("name")), function.get("arguments", function.get("input"))
    return Piece("tool_call", {"id": call_id, "name": name, "arguments": arguments}, where, name=name, ref=str(call_id))


def read_message(message: Json) -> tuple[str, Iterable[Piece]]:
    role = message["role"]
    if role in ("tool", "function"):
        pieces = [result_piece(message.get("tool_call_id"), message.get("content") or "", ".content")]
    else:
        thoughts = ("reasoning_content", "reasoning_details", "thinking_blocks")
        pieces = [Piece("thinking", message[key], f".{key}") for key in thoughts if message.get(key)]
        pieces += content_pieces(role, message.get("content"))
        for where, call in listed(message.get("tool_calls"), ".tool_calls"):
            pieces.append(call_piece(call.get("id"), call.get("function") or call.get("custom") or {}, where))
    if pieces and (marker := unmarked(message)[1]):
        pieces[-1].marker = marker
    return role, pieces


def read_ask(body: Json) -> Ask:
    return Ask(spread(body, "reasoning", "prompt_cache_options"))


def read_usage(usage: Json, prompt: str, output: str) -> Usage | None:
    """`prompt` and `output` name the totals, which Chat and Responses spell differently."""
    if not (total := count(usage.get(prompt))):
        return None
    details = usage.get(f"{prompt}_details")
    reads = (dig(details, "cached_tokens"), *map(usage.get, _OTHER_READS))
    writes = (dig(details, "cache_write_tokens"), usage.get("cache_creation_input_tokens"))
    read, write = (next((n for n in map(count, found) if n is not None), None) for found in (reads, writes))
    long = count(dig(details, "cache_write_tokens_details", "ttl_12h_tokens")) or 0
    return Usage(total, read, write, count(usage.get(output)), long)


def read_answer(events: Iterable[Json]) -> Answer:
    answer = Answer()
    for event in events:
        answer.id = answer.id or word(event.get("id"))
        answer.model = answer.model or word(event.get("model"))
        for choice in (event.get("choices") or ())[:1]:
            message = choice.get("message") or choice.get("delta") or {}
            if text := word(message.get("content")):
                answer.texts.append(text)
            for call in message.get("tool_calls") or ():
                if call_id := word(call.get("id")):
                    answer.tool_calls.setdefault(call_id, str(dig(call, "function", "name")))
        if usage := event.get("usage") or dig(event, "x_groq", "usage"):
            answer.usage = read_usage(usage, "prompt_tokens", "completion_tokens")
            answer.upstream = word(event.get("provider"))
            if tier := word(event.get("service_tier")):
                answer.tier = {"service_tier": tier}
    return answer


DIALECT = Dialect(
    "tools", "system", "messages", tool_pieces, read_system, read_message, read_ask, read_answer, None, True
)
