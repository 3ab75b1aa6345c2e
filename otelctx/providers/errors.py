"""Errors in responses: those inside a 200, and every provider's way to say that a prompt does not fit."""

import re
from collections.abc import Iterable
from typing import Any

from otelctx.providers.dialect import Json, as_json, count, dig
from otelctx.records.call import OverflowSize

_LONGEST_ERROR = 4_000
_THROTTLED = 429  # its messages speak of too many tokens as well

# Few providers have an error code for an overflow, so it is known by its wording.
_OVERFLOW = (
    r"(prompt|input)( is| token length)? too long",  # Anthropic, Bedrock, Ollama, Moonshot
    r"context[_ ](length|window|size|limit)[_ ](has been |is )?exceed",  # OpenAI's code, MiniMax, Z.ai
    r"(exceed\w*|longer than|greater than)[_ ].{0,40}context[_ ](length|window|size|limit)",  # llama.cpp, SGLang
    r"maximum (context|prompt) length",  # OpenAI, vLLM, DeepSeek, OpenRouter, Mistral, xAI
    r"(input|prompt) token count.{0,40}exceeds",  # Gemini, GitHub Copilot
    r"input tokens exceed",  # OpenAI's input limit
    r"exceeded model token limit",  # Moonshot
    r"reduce the length of the messages",  # Groq, Cerebras
    r"prompt exceeds max length",  # Z.ai
    r"range of input length should be",  # Alibaba
    r"too many tokens: ",  # Cohere
    r"`inputs` tokens \+ `max_new_tokens` must be",  # Text Generation Inference, Together
)
# Where those messages state each figure. "#" stands for the figure, and the first wording that matches gives it.
_FIGURES = {
    "window": (
        r"> # maximum",
        r"\d \+ \d+ > #",
        r"# maximum context length",
        r"(?:context|prompt) (?:length|size) (?:is |of |\()#",
        r"tokens allowed \(?#",
        r"limit(?: of|:| is) #",
        r"must be <= #",
        r"should be \[1, #",
        r'"n_ctx": ?#',
    ),
    "prompt": (
        r"too long: # tokens",
        r"# \+ \d+ >",
        r"# (?:input tokens|`inputs` tokens|tokens from the input)",
        r"(?:resulted in|request contains|prompt contains|input \(|token count \(|token count of|current length is) ?#",
        r'"n_prompt_tokens": ?#',
    ),
    "output": (
        r"\d \+ # >",
        r"# (?:in the completion|in the output|for the completion|tokens for the completion|output tokens|`max_new)",
        r"is too large: #",
    ),
    "total": (r"requested(?: about| a total of|:)? #",),
}
_NUMBER = r"(?<![\d,])(\d{1,3}(?:,\d{3}){1,3}|\d{1,12})"

_overflow = re.compile("|".join(_OVERFLOW), re.IGNORECASE).search
_figures = {
    name: [re.compile(wording.replace("#", _NUMBER), re.IGNORECASE) for wording in wordings]
    for name, wordings in _FIGURES.items()
}


def read_overflow(status: int | None, body: bytes) -> OverflowSize | None:
    """None if the response is no overflow."""
    if status is None or status < 400 or status == _THROTTLED:
        return None
    text = body[:_LONGEST_ERROR].decode(errors="replace").replace(r"\u003e", ">").replace(r"\u003c", "<")
    if not _overflow(text):
        return None
    window, prompt, output, total = (_figure(wordings, text) for wordings in _figures.values())
    if prompt is None and total and output is not None:
        prompt = total - output
    return OverflowSize(window, prompt, output)


def _figure(wordings: list[re.Pattern[str]], text: str) -> int | None:
    return next((int(found[1].replace(",", "")) for wording in wordings if (found := wording.search(text))), None)


def error_within(events: Iterable[Json]) -> tuple[int, bytes] | None:
    """The status and body that an error inside a 200 would have had, if it had come before the headers."""
    error = next(filter(None, map(_error_of, events)), None)
    if not error:
        return None
    body = as_json(error).encode()
    stated = count(dig(error, "code")) or 0
    return stated if 400 <= stated < 600 else 400 if read_overflow(400, body) else 500, body


def _error_of(event: Json) -> Any:
    if event.get("type") == "error" or (list(event) == ["message"] and isinstance(event["message"], str)):
        return event.get("error") or event  # the second form is Bedrock's
    return event.get("error") or dig(event, "response", "error") or dig(event, "delta", "error")
