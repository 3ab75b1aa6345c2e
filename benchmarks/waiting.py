"""The seconds that the report says a clock in the system prompt loses, against a real llama.cpp server.

    python -m benchmarks.waiting

The same conversations are sent with the clock and without it, by turns, so that other load falls on both alike. The
report is made from the first kind alone. It fails if an estimate is more than 25% from the measured difference.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import httpx2

import otelctx
from otelctx.storage import Store, queries
from otelctx.storage.queries import Filter
from tests.support.llama import llama_server
from tests.support.traffic import World

TOLERANCE = 0.25
CONVERSATIONS, TURNS = 4, 8
# The turns for which the clock stands still, and the tokens of the system prompt ahead of it.
CASES = {"on every call": (1, 0), "on one call in three": (3, 0), "half-way down, on every other call": (2, 1500)}


def converse(client, url, seed, number, stream, every, ahead):
    """Gives the seconds to the first token, or to the end. The model has one token for each byte."""
    world = World(number)
    rules, history, waited = World(seed).prose(750), [], 0.0
    for turn in range(TURNS):
        history.append({"role": "user", "content": world.prose(world.random.randint(30, 120))})
        tick = (number * TURNS + turn) // every if every else 0
        system = f"{rules[:ahead]}\nIt is 09:{tick:02}:00.\n{rules[ahead:]}"
        request = {"model": "ok", "messages": [{"role": "system", "content": system}, *history], "stream": stream}
        request |= {"id_slot": int(not every)} | ({"stream_options": {"include_usage": True}} if stream else {})
        start = time.perf_counter()
        with client.stream("POST", f"{url}/v1/chat/completions", content=json.dumps(request)) as response:
            chunks = [time.perf_counter() for _ in response.iter_bytes()]
        waited += chunks[0] - start
        history.append({"role": "assistant", "content": "ok"})
    return waited


def measure(url, db, stream, every, ahead):
    """The measured difference, the problems' seconds and the plan's."""
    difference = 0.0
    with httpx2.Client(verify=False, timeout=120, headers={"connection": "close"}) as client:
        for number in range(CONVERSATIONS):
            otelctx.instrument(db=db, hash_key="The benchmark's key.", notify_usd_per_month=1e9)
            difference += converse(client, url, db.name, number, stream, every, ahead)
            otelctx.uninstrument()
            difference -= converse(client, url, db.name, number, stream, 0, ahead)
    with Store(db).reading() as reading:
        problems, steps = queries.problems(reading), queries.appraisal(reading, Filter()).plan.steps
    return difference, *(sum(it.wait.seconds for it in some if it.wait) for some in (problems, steps))


def main(folder):
    worst = 0.0
    print(f"{'A clock that changes':<52}{'Measured':>10}{'Problem':>16}{'Plan':>16}")
    with llama_server(folder, "-c 16384 -np 2") as url:
        for number, (name, case) in enumerate(CASES.items()):
            for stream in True, False:
                measured, *estimates = measure(url, folder / f"{number}{stream}.db", stream, *case)
                worst = max(worst, *(abs(it / measured - 1) for it in estimates))
                figures = "".join(f"{it:>7.2f} s {it / measured - 1:>+6.0%}" for it in estimates)
                print(f"{name + ', streamed' * stream:<52}{measured:>8.2f} s{figures}", flush=True)
    return worst <= TOLERANCE


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
