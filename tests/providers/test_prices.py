import subprocess
import sys
from datetime import datetime

import pytest
from genai_prices import Usage, calc_price
from pytest import approx

from otelctx.providers.catalog import Catalog
from otelctx.providers.reader import Reader
from otelctx.providers.rules import family_of, rules_of
from otelctx.settings import Settings
from tests.support.exchanges import CHAT, CONVERSE, HELLO, MESSAGES, RESPONSES, claude, exchange, read, sse, tokens
from tests.support.needs import ROOT

AN_HOUR = {"cache_creation": {"ephemeral_1h_input_tokens": 100_000}}


@pytest.mark.parametrize(
    ("first", "later", "totals"),
    [
        (tokens(100_000), tokens(100_000), (0.3, 0.6, 0.9)),
        (tokens(write=100_000), tokens(read=100_000), (0.375, 0.405, 0.435)),
        (tokens(write=100_000, **AN_HOUR), tokens(read=100_000), (0.6, 0.63, 0.66)),
    ],
    ids=["no cache", "five minutes", "an hour"],
)
def test_what_a_cache_is_worth(first, later, totals):
    assert [claude(first).cost_usd + hits * claude(later).cost_usd for hits in range(3)] == approx(totals)


@pytest.mark.parametrize(("prompt", "dollars"), [(100_000, 0.01), (100_001, 0.0500005)])
def test_a_long_prompt_is_repriced_whole(prompt, dollars):
    assert claude(tokens(prompt), "claude-haiku-5-5").cost_usd == approx(dollars)


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-5-5", "claude-fable-5-2", "claude-haiku-5-5"])
@pytest.mark.parametrize("reads", [10_000, 300_000])
def test_costs_agree_with_the_price_library(model, reads):
    usage = Usage(input_tokens=reads + 5_007, cache_read_tokens=reads, cache_write_tokens=5_000, output_tokens=90)
    theirs = calc_price(usage, model, provider_id="anthropic").total_price
    assert claude(tokens(7, reads, 5_000, 90), model).cost_usd == approx(float(theirs))


def test_fast_mode_and_us_inference_cost_more():
    assert claude(tokens(10_000, speed="fast"), "claude-opus-4-8").cost_usd == approx(0.1)
    assert claude(tokens(10_000, inference_geo="us"), "claude-opus-4-8").cost_usd == approx(0.055)


def test_a_twelve_hour_write_costs_twice_a_short_one():
    details = {"cached_tokens": 0, "cache_write_tokens": 10_000}
    long = details | {"cache_write_tokens_details": {"ttl_12h_tokens": 10_000}}
    costs = [
        read(RESPONSES, {"model": "gpt-6.1-sol", "input": "Hi"}, {"usage": usage}).cost_usd
        for usage in ({"input_tokens": 10_000, "input_tokens_details": found} for found in (details, long))
    ]
    assert costs == approx([0.025, 0.05])


def test_compaction_and_advisor_passes_are_billed_at_their_own_rates():
    passes = [
        tokens(50_000, output=100, type="compaction"),
        tokens(2_000, type="advisor_message", model="claude-opus-4-8"),
        tokens(1_000, type="message"),
    ]
    call = claude(tokens(1_000, iterations=passes))
    assert (call.usage.prompt, call.passes[0].prompt) == (53_000, 1_000)
    assert call.cost_usd == approx(0.1515 + 0.01 + 0.003)


def test_a_fallback_is_priced_as_the_model_that_answered():
    passes = [tokens(1_000, type="message"), tokens(1_000, type="fallback_message", model="claude-opus-4-8")]
    call = claude(tokens(1_000, iterations=passes))
    assert (call.family, call.cost_usd) == ("claude-opus-4-8", approx(0.003 + 0.005))


def test_tokens_reported_as_both_read_and_written_are_billed_once():
    details = {"cached_tokens": 10_000, "cache_write_tokens": 10_000}
    usage = {"prompt_tokens": 10_000, "prompt_tokens_details": details}
    assert read(CHAT, {"model": "gpt-6.1-sol", "messages": HELLO}, {"usage": usage}).cost_usd == approx(0.001)


