"""Cohere's v2 chat. Its requests are Chat Completions', and its responses are its own."""

from collections.abc import Iterable

from msgspec.structs import replace

from otelctx.providers import openai_chat
from otelctx.providers.dialect import Answer, Json, count, dig, word
from otelctx.records.call import Usage


def read_answer(events: Iterable[Json]) -> Answer:
    answer = Answer()
    for event in events:
        answer.id = answer.id or word(event.get("id"))
        body = event.get("delta") or event
        answer.texts += [part.get("text") or "" for part in _parts(body, "content")]
        for call in _parts(body, "tool_calls"):
            if call_id := word(call.get("id")):
                answer.tool_calls[call_id] = str(dig(call, "function", "name"))
        answer.finished |= bool(body.get("finish_reason"))
        answer.truncated |= body.get("finish_reason") == "MAX_TOKENS"
        if usage := body.get("usage"):
            # `tokens` is what the model saw. `billed_units` leaves out the text that Cohere adds around a prompt.
            seen, answer.billed_usage = (_usage(usage.get(key)) for key in ("tokens", "billed_units"))
            answer.usage = replace(seen, read=count(usage.get("cached_tokens"))) if seen else answer.billed_usage
    return answer


def _parts(body: Json, key: str) -> list[Json]:
    """A whole response holds a list, and a stream's event one element of it."""
    found = dig(body, "message", key) or []
    return found if isinstance(found, list) else [found]


def _usage(counts: Json | None) -> Usage | None:
    prompt = count(dig(counts, "input_tokens"))
    return Usage(prompt, output=count(dig(counts, "output_tokens"))) if prompt else None


DIALECT = replace(openai_chat.DIALECT, read_answer=read_answer)
