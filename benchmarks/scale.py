"""How otelctx scales: memory, the store's growth, and the cost of a look-up.

    python -m benchmarks.scale [growth] [writes] [memory]

Each figure is set against the same work at a smaller size, in the same run. Times are CPU times.
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

from msgspec.structs import replace

from otelctx.records.call import Call, Rates, Rules, Usage
from otelctx.records.events import Compaction
from otelctx.records.exchange import Exchange, Origin
from otelctx.records.findings import Analysed, Break, Context, Lines, Result
from otelctx.records.prompt import Block, Message, Prompt
from otelctx.records.state import Branch, CallState
from otelctx.settings import Settings
from otelctx.storage import Store

END, DAYS = 1_798_000_000, 90
RATES = Rates(3e-6, 0.3e-6, 3.75e-6, 6e-6, 15e-6)
RULES = Rules(needs_marker=True, lifetime=300, longest_lifetime=3600)
LINES = Lines(200_000, 144_000, 147_000, 167_000, 177_000)
CAUSES = ("system_changed", "tools_changed", "ttl_expired", "history_changed")


def analysed_calls(count, seen=True, agents=10, turns=(1, 1, 5, 20, 40)):
    """Ten agents on two models for 90 days, in conversations of 1 to 40 turns. One call in ten breaks.

    Each has one of three tenants, and a user of its own.
    """
    rng = random.Random(1)
    tools = tuple(Block("tool", 900, n + 1, n + 1, f"tools[{n}]", f"tool_{n}") for n in range(10))
    n = 0
    for number in cycle(range(agents)):
        agent, model = f"agent-{number}", rng.choice(["claude-sonnet-4-6", "claude-haiku-4-5"])
        conversation, messages = f"{rng.getrandbits(64):016x}", ()
        for turn in range(rng.choice(turns)):
            if (n := n + 1) > count:
                return
            id, at, size = f"{rng.getrandbits(64):016x}", END - DAYS * 86400 * (1 - n / count), 8000 + 3000 * turn
            block = Block("tool_result", int(rng.expovariate(1 / 3000)), rng.getrandbits(63), name=f"tool_{n % 5}")
            messages = (*messages[-1000 if seen else len(messages) :], Message((block,), block.digest))
            prompt = Prompt(tools if seen else (), messages=messages)
            broke = None
            if turn and rng.random() < 0.1:
                cause = rng.choice(CAUSES)
                words = {"problem": f"{agent}:{cause}", "cause": cause, "detail": "It changed.", "fix": "Keep it."}
                broke = Break(**words, reusable_tokens=size, lost_tokens=size, lost_usd=size * 3.45e-6)
            read = 0 if broke or not turn else size - 3000
            call = Call(
                origin=Origin(agent, tags={"tenant": f"tenant-{int(conversation, 16) % 3}", "user": id}),
                provider="anthropic",
                model=model,
                started=at,
                first_byte=(0.5 + (size - read) / 20_000) * (1 + n * 37 % 10 / 20),
                prompt=prompt,
                visible="request" if seen else "usage",
                usage=Usage(size, read, size - read, 200),
                cost_usd=read * RATES.read + (size - read) * RATES.write,
                rates=RATES,
                rules=RULES,
            )
            parts = {"tools": 4000, "system": 4000} | {f"tool_result:tool_{k}": 600 * turn for k in range(5)}
            strand = {"conversation": conversation, "thread": conversation}
            shed = {"kind": "summary", "agent": agent, "call": id, "time": at, "evidence": "reply", "cost_usd": 0.1}
            found = Analysed(
                id=id,
                call=call,
                **strand,
                link="continues" if turn else None,
                idle=rng.expovariate(1 / 100) if turn else None,
                reusable_tokens=size - 3000 if turn else None,
                context=Context(size, parts, LINES),
                losses=(broke,) if broke else (),
            )
            memo = CallState(id=id, branch=conversation, keys=(rng.getrandbits(63), rng.getrandbits(63)), prompt=prompt)
            compactions = (Compaction(id=id, **strand, **shed),) if turn == 39 else ()
            yield Result(found, compactions, state=memo, branch=Branch(id=conversation))


def cpu(work, repeat=3):
    def once():
        start = time.process_time()
        work()
        return time.process_time() - start

    return min(once() for _ in range(repeat))


def row(name, small, large, unit, target=""):
    print(f"{name:<52}{small:>10,.1f}{large:>10,.1f} {unit:<4}{large / small:>6.2f}x  {target}", flush=True)


def exchange(conversation, turn, tools=10):
    """One turn of a healthy tool loop, as it goes over the wire."""
    messages = [{"role": "user", "content": f"Task {conversation}."}]
    for step in range(turn):
        use = {"type": "tool_use", "id": f"t{conversation}_{step}", "name": "tool_1", "input": {"step": step}}
        answer = {"type": "tool_result", "tool_use_id": use["id"], "content": f"Result {conversation} {step}. " * 8}
        messages += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    schemas = [{"name": f"tool_{n}", "description": "Looks. " * 60, "input_schema": {}} for n in range(tools)]
    request = {"model": "claude-sonnet-4-6", "cache_control": {"type": "ephemeral"}, "tools": schemas}
    use = {"type": "tool_use", "id": f"t{conversation}_{turn}", "name": "tool_1", "input": {"step": turn}}
    usage = {"input_tokens": 0, "cache_read_input_tokens": 2000 + 60 * turn, "cache_creation_input_tokens": 60}
    response = {"id": f"msg_{conversation}_{turn}", "type": "message", "content": [use], "usage": usage}
    return Exchange(
        "https://api.anthropic.com/v1/messages",
        json.dumps(request | {"system": "Be brief. " * 200, "messages": messages}).encode(),
        json.dumps(response).encode(),
        200,
        started=END + turn,
        duration=0.5,
    )


def converse(path, conversations, turns):
    """Interleave conversations. Gives the store's size in KB, and the time to recall one call in microseconds."""
    from tests.support.pipeline import Pipeline

    store = Store(path)
    pipeline, keys = Pipeline(Settings(), store), []
    for turn in range(turns):
        results = pipeline.process_all(exchange(conversation, turn) for conversation in range(conversations))
        keys = [result.state.keys for result in results[-20:]]
    store.close()
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:  # as a conversation that moves to another worker
        return path.stat().st_size / 1e3, fresh.submit(recall, path, keys).result()


