"""Small decorated agents for telemetry tests to run in processes of their own, against ANTHROPIC_BASE_URL."""

import random

import anthropic

import otelctx

MODEL = "claude-sonnet-4-6"
WORDS = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "prompt-canary")


def prose(seed, words):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def ask(client, system, history, *, stream=False, model=MODEL):
    request = dict(model=model, max_tokens=99, system=system, messages=history, cache_control={"type": "ephemeral"})  # noqa: C408
    if stream:
        with client.messages.stream(**request) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(**request)
    history.append({"role": "assistant", "content": reply.content[0].text})


def chat(calls, *, clock=True, seed="chat", **options):
    """With `clock`, every call but the first breaks the cache."""
    client, history = anthropic.Anthropic(), []
    for turn in range(calls):
        history.append({"role": "user", "content": prose(f"{seed} {turn}", 50)})
        ask(client, f"It is 09:00:{turn * clock:02}. {prose(seed, 3000)}", history, **options)


def thrash(*, recover=False):
    client, system, history = anthropic.Anthropic(), prose("thrash", 2000), []
    for turn in range(4):
        for step in range(2):
            history.append({"role": "user", "content": prose(f"page {turn} {step}", 5000)})
            ask(client, system, history)
        with otelctx.compaction(trigger="auto"):
            history.append({"role": "user", "content": "Summarise the conversation so far."})
            ask(client, system, history)
        history[:] = [{"role": "user", "content": f"Summary {turn}: {prose(turn, 100)}"}]
        ask(client, system, history)
    for turn in range(12 * recover):
        history.append({"role": "user", "content": prose(f"calm {turn}", 20)})
        ask(client, system, history)
