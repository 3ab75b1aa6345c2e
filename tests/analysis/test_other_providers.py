"""Faults on wire formats that the simulated provider does not speak, with usage written out by hand."""

import pytest

from otelctx.settings import Settings
from tests.support.exchanges import CHAT, CONVERSE, GEMINI, MARK, MESSAGES, exchange, tokens
from tests.support.pipeline import Pipeline

RULES = "".join(f"Rule {number}: follow the handbook to the letter.\n" for number in range(500))
POINT = {"cachePoint": {"type": "default"}}


def breaks(*calls, pause=10):
    pipeline = Pipeline(Settings())
    results = [
        pipeline.process(exchange(*call, started=1.8e9 + pause * at, duration=1)) for at, call in enumerate(calls)
    ]
    found = [result.analysed.cache_break for result in results]
    return [broken and (broken.cause, broken.where, broken.lost_tokens) for broken in found]


def turns(count, message):
    return [message("assistant" if index % 2 else "user", f"Message {index}.") for index in range(2 * count + 1)]


def plain(count):
    return turns(count, lambda role, text: {"role": role, "content": text})


def converse(count, system, read, write):
    messages = turns(count, lambda role, text: {"role": role, "content": [{"text": text}]})
    usage = {"inputTokens": 0 if read + write else 6_000, "cacheReadInputTokens": read, "cacheWriteInputTokens": write}
    return CONVERSE, {"system": system, "messages": messages}, {"usage": usage}


def gemini(count, system, read, **more):
    contents = turns(count, lambda role, text: {"role": role.replace("assistant", "model"), "parts": [{"text": text}]})
    request = {"systemInstruction": {"parts": [{"text": system}]}, "contents": contents, **more}
    return GEMINI, request, {"usageMetadata": {"promptTokenCount": 6_000, "cachedContentTokenCount": read}}


def chat(count, read, url=CHAT, model="gpt-4.1", **response):
    request = {"model": model, "messages": [{"role": "system", "content": RULES}, *plain(count)]}
    return (
        url,
        request,
        {"usage": {"prompt_tokens": 6_000, "prompt_tokens_details": {"cached_tokens": read}}, **response},
    )


def test_converse_names_the_system_block_as_sent():
    calls = (converse(n, [{"text": "Hi"}, POINT, {"text": f"{RULES} Step {n}"}, POINT], 0, 6_000) for n in range(2))
    assert breaks(*calls) == [None, ("system_changed", "system[2]", pytest.approx(6_000, abs=20))]


def test_a_marker_in_another_providers_dialect_is_no_marker():
    calls = (converse(n, [{"text": RULES, **MARK}], 0, 0) for n in range(2))
    assert breaks(*calls) == [None, ("no_marker", None, 6_000)]


def test_geminis_read_may_drift_but_a_clock_is_a_break():
    assert breaks(gemini(0, RULES, 0), gemini(1, RULES, 5_100), gemini(2, RULES, 4_050)) == [None] * 3
    found = breaks(gemini(0, f"10:00 {RULES}", 0), gemini(1, f"10:01 {RULES}", 0))
    assert found[1] == ("system_changed", "systemInstruction.parts[0]", pytest.approx(6_000, abs=20))


def test_an_explicit_cache_that_holds_only_the_head_leaves_the_rest_to_be_paid_for_again():
    found = breaks(*(gemini(n, "Hi", 2_500, cachedContent="cachedContents/a") for n in range(3)))
    assert found == [None, *[("marker_misplaced", "cachedContent", 3_500)] * 2]


def test_a_routers_upstream_is_part_of_the_route():
    router = "https://openrouter.ai/api/v1/chat/completions"
    calls = (chat(n, 0, router, "openai/gpt-4.1", provider=name) for n, name in enumerate(["OpenAI", "Azure"]))
    assert breaks(*calls)[1] == ("route_changed", None, 6_000)


@pytest.mark.parametrize("reads", [(0, 0, 0), (0, 5_990, 0)])
def test_a_large_prefix_that_is_not_read_is_a_problem_on_an_unknown_server_too(reads):
    calls = (chat(n, read, "http://inference.example/v1/chat/completions", "house") for n, read in enumerate(reads))
    assert breaks(*calls) == [None, *(None if read else ("server_side", None, 6_000) for read in reads[1:])]


def test_a_read_that_stays_frozen_on_an_unknown_model_that_bills_writes_is_the_markers_fault():
    def call(count, usage):
        request = {"model": "house", "system": [{"type": "text", "text": RULES, **MARK}], "messages": plain(count)}
        return MESSAGES, request, {"usage": usage}

    calls = call(0, tokens(3_000, 0, 6_000)), call(1, tokens(4_000, 6_000)), call(2, tokens(5_000, 6_000))
    assert breaks(*calls) == [None, ("marker_misplaced", "system[0]", 3_000), ("marker_misplaced", "system[0]", 4_000)]


def test_older_openai_models_may_fall_short_by_an_interval():
    assert breaks(chat(0, 0, model="gpt-5.5"), chat(1, 3_968, model="gpt-5.5")) == [None, None]