def test_an_unknown_model_or_host_has_no_price_and_cautious_rules():
    elsewhere = claude(tokens(1_000), url="https://gateway.example/v1/messages")
    for call in claude(tokens(1_000), "house-model"), elsewhere:
        assert (call.cost_usd, call.rates, call.rules.best_effort) == (None, None, True)


def test_a_gateway_can_be_named():
    call = claude(tokens(1_000), url="https://gateway.example/v1/messages", hosts={"gateway.example": "anthropic"})
    assert (call.provider, call.cost_usd, call.rules.best_effort) == ("anthropic", approx(0.003), False)


def test_users_supply_prices_windows_and_rules():
    own = {"house-*": {"input": 1, "read": 0.1, "output": 2, "window": 32_000, "minimum": 256}}
    call = claude(tokens(1_000, 10_000, output=500), "house-7b", models=own)
    assert (call.cost_usd, call.rules.window, call.rules.minimum) == (approx(0.003), 32_000, 256)


def test_a_local_server_that_ignores_the_model_name_is_not_priced_as_the_vendor():
    local = "http://127.0.0.1:8080/v1/messages"
    assert claude({"input_tokens": 5, "cache_read_input_tokens": 900}, url=local).cost_usd is None
    assert claude(tokens(1_000), url=local).cost_usd == approx(0.003)


@pytest.mark.parametrize(
    ("model", "family", "minimum"),
    [
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5", 1_024),
        ("claude-sonnet-4-5@20250929", "claude-sonnet-4-5", 1_024),
        ("anthropic/claude-sonnet-4.6", "claude-sonnet-4-6", 1_024),
        ("global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6", 4_096),
        (
            "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-haiku-4-5-20251001-v1:0",
            "claude-haiku-4-5",
            4_096,
        ),
        ("claude-opus-4-7[1m]", "claude-opus-4-7", 2_048),
        ("claude-sonnet-5", "claude-sonnet-5", 1_024),
        ("claude-sonnet-5-5", "claude-sonnet-5-5", 512),
        ("gpt-4.1-2025-04-14", "gpt-4.1", 1_024),
        ("models/gemini-2.5-pro", "gemini-2.5-pro", 2_048),
    ],
)
def test_every_spelling_of_a_model_gets_its_rules(model, family, minimum):
    assert (family_of(model), rules_of(family).minimum) == (family, minimum)


@pytest.mark.parametrize(
    ("model", "moments"),
    [
        ("deepseek-chat-v3-0324", ["2026-03-01T00:29:59Z", "2026-03-01T00:30:00Z", "2026-03-01T16:30:00Z"]),
        ("deepseek-chat", ["2026-04-23T23:59:59Z", "2026-04-24T00:00:00Z"]),
    ],
    ids=["off-peak hours", "a new price"],
)
def test_a_call_pays_the_price_of_its_moment(model, moments):
    profile = Catalog(Settings()).profile("api.deepseek.com", model)
    times = [datetime.fromisoformat(text) for text in moments]
    ours = [profile.rates(1_000, {}, time.timestamp()).input * 1_000 for time in times]
    listed = [
        calc_price(Usage(input_tokens=1_000), model, provider_id="deepseek", genai_request_timestamp=time)
        for time in times
    ]
    assert ours == approx([float(it.total_price) for it in listed])
    assert ours[0] != ours[1]


def chat(host, model, usage=None, request=None, **settings):
    ask = {"model": model, "messages": HELLO, **(request or {})}
    usage = {"prompt_tokens": 100_000, **(usage or {})}
    return read(f"https://{host}/v1/chat/completions", ask, {"usage": usage}, **settings)


