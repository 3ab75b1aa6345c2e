"""Exchanges written out by hand, for what the simulated provider does not speak."""

import json

from otelctx.providers.reader import Reader
from otelctx.records.exchange import Exchange
from otelctx.settings import load

MESSAGES = "https://api.anthropic.com/v1/messages"
CHAT = "https://api.openai.com/v1/chat/completions"
RESPONSES = "https://api.openai.com/v1/responses"
CONVERSE = (
    "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/converse"
)
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"
INTERACTIONS = "https://generativelanguage.googleapis.com/v1beta/interactions"
HELLO = [{"role": "user", "content": "Hello"}]
MARK = {"cache_control": {"type": "ephemeral"}}


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def exchange(url, request, response, status=200, **fields):
    body = response if isinstance(response, bytes) else json.dumps(response).encode()
    return Exchange(url, json.dumps(request).encode(), body, status, **fields)


def read(url, request, response, **settings):
    return Reader(load(**settings)).read(exchange(url, request, response))


def tokens(fresh=0, read=0, write=0, output=0, **more):
    """Usage as Anthropic reports it."""
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": write}
    return {"input_tokens": fresh, "output_tokens": output, **counts, **more}


def claude(usage, model="claude-sonnet-4-6", url=MESSAGES, **settings):
    return read(url, {"model": model, "messages": HELLO}, {"usage": usage}, **settings)
