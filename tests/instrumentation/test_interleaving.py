"""Hundreds of conversations and their subagents at once, with no ids to go by."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import anthropic

import otelctx
from tests.support.live import request

CONVERSATIONS = 200
SEARCHER = "Search the archive for what you are asked to find. " * 200


def conversation(number):
    """Yields each request with the strand that it belongs to. One in ten edits its first message on the last turn."""
    history = [{"role": "user", "content": f"Ticket {number}. " + f"Log line of {number}. " * 600}]
    for turn in range(3):
        if faulty := turn == 2 and number % 10 == 0:
            history[0] = {"role": "user", "content": "Edited. " + history[0]["content"]}
        yield (number, "main", faulty), request(messages=history)
        history += [{"role": "assistant", "content": "ok"}, {"role": "user", "content": f"Step {turn} of {number}"}]
        if turn == 0:
            yield (number, "sub", False), request(SEARCHER, [{"role": "user", "content": f"Find {number}"}])


def test_threads_and_tasks_do_not_mix(simulator, claude, found):
    truth = {}

    @otelctx.observe
    def threaded(number):
        for strand, arguments in conversation(number):
            truth[claude.messages.create(**arguments).id] = strand

    @otelctx.observe
    async def tasked(client, number):
        for strand, arguments in conversation(number):
            truth[(await client.messages.create(**arguments)).id] = strand

    async def tasks(numbers):
        async with anthropic.AsyncAnthropic(base_url=simulator.url, api_key="key") as client:
            await asyncio.gather(*(tasked(client, number) for number in numbers))

    threaded(1)  # warms the shared prefix, as a first call does
    with ThreadPoolExecutor(16) as pool:
        jobs = pool.map(threaded, range(2, CONVERSATIONS // 2))
        asyncio.run(tasks(range(CONVERSATIONS // 2, CONVERSATIONS + 1)))
        list(jobs)
    assert otelctx.flush(120)

    threads = defaultdict(set)
    for analysed in found.calls:
        number, strand, faulty = truth.pop(analysed.call.response_id)
        threads[number, strand].add(analysed.thread)
        assert analysed.call.origin.agent == ("threaded" if number < CONVERSATIONS // 2 else "tasked")
        assert (analysed.cache_break and analysed.cache_break.cause) == ("history_changed" if faulty else None)
    assert (truth, found.counts) == ({}, {})
    assert all(len(ids) == 1 for ids in threads.values())
    assert len(set.union(*threads.values())) == 2 * CONVERSATIONS