@pytest.mark.parametrize(
    ("host", "model", "provider", "listed_as"),
    [
        ("api.moonshot.ai", "kimi-k2.5", "moonshotai", ("moonshotai", "kimi-k2.5")),
        ("api.z.ai/api/paas", "glm-5", "zai", ("zai", "glm-5")),
        ("api.cerebras.ai", "gpt-oss-120b", "cerebras", ("cerebras", "gpt-oss-120b")),
        ("api.mistral.ai", "mistral-large-latest", "mistral_ai", ("mistral", "mistral-large-latest")),
        (
            "api.fireworks.ai/inference",
            "accounts/fireworks/models/kimi-k2p5",
            "fireworks",
            ("fireworks", "accounts/fireworks/models/kimi-k2p5"),
        ),
        ("api.together.ai", "Qwen/Qwen1.5-72B", "together", ("together", "Qwen/Qwen1.5-72B")),
        ("us.api.x.ai", "grok-4.6", "x_ai", ("x-ai", "grok-4.6")),
        ("eu.openrouter.ai", "openai/gpt-4.1:nitro", "openrouter", ("openrouter", "openai/gpt-4.1")),
        ("aiplatform.googleapis.com", "google/gemini-3.5-flash", "gcp.vertex_ai", ("google", "gemini-3.5-flash")),
    ],
)
def test_every_listed_host_and_spelling_is_priced(host, model, provider, listed_as):
    theirs = calc_price(Usage(input_tokens=100_000), listed_as[1], provider_id=listed_as[0]).total_price
    call = chat(host, model)
    assert (call.provider, call.cost_usd) == (provider, approx(float(theirs)))


def test_a_provider_can_be_known_by_its_path():
    assert chat("router.huggingface.co/groq", "m").provider == "huggingface_groq"


@pytest.mark.parametrize(("name", "provider"), [("x-ai", "x_ai"), ("x_ai", "x_ai"), ("fireworks", "fireworks")])
def test_a_gateway_can_be_named_as_any_listed_provider(name, provider):
    assert chat("gateway.example", "m", hosts={"gateway.example": name}).provider == provider


def test_a_fault_in_the_price_library_costs_only_the_price(monkeypatch):
    monkeypatch.setattr("genai_prices.calc_price", lambda: None)
    call = claude(tokens(1_000))
    assert (call.usage.prompt, call.cost_usd) == (1_000, None)


