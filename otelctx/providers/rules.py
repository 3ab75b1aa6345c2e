"""Cache rules as data: which hosts are whose, and how each family of models caches."""

import re

from msgspec.structs import replace

from otelctx.records.call import Rules, Tier

MINUTE, HOUR = 60, 3_600

# A host's pattern, its `gen_ai.provider.name`, and its id in genai-prices.
HOSTS = (
    (r"api\.anthropic\.com|claude\.googleapis\.com|aws-external-anthropic\..*\.api\.aws", "anthropic", "anthropic"),
    (r"(\w+\.)?api\.openai\.com", "openai", "openai"),
    (r"bedrock-(runtime|mantle)[\w-]*\..*\.(amazonaws\.com|api\.aws)", "aws.bedrock", "aws"),
    (r"generativelanguage\.googleapis\.com", "gcp.gemini", "google"),
    (r"([\w-]+-)?aiplatform\.(.*\.)?googleapis\.com", "gcp.vertex_ai", "google"),
    (r".*\.(openai|cognitiveservices|services\.ai)\.azure\.com", "azure.ai.openai", "azure"),
    (r"openrouter\.ai", "openrouter", "openrouter"),
    (r"api\.deepseek\.com", "deepseek", "deepseek"),
    (r"api\.x\.ai", "x_ai", "x-ai"),
    (r"api\.groq\.com", "groq", "groq"),
    (r"api\.mistral\.ai", "mistral_ai", "mistral"),
)

# Who serves a model when it is reached through a proxy on this machine.
VENDORS = (("claude", "anthropic"), (r"gpt-(?!oss)|o\d", "openai"), ("gemini", "gcp.gemini"), ("nova", "aws.bedrock"))


def _voids(tier: Tier, *params: str) -> dict[str, Tier]:
    return dict.fromkeys(params, tier)


CLAUDE = Rules(
    known=True,
    needs_marker=True,
    best_effort=False,
    minimum=512,
    step=0,
    lifetime=5 * MINUTE,
    longest_lifetime=HOUR,
    lookback=20,
    voids=_voids("system", "speed")
    | _voids("messages", "thinking", "tool_choice", "output_config.effort", "output_config.format")
    | _voids("messages", "toolConfig.toolChoice", "additionalModelRequestFields.thinking")
    | _voids("messages", "reasoning.effort", "reasoning_effort", "parallel_tool_calls"),
    hints={
        "no_marker": "Put `{marker}` on the last system block and on the last block of the newest message.",
        "tools_changed": "Tools that come and go can be sent with `defer_loading`, outside the prefix.",
        "ttl_expired": 'A marker with `"ttl": "1h"` costs 2x to write, not 1.25x, and pays after two hits.',
    },
)
_OLDER_CLAUDE = replace(CLAUDE, keeps_thinking=False)

