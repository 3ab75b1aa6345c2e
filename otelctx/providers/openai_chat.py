"""OpenAI Chat Completions, and the servers that copy it: OpenRouter, DeepSeek, vLLM, llama.cpp, LiteLLM."""

from collections.abc import Iterable, Iterator
from typing import Any

from otelctx.providers.dialect import (
    MARKER_KEYS,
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
    with_rest,
    word,
)
from otelctx.records.call import Usage

# Where servers put each count: in the details of the prompt's total, or beside that total.
_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens", "num_cached_tokens")
_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_WRITE_SPLITS = ("cache_write_tokens_details", "cache_creation_token_details", "cache_creation")
_LONG_WRITES = ("ttl_12h_tokens", "ephemeral_1h_input_tokens", "ephemeral_12h_input_tokens")
_TRUNCATED = ("length", "model_length", "model_context_window_exceeded")  # finish reasons; Mistral's and Z.ai's too
_THOUGHTS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "tool_plan")
_READ_FIELDS = {"role", "content", "tool_calls", "function_call", "tool_call_id", *_THOUGHTS, *MARKER_KEYS}
_TICKS_PER_DOLLAR = 10**10  # xAI's unit
_LARGEST_CHARGE = 1e6  # dollars; anything more is not a charge for one call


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
        pieces = [Piece("thinking", message[key], f".{key}") for key in _THOUGHTS if message.get(key)]
        pieces += content_pieces(role, message.get("content"))
        for where, call in listed(message.get("tool_calls"), ".tool_calls"):
            pieces.append(call_piece(call.get("id"), call.get("function") or call.get("custom") or {}, where))
        if function := message.get("function_call"):
            pieces.append(call_piece("", function, ".function_call"))
    if pieces and (marker := unmarked(message)[1]):
        pieces[-1].marker = marker
    return role, with_rest(message, _READ_FIELDS, pieces)


def read_ask(body: Json) -> Ask:
    return Ask(spread(body, "reasoning", "prompt_cache_options"))


def read_usage(usage: Json, prompt_key: str, output_key: str, answer: Answer) -> None:
    """The keys name the totals, which Chat and Responses spell differently."""
    if (prompt := count(usage.get(prompt_key))) is None:
        return
    places = (usage.get(f"{prompt_key}_details") or {}, usage)
    read, write = _first_count(places, _READS), _first_count(places, _WRITES)
    split: Json = next((place[key] for place in places for key in _WRITE_SPLITS if place.get(key)), {})
    long = sum(count(split.get(key)) or 0 for key in _LONG_WRITES)
    output, cached = count(usage.get(output_key)), (read or 0) + (write or 0)
    # Tokens that only `total_tokens` counts are cached ones on some gateways, and reasoning on xAI and Gemini.
    uncounted = (count(usage.get("total_tokens")) or 0) - prompt - (output or 0)
    if max(read or 0, write or 0) > prompt or uncounted == cached:
        prompt, uncounted = prompt + cached, uncounted - cached
    if output is not None and uncounted > 0:
        output += uncounted
    if prompt:
        answer.usage, answer.splits_writes = Usage(prompt, read, write, output, long), bool(split)
        answer.charged_usd = _charge(usage)


def _first_count(places: tuple[Json, ...], keys: tuple[str, ...]) -> int | None:
    """A gateway may fill its own field with zero beside the upstream's, so any other count comes first."""
    counts = [n for place in places for key in keys if key in place and (n := count(place[key])) is not None]
    return next(filter(None, counts), 0) if counts else None


def _charge(usage: Json) -> float | None:
    if ticks := count(usage.get("cost_in_usd_ticks")):
        return ticks / _TICKS_PER_DOLLAR
    charges: list[Any] = [dig(usage, "cost", "total_cost") or usage.get("cost")]  # Perplexity's form, or OpenRouter's
    if usage.get("is_byok"):  # `cost` is then only OpenRouter's fee
        charges.append(dig(usage, "cost_details", "upstream_inference_cost"))
    valid = all(type(charge) in (int, float) and 0 <= charge < _LARGEST_CHARGE for charge in charges)
    return float(sum(charges)) if valid else None


def read_answer(events: Iterable[Json]) -> Answer:
    answer = Answer()
    for event in events:
        answer.id = answer.id or word(event.get("id"))
        answer.model = answer.model or word(event.get("model"))
        answer.upstream = answer.upstream or word(event.get("provider"))
        usage = event.get("usage") or dig(event, "x_groq", "usage")
        for choice in event.get("choices") or ():
            usage = usage or choice.get("usage")  # where Moonshot's streams have it
            if not choice.get("index"):
                _read_choice(choice, answer)
                break
        if usage:
            read_usage(usage, "prompt_tokens", "completion_tokens", answer)
        elif timings := event.get("timings"):  # llama.cpp ends a stream with these, even if usage was not asked for
            read, fresh, output = (count(timings.get(key)) for key in ("cache_n", "prompt_n", "predicted_n"))
            if read is not None and fresh:
                answer.usage = Usage(read + fresh, read, None, output)
        if tier := word(event.get("service_tier")) or word(dig(usage, "service_tier")):
            answer.tier = {"service_tier": tier}
    return answer


def _read_choice(choice: Json, answer: Answer) -> None:
    message = choice.get("message") or choice.get("delta") or {}
    answer.texts += [part.get("text") or "" for _, part in listed(message.get("content"), "")]
    for call in message.get("tool_calls") or ():
        answer.arguments.append(word(dig(call, "function", "arguments")) or "")
        if call_id := word(call.get("id")):
            answer.tool_calls.setdefault(call_id, str(dig(call, "function", "name") or dig(call, "custom", "name")))
    answer.finished |= bool(choice.get("finish_reason"))
    answer.truncated |= choice.get("finish_reason") in _TRUNCATED


DIALECT = Dialect(
    "tools", "system", "messages", tool_pieces, read_system, read_message, read_ask, read_answer, None, True
)