def test_reading_a_call_imports_nothing():
    script = """
import sys
from tests.support.exchanges import claude, tokens
before = set(sys.modules)
assert claude(tokens(1_000, speed="fast"), "claude-opus-4-8").cost_usd
print(set(sys.modules) - before)
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).strip() == "set()"


def gemini(host, model, time=None, **usage):
    url = f"https://{host}/v1/models/{model}:generateContent"
    response = {"usageMetadata": {"promptTokenCount": 300_000, **usage}}
    return Reader(Settings()).read(exchange(url, {"contents": []}, response, started=time)).cost_usd


@pytest.mark.parametrize(
    ("model", "host", "factor"),
    [
        ("claude-opus-5-6", "us-east5-aiplatform.googleapis.com", 1.1),
        ("claude-sonnet-4-5", "aiplatform.eu.rep.googleapis.com", 1.1),
        ("claude-sonnet-4@20250514", "us-east5-aiplatform.googleapis.com", 1),
        ("gemini-4-argon", "aiplatform.us.rep.googleapis.com", 1.1),
        ("gemini-2.5-flash", "us-central1-aiplatform.googleapis.com", 1),
        ("gpt-6.1-sol", "eu.api.openai.com", 1.1),
        ("gpt-4.1", "eu.api.openai.com", 1),
    ],
)
def test_newer_models_cost_more_on_regional_hosts(model, host, factor):
    worldwide = "api.openai.com" if "openai" in host else "aiplatform.googleapis.com"
    assert chat(host, model).cost_usd == approx(factor * chat(worldwide, model).cost_usd)


def test_gemini_2_5_pro_keeps_its_own_price_on_vertex():
    time = datetime.fromisoformat("2026-12-30T09:00:00Z").timestamp()
    assert gemini("aiplatform.googleapis.com", "gemini-2.5-pro", time) == approx(0.75)
    assert gemini("generativelanguage.googleapis.com", "gemini-2.5-pro", time) == approx(0.225)


@pytest.mark.parametrize("model", ["gemini-4-argon", "gemini-3.8-flash"])
@pytest.mark.parametrize(
    ("tier", "factor"), [({"serviceTier": "flex"}, 0.5), ({"trafficType": "ON_DEMAND_PRIORITY"}, 1.8)]
)
def test_geminis_service_tiers(model, tier, factor):
    host = "aiplatform.googleapis.com"
    assert gemini(host, model, **tier) == approx(factor * gemini(host, model))


@pytest.mark.parametrize(("tier", "factor"), [("flex", 0.5), ("priority", 1.75)])
def test_bedrocks_service_tiers(tier, factor):
    standard, tiered = (
        read(CONVERSE, {"messages": []}, {"usage": {"inputTokens": 1_000}, "serviceTier": {"type": name}}).cost_usd
        for name in ("default", tier)
    )
    assert tiered == approx(factor * standard)


def test_a_batch_costs_half():
    assert claude(tokens(1_000, service_tier="batch")).cost_usd == approx(0.0015)


@pytest.mark.parametrize(
    ("host", "usage", "dollars"),
    [
        ("openrouter.ai", {"cost": 0.25}, 0.25),
        ("openrouter.ai", {"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ("openrouter.ai", {"cost": -1}, None),
        ("api.x.ai", {"cost_in_usd_ticks": 2_500_000_000}, 0.25),
        ("gateway.example", {"cost": 25}, None),
    ],
)
def test_a_stated_charge_is_the_cost_where_its_unit_is_known(host, usage, dollars):
    assert chat(host, "unlisted", usage).cost_usd == approx(dollars)


@pytest.mark.parametrize(
    ("split", "dollars"), [({}, 0.6), ({"cache_creation": {"ephemeral_5m_input_tokens": 100_000}}, 0.375)]
)
def test_writes_without_a_split_have_their_markers_lifetime(split, dollars):
    usage = {"prompt_tokens_details": {"cache_write_tokens": 100_000}, **split}
    marker = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    assert chat("openrouter.ai", "anthropic/claude-sonnet-4.5", usage, marker).cost_usd == approx(dollars)


@pytest.mark.parametrize(
    ("category", "output", "dollars"), [("cyber", 0, 0), (None, 0, 0), ("bio", 0, 0.004), ("cyber", 10, 0.0042)]
)
def test_a_refusal_before_any_output_is_free_in_most_categories(category, output, dollars):
    stop = {"stop_reason": "refusal", "stop_details": {"category": category}}
    streamed = sse(
        {"type": "message_start", "message": {"usage": tokens(1_000)}},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    )
    for response in stop | {"usage": tokens(1_000, output=output)}, streamed:
        assert read(MESSAGES, {"model": "claude-opus-5-5", "messages": HELLO}, response).cost_usd == approx(dollars)


@pytest.mark.parametrize(("category", "dollars"), [("cyber", 0.005), ("bio", 0.009)])
def test_so_is_a_refusal_that_a_fallback_follows(category, dollars):
    refused, fallback = "claude-opus-5-5", "claude-opus-4-8"
    passes = [tokens(1_000, type="message", model=refused), tokens(1_000, type="fallback_message", model=fallback)]
    block = {"type": "fallback", "from": {"model": refused}, "trigger": {"category": category}}
    response = {"content": [block], "usage": tokens(1_000, iterations=passes)}
    assert read(MESSAGES, {"model": refused, "messages": HELLO}, response).cost_usd == approx(dollars)


def test_a_price_without_output_leaves_the_cost_unknown_and_losses_priced():
    call = claude(tokens(1_000, output=500), "house-7b", models={"house-*": {"input": 1}})
    assert (call.cost_usd, call.rates.input) == (None, approx(1e-6))
