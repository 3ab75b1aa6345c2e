"""Small decorated agents for telemetry tests to run in processes of their own, against ANTHROPIC_BASE_URL.

They post with httpx2 unless told to use the SDK, which takes seconds to import.
"""

import os
import random
from contextlib import nullcontext, suppress

import httpx2

import otelctx

CLIENT = httpx2.Client(headers={"connection": "close"})  # so that forked children share no socket
MODEL = "claude-sonnet-4-6"
WORDS = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "prompt-canary")


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def ask(system, history, *, sdk=False, model=MODEL, stream=False):
    request = {"model": model, "max_tokens": 99, "messages": history, "stream": stream}
    request |= {"system": [{"type": "text", "text": system}], "cache_control": {"type": "ephemeral"}}
    if sdk:
        import anthropic

        reply = anthropic.Anthropic().messages.create(**request)
        assert list(reply) if stream else reply.content
    else:
        CLIENT.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json=request).raise_for_status()
    history.append({"role": "assistant", "content": "ok"})


def chat(calls, *, clock=True, seed="chat", **options):
    """With `clock`, every call but the first breaks the cache."""
    history = []
    for turn in range(calls):
        history.append({"role": "user", "content": prose(f"{seed} {turn}", 50)})
        ask(f"It is 09:00:{turn * clock:02}. {prose(seed, 3000)}", history, **options)


def stream_without_usage():
    request = {"model": "gpt-5.5", "stream": True, "messages": [{"role": "user", "content": "hello"}]}
    CLIENT.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/chat/completions", json=request).raise_for_status()


def fail_to_compact():
    with suppress(TimeoutError), otelctx.compaction():
        raise TimeoutError


def thrash(*, recover=False):
    system, history = prose("thrash", 2000), []
    for turn in range(4):
        for step in range(2):
            history.append({"role": "user", "content": prose(f"page {turn} {step}", 5000)})
            ask(system, history)
        with otelctx.compaction(trigger="auto") if turn % 2 else nullcontext():  # declared, or left to be found
            history.append({"role": "user", "content": "Summarise the conversation so far."})
            ask(system, history)
        history[:] = [
            {
                "role": "user",
                "content": f"This session is being continued from a previous conversation. Summary: {prose(turn, 100)}",
            }
        ]
        ask(system, history)
    for turn in range(12 * recover):
        history.append({"role": "user", "content": prose(f"calm {turn}", 20)})
        ask(system, history)
