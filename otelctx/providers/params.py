"""Request parameters, reduced to those that may bear on the cache."""

import re
from typing import Any

import msgspec

from otelctx.providers.dialect import Json
from otelctx.providers.hashing import digest

# By the last word of their path: these steer sampling, delivery or book-keeping, and are no part of a prompt.
_HARMLESS = frozenset(
    """
    model stream stream_options max_tokens max_completion_tokens max_output_tokens maxOutputTokens temperature
    top_p top_k topP topK min_p seed n candidateCount stop stop_sequences stopSequences frequency_penalty
    presence_penalty frequencyPenalty presencePenalty logit_bias logprobs top_logprobs prediction inferenceConfig
    metadata requestMetadata labels safety_identifier safetySettings store include background usage summary
    diagnostics comparison_response_id prewarm thread container compaction cache_edits context_hint anthropic_version
    previous_response_id previous_interaction_id conversation cache_control ttl max_tool_calls
    """.split()  # noqa: SIM905
)
# Stating one of these is the same as leaving it out.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "tool_choice": ("auto", {"type": "auto"}),
    "toolChoice": ({"auto": {}},),
    "thinking": ({"type": "disabled"},),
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
    parallel_tool_calls anthropic-beta anthropic_beta prompt_cache_retention inference_geo truncation
    """.split()  # noqa: SIM905
)
_NAME = re.compile(r"[\w.-]{1,80}")
_LONGEST_SHOWN = 400


def fingerprint_params(params: Json) -> dict[str, str]:
    kept = {}
    for path, value in params.items():
        name = path.rpartition(".")[2]
        if name in _HARMLESS or value in (None, {}, []) or value in _DEFAULTS.get(name, ()):
            continue
        text = value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
        shown = name in _SHOWN and len(text) <= _LONGEST_SHOWN
        kept[path if _NAME.fullmatch(path) else _hashed(path)] = text if shown else _hashed(text)
    return kept


def _hashed(text: str) -> str:
    return f"#{digest(text) >> 31:08x}"