def recall(path, keys):
    store = Store(path)
    return 1e6 * cpu(lambda: [store.state.recall(some) for some in keys], 9) / len(keys)


def bench_growth(folder):
    print("Growth, from 40 conversations of 40 turns")
    size, base_recall = converse(folder / "base.db", 40, 40)
    row("  store, 10x the turns", size, converse(folder / "long.db", 40, 400)[0], "KB", "about 10x")
    wide_size, wide_recall = converse(folder / "wide.db", 400, 40)
    row("  store, 10x the conversations", size, wide_size, "KB", "about 10x")
    row("  look-up, 10x the conversations", base_recall, wide_recall, "us", "flat")


def bench_writes(folder):
    from tests.support.pipeline import Pipeline

    print("Writes, into an empty store and into one of 100,000 calls")
    pipeline = Pipeline(Settings())
    live = [pipeline.process(exchange(n, turn, tools=40)) for n in range(50) for turn in range(45, 65)]
    imported = list(analysed_calls(20_000, seen=False))
    imported = [replace(it, analysed=replace(it.analysed, id=f"{it.analysed.id}t")) for it in imported]
    figures = []
    for name, count in (("empty", 0), ("full", 100_000)):
        store, filling = Store(folder / f"{name}.db"), analysed_calls(count)
        while batch := list(islice(filling, 2000)):
            store.sink.write(batch)
        one = cpu(lambda: [store.sink.write([result]) for result in live], 1)  # noqa: B023
        many = cpu(lambda: [store.sink.write(imported[n : n + 2000]) for n in range(0, len(imported), 2000)], 1)  # noqa: B023
        figures.append((1e6 * one / len(live), 1e6 * many / len(imported)))
    row("  live call, 40 tools and 110 messages, one a write", figures[0][0], figures[1][0], "us")
    row("  transcript call, 2,000 a write", figures[0][1], figures[1][1], "us")


def peak_memory(path):
    """Peak MB after 100,000 calls and after 200,000, with 10,000 conversations live throughout."""
    from tests.support.pipeline import Pipeline

    store = Store(path)
    pipeline, peaks = Pipeline(Settings(), store), []
    for wave in range(4):
        for turn in range(5):
            for first in range(wave * 10_000, (wave + 1) * 10_000, 50):
                pipeline.process_all(exchange(n, turn) for n in range(first, first + 50))
        peaks.append(
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        )
    return peaks[1], peaks[3]


def bench_memory(folder):
    print("Memory, after 100,000 calls and after 200,000")
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        row(
            "  whole process, 10,000 live conversations",
            *fresh.submit(peak_memory, folder / "m.db").result(),
            "MB",
            "flat",
        )


BENCHES = {"growth": bench_growth, "writes": bench_writes, "memory": bench_memory}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("which", nargs="*", help=f"some of: {', '.join(BENCHES)} (default: all)")
    args = parser.parse_args()
    for name in args.which or BENCHES:
        with tempfile.TemporaryDirectory() as folder:
            BENCHES[name](Path(folder))
