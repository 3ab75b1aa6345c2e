import pytest

from otelctx.providers.reader import Reader
from otelctx.records.call import OverflowSize
from otelctx.settings import Settings
from tests.support.exchanges import CHAT, CONVERSE, GEMINI, HELLO, MESSAGES, RESPONSES, exchange, read, sse, tokens

ASK = {"model": "m", "messages": HELLO}
MAXIMUM = "This model's maximum context length is 8192 tokens. However, "
OVERFLOWS = {
    "Anthropic": ("prompt is too long: 210000 tokens > 200000 maximum", 200_000, 210_000, None),
    "Anthropic, output": ("input length and `max_tokens` exceed context limit: 190 + 21 > 200", 200, 190, 21),
    "OpenAI": (f"{MAXIMUM}your messages resulted in 9,001 tokens.", 8_192, 9_001, None),
    "OpenAI, input": (
        "Input tokens exceed the configured limit of 272000 tokens. Your messages resulted in 280000 tokens.",
        272_000,
        280_000,
        None,
    ),
    "OpenAI, Responses": ("Your input exceeds the context window of this model.", None, None, None),
    "DeepSeek": (
        f"{MAXIMUM}you requested 9000 tokens (5000 in the messages, 4000 in the completion).",
        8_192,
        5_000,
        4_000,
    ),
    "OpenRouter": (
        f"{MAXIMUM}you requested about 9000 tokens (4500 of text input, 500 of tool input, 4000 in the output).",
        8_192,
        5_000,
        4_000,
    ),
    "vLLM": (
        f"{MAXIMUM}you requested 4000 output tokens and your prompt contains at least 5000 input tokens",
        8_192,
        5_000,
        4_000,
    ),
    "SGLang": ("The input (90 tokens) is longer than the model's context length (80 tokens).", 80, 90, None),
    "Gemini": ("The input token count (90) exceeds the maximum number of tokens allowed (80).", 80, 90, None),
    "xAI": ("This model's maximum prompt length is 80 but the request contains 90 tokens.", 80, 90, None),
    "Moonshot": ("Your request exceeded model token limit: 80 (requested: 90)", 80, None, None),
    "Mistral": ("Prompt contains 90 tokens, too large for model with 80 maximum context length", 80, 90, None),
    "Copilot": ("prompt token count of 90 exceeds the limit of 80", 80, 90, None),
    "Bedrock": ("Input is too long for requested model.", None, None, None),
}
TOO_LONG = {"code": "context_length_exceeded", "message": "Too much."}


def refused(error, status=400):
    return Reader(Settings()).read(exchange(CHAT, ASK, {"error": error}, status))


@pytest.mark.parametrize("provider", OVERFLOWS)
def test_an_overflow_gives_the_figures_that_it_states(provider):
    message, *figures = OVERFLOWS[provider]
    call = refused({"message": message})
    assert (call.overflow, call.overflow_size) == (True, OverflowSize(*figures))


def test_llama_cpp_states_its_figures_in_fields():
    error = {"message": "the request exceeds the available context size", "n_prompt_tokens": 90, "n_ctx": 80}
    assert refused(error).overflow_size == OverflowSize(80, 90)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "bad"),
        (400, "role is missing in {'content': 'How large is your context window?'}"),
        (429, "Input tokens exceed your limit for this minute"),
    ],
)
def test_other_errors_are_no_overflow(status, message):
    assert not refused({"message": message}, status).overflow


@pytest.mark.parametrize(
    ("url", "body"),
    [
        (RESPONSES, sse({"type": "response.created", "response": {"id": "r"}}, {"type": "error", **TOO_LONG})),
        (RESPONSES, sse({"type": "response.failed", "response": {"id": "r", "error": TOO_LONG}})),
        (CHAT, sse({"id": "c", "choices": [], "error": TOO_LONG})),
        (CHAT, {"error": TOO_LONG}),
        (
            MESSAGES,
            sse({"type": "message_start", "message": {"usage": tokens(9)}}, {"type": "error", "error": TOO_LONG}),
        ),
        (CONVERSE, sse({"message": "Input is too long for requested model."})),
        (GEMINI, sse({"error": {"code": 400, "message": "The input token count (9) exceeds the maximum"}})),
    ],
)
def test_an_overflow_inside_a_200_is_not_an_answer(url, body):
    call = read(url, ASK | {"input": "Hi", "contents": []}, body)
    assert (call.overflow, call.status, call.usage, call.response_id) == (True, 400, None, None)


@pytest.mark.parametrize(("error", "status"), [({"code": 502}, 502), ({"type": "overloaded_error"}, 500)])
def test_another_error_inside_a_200_is_a_failed_call(error, status):
    call = read(CHAT, ASK, sse({"error": error}))
    assert (call.overflow, call.status) == (False, status)


def test_a_reply_that_talks_of_overflows_is_an_answer():
    call = read(CHAT, ASK, {"choices": [{"message": {"content": "error: prompt is too long"}}], "error": None})
    assert (call.overflow, call.status) == (False, 200)
