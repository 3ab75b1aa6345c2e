"""Where each convention puts each fact about a call: GenAI, OpenLLMetry, OpenInference and Vercel's AI SDK."""

import re
from contextlib import suppress
from typing import Any

from msgspec import DecodeError
from msgspec.json import decode

from otelctx.providers.dialect import Json

# The attribute that says what a span is, and its values for a model call. The first that a span has decides.
# Agents, chains and `ai.generateText` itself hold sums of their children's usage, and are no calls.
_KINDS = {
    "ai.operationId": (
        "ai.generateText.doGenerate",
        "ai.streamText.doStream",
        "ai.generateObject.doGenerate",
        "ai.streamObject.doStream",
    ),
    "openinference.span.kind": ("LLM",),
    "gen_ai.operation.name": ("chat", "generate_content", "text_completion"),
    "llm.request.type": ("chat", "completion"),
}
# These repeat the provider's own `usage`, in JSON. Its fields are looked up under "usage.".
_RAW_RESPONSES = ("output.value", "ai.response.providerMetadata")
_PROMPT_TOKENS = re.compile(r"(input|prompt)_?token(s|_?count)$", re.IGNORECASE)

# Each fact's names, the most trusted first.
NAMES = {
    "model": (
        "gen_ai.request.model",
        "ai.model.id",
        "llm.request.model_name",
        "llm.model_name",
        "gen_ai.response.model",
    ),
    "answering_model": ("gen_ai.response.model", "ai.response.model", "llm.response.model_name"),
    "provider": ("gen_ai.provider.name", "ai.model.provider", "gen_ai.system", "llm.provider", "llm.system"),
    "response_id": ("gen_ai.response.id", "ai.response.id", "response.id"),
    "previous_id": ("gen_ai.request.previous_response.id",),
    "max_tokens": ("gen_ai.request.max_tokens",),
    "finish": ("gen_ai.response.finish_reasons", "ai.response.finishReason", "llm.finish_reason"),
    "first_chunk": ("gen_ai.response.time_to_first_chunk",),
    "agent": ("gen_ai.agent.name", "ai.telemetry.functionId", "traceloop.workflow.name"),
    "conversation": ("gen_ai.conversation.id", "session.id"),
    "prompt": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
    ),
    "output": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    "read": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
        "usage.cache_read_input_tokens",
    ),
    "write": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
        "usage.cache_creation_input_tokens",
    ),
    "write_long": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens", "usage.ephemeral_1h_input_tokens"),
}


def is_call(attributes: Json) -> bool:
    name = next((name for name in _KINDS if name in attributes), None)
    return name is not None and attributes[name] in _KINDS[name]


def looks_like_call(attributes: Json) -> bool:
    """It counts prompt tokens, and does not say that it is something else, such as an agent's whole run."""
    said = next((name for name in _KINDS if name in attributes), None)
    counted = any(_PROMPT_TOKENS.search(name) and value not in (None, 0, "0") for name, value in attributes.items())
    return counted and (not said or is_call(attributes))


def facts(attributes: Json) -> Json:
    """Those of `NAMES` that the span has."""
    known = _from_raw_response(attributes) | attributes
    found = {
        fact: [known[name] for name in names if known.get(name) not in (None, "")] for fact, names in NAMES.items()
    }
    return {fact: values[0] for fact, values in found.items() if values}


def parsed(value: Any) -> Any:
    """A structured attribute usually travels as JSON text. Raises `DecodeError` if a length limit has cut it."""
    return decode(value) if isinstance(value, str) else value


def _from_raw_response(attributes: Json) -> Json:
    for name in attributes.keys() & _RAW_RESPONSES:
        with suppress(DecodeError, AttributeError, TypeError):
            response = parsed(attributes[name])
            usage = response.get("anthropic", response).get("usage") or {}
            counts = usage | (usage.get("cache_creation") or {})
            return {f"usage.{key}": n for key, n in counts.items()} | {"response.id": response.get("id")}
    return {}
