"""Request parameters, reduced to those that may bear on the cache."""

import re
from typing import Any

import msgspec

from otelctx.providers.dialect import Json, count, dig, word
from otelctx.providers.hashing import Hasher
from otelctx.providers.rules import default_params
from otelctx.records.exchange import ROUTING_HEADERS

# By the last word of their path: these steer sampling, delivery or book-keeping, and are no part of a prompt.
_HARMLESS = frozenset(
    """
    model stream stream_options max_tokens max_completion_tokens max_output_tokens maxOutputTokens temperature
    top_p top_k topP topK min_p seed n candidateCount stop stop_sequences stopSequences frequency_penalty
    presence_penalty frequencyPenalty presencePenalty logit_bias logprobs top_logprobs prediction
    metadata requestMetadata labels safety_identifier safetySettings store include background usage summary
    diagnostics comparison_response_id prewarm thread container compaction cache_edits context_hint anthropic_version
    previous_response_id previous_interaction_id conversation cache_control ttl max_tool_calls
    maxTokens max_new_tokens n_predict p k random_seed repetition_penalty repeat_penalty client_metadata moderation
    billing_policy resumption server_timeout_minutes fallbacks fallback_credit_token storage_routing background_options
    prompt_cache_retention
    """.split()  # noqa: SIM905
)
# OpenRouter's name for the thinking budget, which does change the prompt.
_THINKING_BUDGET = "reasoning.max_tokens"
# Each dialect's names for the limit on output.
_OUTPUT_LIMITS = (
    "max_completion_tokens",
    "max_tokens",
    "max_output_tokens",
    "generationConfig.maxOutputTokens",
    "generationConfig.max_output_tokens",
    "generation_config.max_output_tokens",
    "inferenceConfig.maxTokens",
    "inferenceConfig.max_new_tokens",
)
# Fields that choose the machine, and so the cache, that serves a call: on OpenRouter, Fireworks, OpenAI and llama.cpp.
# `prompt_cache_key` does too, but keeps its own name, since newer models also partition the cache by it.
_ROUTING_FIELDS = ("session_id", "provider", "user", "id_slot")
ROUTING = "routing:"
# Stating one of these is the same as leaving it out.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", {"type": "auto"}),
    "toolChoice": ({"auto": {}},),
    "parallel_tool_calls": (True,),
    "speed": ("standard",),
    "service_tier": ("auto", "default"),
    "verbosity": ("medium",),
    "format": ({"type": "text"},),
    "truncation": ("disabled",),
    "mode": ("implicit",),
}
# Their values are a provider's own vocabulary or tool names. Any other value may be users' data, and is hashed.
_SHOWN = frozenset(
    """
    thinking thinkingConfig effort reasoning_effort tool_choice toolChoice speed service_tier verbosity mode
    parallel_tool_calls anthropic-beta anthropic_beta inference_geo truncation citations
    """.split()  # noqa: SIM905
)
_NAME = re.compile(r"[\w.-]{1,80}")
_LONGEST_SHOWN = 400


def output_limit(params: Json) -> int | None:
    return next(
        (limit for path in _OUTPUT_LIMITS if path in params and (limit := count(params[path])) is not None), None
    )


def fingerprint_params(params: Json, headers: dict[str, str], family: str, hasher: Hasher) -> dict[str, str]:
    """Headers and fields that steer routing come under names that start with `ROUTING`."""
    kept = {ROUTING + name: hasher.label(value) for name, value in headers.items() if name in ROUTING_HEADERS}
    if user := word(dig(params, "metadata", "user_id")):  # Messages' name for `user`
        kept[f"{ROUTING}metadata.user_id"] = hasher.label(user)
    model_defaults = default_params(family)
    for path, value in params.items():
        name = path.rpartition(".")[2]
        if (name in _HARMLESS and path != _THINKING_BUDGET) or value in (None, {}, []):
            continue
        if value in _DEFAULTS.get(name, ()) or value == model_defaults.get(path, model_defaults.get(name)):
            continue
        text = value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
        shown = name in _SHOWN and len(text) <= _LONGEST_SHOWN
        key = ROUTING + path if path in _ROUTING_FIELDS else path if _NAME.fullmatch(path) else hasher.label(path)
        kept[key] = text if shown else hasher.label(text)
    return kept
