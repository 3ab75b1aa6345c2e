"""Windows, lifetimes, parameters and routing, by model and host."""

import msgspec
import pytest

from otelctx.providers.reader import Reader
from otelctx.records.exchange import kept
from otelctx.settings import Settings
from tests.support.exchanges import CHAT, CONVERSE, GEMINI, HELLO, MESSAGES, RESPONSES, exchange, read

AZURE = "https://mine.openai.azure.com/openai/v1/chat/completions"
XAI = "https://api.x.ai/v1/chat/completions"


def ask(model, url=CHAT, response=None, **fields):
    return read(url, {"model": model, "messages": HELLO, **fields}, response or {})


@pytest.mark.parametrize(
    ("model", "window"), [("gpt-5.1", 272_000), ("gpt-5.5", 922_000), ("gpt-6.1-sol", 922_000), ("gpt-4o", 128_000)]
)
def test_a_gpt_window_is_what_input_may_use(model, window):
    assert ask(model).rules.window == window


def test_bedrock_takes_the_long_context_beta_in_the_body():
    beta = {"additionalModelRequestFields": {"anthropic_beta": ["context-1m-2025-08-07"]}}
    assert [read(CONVERSE, {"messages": [], **more}, {}).rules.window for more in ({}, beta)] == [200_000, 1_000_000]


@pytest.mark.parametrize(
    ("model", "url", "retention", "minutes", "advised"),
    [
        ("gpt-5.1", CHAT, None, 30, False),
        ("gpt-5.1", CHAT, "in_memory", 10, True),
        ("gpt-5.1", AZURE, None, 10, True),
        ("gpt-5.1", AZURE, "24h", 30, False),
        ("gpt-5.5", AZURE, None, 30, False),
        ("gpt-5-mini", CHAT, None, 10, False),
        ("gpt-4o", CHAT, "in_memory", 10, False),
    ],
)
def test_extended_retention_is_advised_only_where_it_is_off_and_on_offer(model, url, retention, minutes, advised):
    rules = ask(model, url, prompt_cache_retention=retention).rules
    assert (rules.lifetime / 60, "24h" in rules.hints.get("ttl_expired", "")) == (minutes, advised)


def test_the_response_shows_the_retention_under_zero_data_retention():
    call = read(RESPONSES, {"model": "gpt-5.1", "input": "Hi"}, {"prompt_cache_retention": "in_memory"})
    assert call.rules.lifetime == 600


@pytest.mark.parametrize(("model", "offered"), [("gemini-2.5-flash", True), ("gemini-4-argon", False)])
def test_explicit_caches_are_advised_only_where_they_exist(model, offered):
    rules = read(GEMINI.replace("gemini-2.5-flash", model), {"contents": []}, {}).rules
    assert ("caches.create" in str(rules.hints)) is offered


def test_a_model_behind_an_inference_profile_is_taken_to_need_markers():
    profile = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fabc"
    call = read(f"https://bedrock-runtime.us-east-1.amazonaws.com/model/{profile}/converse", {"messages": []}, {})
    assert (call.rules.needs_marker, "cachePoint" in call.rules.hints["no_marker"]) == (True, True)


def test_a_deployment_has_the_rules_of_the_model_that_answers():
    assert ask("gpt-4o", AZURE, {"model": "gpt-5.1-2025-11-13"}).family == "gpt-5.1"


@pytest.mark.parametrize(
    ("model", "default", "other"),
    [("claude-opus-5", "adaptive", "disabled"), ("claude-sonnet-4-6", "disabled", "adaptive")],
)
def test_stating_a_models_own_default_for_thinking_changes_nothing(model, default, other):
    params = [ask(model, MESSAGES, thinking={"type": kind}).prompt.params for kind in (default, other)]
    assert [list(found) for found in params] == [[], ["thinking"]]


@pytest.mark.parametrize(("model", "default"), [("claude-opus-5", "high"), ("claude-opus-5-5", "medium")])
def test_so_does_its_default_effort(model, default):
    efforts = ("medium", "high")
    silent = [it for it in efforts if not ask(model, MESSAGES, output_config={"effort": it}).prompt.params]
    assert silent == [default]


def test_a_users_own_figures_follow_the_name_in_the_request():
    request, response = {"model": "gpt-4o-prod", "messages": HELLO}, {"model": "gpt-5.1"}
    assert read(AZURE, request, response, models={"gpt-4o-prod": {"window": 9_000}}).rules.window == 9_000


def test_openrouters_thinking_budget_is_not_the_output_limit():
    call = ask("anthropic/claude-sonnet-4.5", reasoning={"max_tokens": 2_000})
    assert (call.max_tokens, [call.rules.voids[name] for name in call.prompt.params]) == (None, ["messages"])


def test_what_steers_routing_is_kept_as_a_hash():
    def routed(conversation):
        headers = kept([("X-Grok-Conv-Id", conversation), ("Authorization", "canary"), ("X-Request-Id", "1")])
        request = {"model": "grok-4.6", "messages": HELLO, "session_id": conversation}
        return Reader(Settings()).read(exchange(XAI, request, {}, request_headers=headers))

    first, again, other = map(routed, ("canary 1", "canary 1", "canary 2"))
    assert set(first.prompt.params) == {"routing:x-grok-conv-id", "routing:session_id"}
    assert first.prompt.params == again.prompt.params
    assert not set(first.prompt.params.values()) & set(other.prompt.params.values())
    assert b"canary" not in msgspec.json.encode(first)
    assert "x-grok-conv-id" in first.rules.hints["routing"]
