"""Results made to order, for testing what comes after analysis."""

import random

from otelctx.records.call import Call, Rates, Usage
from otelctx.records.events import Alert, Compaction
from otelctx.records.exchange import Origin
from otelctx.records.findings import Analysed, Break, Context, Ledger, Lines, Result
from otelctx.records.prompt import Block, Message, Prompt
from otelctx.records.state import Branch, CallState

START = 1_790_000_000.0
RATES = Rates(3e-6, 0.3e-6, 3.75e-6, 6e-6, 15e-6)
LINES = Lines(200_000, 144_000, 147_000, 167_000, 177_000)
USAGE = Usage(10_000, 8_000, 1_500, 100)


def block(seed, kind="user", size=400, **fields):
    digest = random.Random(f"{kind}{seed}").getrandbits(63)
    return Block(kind, size, digest, digest ^ 1, **{"where": ".content[0]"} | fields)


def message(seed, kind="user", **fields):
    only = block(seed, kind, **fields)
    return Message((only,), only.digest, from_model=kind in ("assistant", "tool_call"))


def prompt(messages, tools=3, system="rules", **fields):
    return Prompt(
        tuple(block(n, "tool", where=f"tools[{n}]", name=f"tool_{n}") for n in range(tools)),
        (block(system, "system", where="system[0]"),),
        tuple(messages),
        **fields,
    )


def broke(cause="system_changed", tokens=5_000, usd=0.02, agent="default", **fields):
    defaults = {"problem": f"{agent}:{cause}", "where": "system[0]", "detail": "It changed.", "fix": "Keep it still."}
    return Break(cause=cause, reusable_tokens=tokens, lost_tokens=tokens, lost_usd=usd, **defaults | fields)


def result(
    id,
    at=START,
    *,
    agent="default",
    model="claude-sonnet-4-6",
    conversation="c",
    usage=USAGE,
    cost=0.01,
    seen=True,
    status=200,
    prompt=None,
    keys=(),
    call_site=None,
    labels=(),
    cache_break=None,
    **found,
):
    prompt, thread = prompt or Prompt(), found.pop("thread", conversation)
    call = Call(
        origin=Origin(agent, call_site=call_site, **dict(labels)),
        provider="anthropic",
        model=model,
        response_id=f"msg_{id}",
        status=status,
        started=at,
        prompt=prompt,
        visible="request" if seen else "usage",
        usage=usage,
        cost_usd=cost if usage else None,
        rates=RATES if usage and cost is not None else None,
    )
    found.setdefault("context", usage and Context(usage.prompt, {"user": usage.prompt}, LINES))
    found.setdefault("losses", (cache_break,) if cache_break else ())
    read = (usage and usage.read) or 0
    found.setdefault("ledger", usage and Ledger(read=read, new=usage.prompt - read))
    return Result(
        Analysed(id=str(id), call=call, conversation=conversation, thread=thread, **found),
        state=CallState(id=str(id), branch=thread, keys=tuple(keys), prompt=prompt, head=int(seen)),
        branch=Branch(id=thread),
    )


def compaction(id="k", time=START, **fields):
    defaults = {"kind": "summary", "agent": "default", "conversation": "c", "thread": "c", "call": None}
    return Result(compactions=(Compaction(id=id, time=time, evidence="reply", **defaults | fields),))


def alert(id="a", started=START, **fields):
    defaults = {"kind": "compaction_thrash", "reason": "refill", "agent": "default", "conversation": "c", "usd": 1.5}
    words = {"culprit": "read_file", "message": "It refilled.", "fix": "Read less."}
    return Result(alerts=(Alert(id=id, started=started, calls=9, **defaults | words | fields),))


def mixed(count, seed=0, seconds=100 * 86400):
    """Calls of every sort, in no order of time."""
    rng = random.Random(seed)
    for n in range(count):
        agent, priced = rng.choice(["triage", "coder", "writer"]), rng.random() < 0.8
        cause = rng.choice([None, None, None, "system_changed", "tools_changed", "compaction"])
        usd = rng.random() / 10 if priced else None
        size = rng.randrange(3_000, 90_000)
        usage = (
            Usage(size, rng.choice([None, size // 2]), size // 4, rng.randrange(500)) if rng.random() < 0.95 else None
        )
        yield result(
            f"{seed}-{n}",
            START + rng.random() ** 4 * seconds,
            agent=agent,
            model=rng.choice(["sonnet", "haiku"]) if priced else "mystery",
            conversation=f"{agent}-{rng.randrange(12)}",
            labels={"service": "shop", "host": ("a", "b", None)[n % 3], "release": f"v{n * 2 // count}"},
            usage=usage,
            status=rng.choice([200, 429]) if usage is None else 200,
            cost=usd and 3 * usd,
            cache_break=usage and cause and broke(cause, size // 3, usd, agent, expected=cause == "compaction"),
        )
