"""The real SDKs can talk to the simulator."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import anthropic
import httpx2
import openai
import pytest

from otelctx.simulator import Failure, Reply, Simulator, ToolCall
from otelctx.simulator.provider import ScriptError

SYSTEM = "Be brief. " * 800
REPLY = Reply("Let me look. " * 9, [ToolCall("search", {"query": "refund " * 20})], thinking="Where is it? " * 9)
ASK = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 100,
    "system": SYSTEM,
    "cache_control": {"type": "ephemeral"},
    "messages": [{"role": "user", "content": "Hi"}],
}


@pytest.fixture
def simulator():
    with Simulator() as running:
        yield running


@pytest.fixture
def claude(simulator):
    with anthropic.Anthropic(base_url=simulator.url, api_key="none", _strict_response_validation=True) as client:
        yield client


@pytest.fixture
def gpt(simulator):
    with openai.OpenAI(base_url=simulator.url + "/v1", api_key="none", _strict_response_validation=True) as client:
        yield client


def test_messages_plain_streamed_and_counted(simulator, claude):
    simulator.default = REPLY
    plain = claude.messages.create(**ASK)
    with claude.messages.stream(**ASK) as stream:
        streamed = stream.get_final_message()
    for message in plain, streamed:
        thinking, text, call = message.content
        assert (thinking.thinking, text.text, call.input) == (REPLY.thinking, REPLY.text, REPLY.tool_calls[0].arguments)
        assert message.stop_reason == "tool_use"
    assert plain.usage.cache_creation_input_tokens == streamed.usage.cache_read_input_tokens == 2001
    assert plain.usage.output_tokens == streamed.usage.output_tokens > 50
    assert (
        claude.messages.count_tokens(model=ASK["model"], system=SYSTEM, messages=ASK["messages"]).input_tokens == 2001
    )


def test_the_tool_runner_threads_and_keeps_the_cache(simulator, claude):
    @anthropic.beta_tool
    def search(query: str) -> str:
        """Search the orders."""
        return "order 7"

    simulator.script(REPLY, lambda request: f"Found {request.last_text}")
    first, second = claude.beta.messages.tool_runner(tools=[search], **ASK)
    assert simulator.requests[1].body["thread"]["type"] == "continue"
    assert second.content[0].text == "Found order 7"
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 2000


def test_a_streamed_compaction(claude):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 5000}}
    ask = ASK | {"messages": [{"role": "user", "content": "long" * 9000}], "context_management": {"edits": [edit]}}
    with claude.beta.messages.stream(**ask) as stream:
        message = stream.get_final_message()
    assert [block.type for block in message.content] == ["compaction", "text"]
    assert [step.type for step in message.usage.iterations] == ["compaction", "message"]
    assert message.usage.iterations[0].cache_creation_input_tokens == 11_000
    assert message.usage.cache_creation_input_tokens < 3000


def test_chat_plain_and_streamed(simulator, gpt):
    simulator.default = REPLY
    ask = {"model": "gpt-4.1", "messages": [{"role": "user", "content": SYSTEM}]}
    plain = gpt.chat.completions.create(**ask)
    with gpt.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for completion in plain, streamed:
        assert completion.choices[0].message.content == REPLY.text
        assert completion.choices[0].message.tool_calls[0].function.arguments.count("refund") == 20
    assert [c.usage.prompt_tokens_details.cached_tokens for c in (plain, streamed)] == [0, 1920]
    assert not any(chunk.usage for chunk in gpt.chat.completions.create(**ask, stream=True))


def test_responses_plain_streamed_and_compacted(simulator, gpt):
    simulator.default = REPLY
    ask = {"model": "gpt-6.1-sol", "instructions": SYSTEM}
    first = gpt.responses.create(**ask, input="Hi")
    with gpt.responses.stream(**ask, input="More", previous_response_id=first.id) as stream:
        second = stream.get_final_response()
    assert first.output_text == second.output_text == REPLY.text
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens
    compacted = gpt.responses.with_raw_response.compact(**ask, previous_response_id=second.id).http_response.json()
    assert compacted["output"][-1]["type"] == "compaction"


def test_scripted_errors_are_retried_or_raised(simulator, claude, gpt):
    simulator.script(Failure(529), "second try", Failure(401, "bad key"))
    assert claude.messages.create(**ASK).content[0].text == "second try"
    with pytest.raises(openai.AuthenticationError, match="bad key"):
        gpt.responses.create(model="gpt-4.1", input="Hi")


def test_overflow(simulator, claude, gpt):
    simulator.window = 1000
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 2001 tokens > 1000 maximum"):
        claude.messages.create(**ASK)
    with pytest.raises(openai.BadRequestError, match="maximum context length is 1000 tokens"):
        gpt.responses.create(model="gpt-4.1", input=SYSTEM)


def test_calls_in_flight_together_all_write(simulator, claude):
    together = Barrier(3, timeout=30)
    simulator.default = lambda request: str(together.wait())
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda _: claude.messages.create(**ASK), range(3)))
    assert [reply.usage.cache_creation_input_tokens for reply in replies] == [2001] * 3


def test_a_fault_in_the_script_reaches_the_test():
    with pytest.raises(ScriptError, match="KeyError"), Simulator(lambda request: request.body["absent"]) as simulator:
        assert httpx2.post(simulator.url + "/v1/messages", json=ASK, trust_env=False).status_code == 400


def test_other_requests_get_a_clear_refusal(simulator):
    with httpx2.Client(base_url=simulator.url, trust_env=False) as client:
        assert client.head("/").status_code == client.get("/v1/models").status_code == 404
        for body in b"{", b"[]", b'{"model": 3}', iter([b'{"mod', b'el": "x"}']):
            response = client.post("/v1/messages", content=body)
            assert response.status_code == 400
            assert "malformed" in response.json()["error"]["message"]
    assert simulator.requests[-1].body == {"model": "x"}