_OPENAI_VOIDS = (
    _voids("tools", "prompt_cache_key", "parallel_tool_calls", "reasoning.effort", "reasoning_effort")
    | _voids("tools", "text.verbosity", "verbosity", "service_tier")
    | _voids("system", "text.format", "response_format", "prompt")
)
_ALLOWED_TOOLS = "To narrow the choice, keep the list and set `allowed_tools` in `tool_choice`."
GPT_WITH_MARKERS = Rules(
    known=True,
    needs_marker=True,
    minimum=1_024,
    step=0,
    lifetime=30 * MINUTE,
    longest_lifetime=12 * HOUR,
    lookback=21,
    positions="turns",
    voids=_OPENAI_VOIDS,
    hints={
        "no_marker": "Explicit mode caches nothing without a `{marker}`: add one, or use implicit mode.",
        "marker_misplaced": "A `{marker}` on the last content part that recurs does this.",
        "tools_changed": _ALLOWED_TOOLS,
        "ttl_expired": 'Responses offers `prompt_cache_options.ttl: "12h"`, at 2.5x to write.',
    },
)
GPT = Rules(
    known=True,
    minimum=1_024,
    lifetime=10 * MINUTE,
    longest_lifetime=24 * HOUR,
    keeps_thinking=False,
    voids=_OPENAI_VOIDS,
    hints={
        "tools_changed": _ALLOWED_TOOLS,
        "ttl_expired": 'Where the model offers it, `prompt_cache_retention: "24h"` keeps entries longer for free.',
        "server_side": "A stable `prompt_cache_key`, at under 15 requests a minute, sends calls to the same machine.",
    },
)
_EXPLICIT = "An explicit cache (`caches.create`) is guaranteed; the implicit one is not."
GEMINI = Rules(
    known=True,
    minimum=4_096,
    step=4_096,
    voids=_voids("tools", "cachedContent", "cached_content"),
    hints={"server_side": _EXPLICIT, "ttl_expired": _EXPLICIT},
)
NOVA = Rules(
    known=True,
    needs_marker=True,
    minimum=1_000,
    lifetime=5 * MINUTE,
    longest_lifetime=5 * MINUTE,
    voids=_voids("tools", "toolConfig.toolChoice"),
    hints={"no_marker": "Add a `{marker}` after the system prompt and after the newest message."},
)
NO_CACHE = Rules(caches=False)

# The first row whose pattern matches the start of a model's family applies.
MODELS = tuple(
    (re.compile(pattern), rules)
    for pattern, rules in (
        (r"claude-opus-4-[56]", replace(CLAUDE, minimum=4_096)),
        (r"claude-haiku-4-5", replace(_OLDER_CLAUDE, minimum=4_096)),
        (r"claude-(opus-4-7|mythos-preview)", replace(CLAUDE, minimum=2_048)),
        (r"claude-(opus-4-8|sonnet-4-6|sonnet-5(-0)?$)", replace(CLAUDE, minimum=1_024)),
        (r"claude-3(-5)?-haiku", replace(_OLDER_CLAUDE, minimum=2_048, max_output=8_192)),
        (r"claude-3-(5-sonnet|opus)", replace(_OLDER_CLAUDE, minimum=1_024, max_output=8_192)),
        (r"claude-(3|4|opus-4|sonnet-4)", replace(_OLDER_CLAUDE, minimum=1_024)),
        (r"claude", CLAUDE),
        (r"gpt-(5\.[6-9]|[6-9])", GPT_WITH_MARKERS),
        (r"gpt-5\.5", replace(GPT, step=2_048, lifetime=30 * MINUTE)),
        (r"gpt-(3|4($|-))", NO_CACHE),
        (r"gpt-4o", replace(GPT, longest_lifetime=HOUR, max_output=16_384)),
        (r"o\d", replace(GPT, longest_lifetime=HOUR)),
        (r"gpt-[45]", GPT),
        (r"gemini-(1|2\.0)", replace(GEMINI, known=False)),  # explicit caches only
        (r"gemini-2\.5", replace(GEMINI, minimum=2_048, step=2_048, window=1_048_576)),
        (r"gemini", GEMINI),
        (r"nova", NOVA),
        (r"deepseek-(chat|reasoner|v)", Rules(known=True)),
    )
)

_DECORATION = re.compile(r"^([a-z-]+\.)*(anthropic|amazon|openai)\.|(@\w+|-20\d\d-?\d\d-?\d\d|-latest|\[1m\])")
_VERSION = re.compile(r"(-v\d+)?:\w+$|-v1$")


def family_of(model: str) -> str:
    """One name for a model, whichever cloud, router or date spells it."""
    family = _VERSION.sub("", _DECORATION.sub("", model.lower().rpartition("/")[2]))
    return family.replace(".", "-").removesuffix("-0") if family.startswith("claude") else family


def rules_of(family: str) -> Rules | None:
    return next((rules for pattern, rules in MODELS if pattern.match(family)), None)
