from datetime import datetime

import pytest
from genai_prices import Usage, calc_price
from pytest import approx

from otelctx.providers.catalog import Catalog
from otelctx.providers.rules import family_of, rules_of
from otelctx.settings import Settings
from tests.support.exchanges import CHAT, HELLO, RESPONSES, claude, read, tokens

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
