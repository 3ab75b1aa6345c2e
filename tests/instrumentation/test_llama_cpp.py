"""The real SDKs against a real prefix cache, whose own counts are the answer."""

import anthropic
import openai
import pytest

import otelctx
from tests.support.llama import llama_server


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


def messages(url, tools, system, history):
    """Like `chat`, gives the prompt's size and how much of it was cached."""
    tools = [{"name": name, "description": name, "input_schema": {"type": "object"}} for name in tools]
    client = anthropic.Anthropic(base_url=url, api_key="key")
    with client.messages.stream(model="ok", max_tokens=9, tools=tools, system=system, messages=history) as stream:
        usage = stream.get_final_message().usage
    return usage.input_tokens + usage.cache_read_input_tokens, usage.cache_read_input_tokens


def chat(url, tools, system, history):
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in tools]
    client = openai.OpenAI(base_url=url + "/v1", api_key="key")
    history = [{"role": "system", "content": system}, *history]
    usage = client.chat.completions.create(model="ok", max_tokens=9, tools=tools, messages=history).usage
    return usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize(
    ("ask", "system_place", "message_place"),
    [(messages, "system", "messages[2]"), (chat, "messages[0]", "messages[3]")],
)
def test_three_edits(url, found, ask, system_place, message_place):
    tools, system, history, counts = ["search", "mail"], "Today is 2031-01-01. Be brief.", [], []

    @otelctx.observe
    def turn(text="Go on."):
        history.append({"role": "user", "content": f"{len(history)}: {text}"})
        counts.append(ask(url, tools, system, history))
        history.append({"role": "assistant", "content": "ok"})

    turn()
    turn("Here is the log. " * 150)
    turn()
    system = system.replace("01-01", "01-02")
    turn()
    tools.reverse()
    turn()
    history[2]["content"] = "Edited. " + history[2]["content"]
    turn()
    turn()
    otelctx.flush()

    assert [(it.call.usage.prompt, it.call.usage.read) for it in found.calls] == counts
    assert found.causes == [None, None, None, "system_changed", "tools_changed", "history_changed", None]
    for index, place in enumerate([system_place, "tools[0]", message_place], 3):
        lost = found.calls[index].cache_break
        assert lost.where.startswith(place)
        repeated = pytest.approx(counts[index - 1][0] - counts[index][1], abs=64)  # but for the line that changed
        assert (lost.lost_tokens, lost.lost_usd) == (repeated, None)
