"""A scripted model that keeps a real agent reading files until it has compacted a few times, and what should follow."""

import random
from pathlib import Path

from otelctx.simulator import Simulator
from tests.support.traffic import WORDS

COMPACTIONS = 3  # the fewest that the default settings call a refill
CALM_TURNS = 7  # more than `refill_calls`, which ends an episode
MOST_REQUESTS = 80
SIZES = {"healthy": 5_000, "thrashing": 36_000}  # characters in each file


def prose(size, seed):
    choose, words = random.Random(seed).choices, WORDS.split()
    return "".join(" ".join(choose(words, k=12)).capitalize() + ".\n" for _ in range(size // 64 + 1))[:size]


class ReadingModel(Simulator):
    """`read` makes the `ToolCall` that reads a path. With `turn`, the model answers in words after that many reads."""

    def __init__(self, read, health, turn=None):
        super().__init__(default=self.answer)
        self.read, self.size, self.turn = read, SIZES[health], turn
        self.calm = CALM_TURNS if health == "thrashing" else 1
        self.reads = 0

    @property
    def compactions(self):
        return sum(map(self.summarises, self.requests))

    @property
    def finished(self):
        return not self.calm or len(self.requests) > MOST_REQUESTS

    def summarises(self, request):
        asked = "<template>" in request.last_text or "compaction_trigger" in str(request.body.get("input", [])[-1:])
        return asked or not request.body.get("tools")

    def answer(self, request):
        number = len(self.requests)
        if self.summarises(request):
            heading = "## Objective\n" * ("<template>" in request.last_text)  # OpenCode 2 insists on its template
            return heading + prose(1_200, f"summary {number}")
        if self.finished or self.reads == self.turn:
            self.reads = 0
            return prose(120, f"answer {number}")
        calm = self.compactions >= COMPACTIONS
        self.calm, self.reads = self.calm - calm, self.reads + 1
        (path := Path(f"module{number}.txt").absolute()).write_text(prose(100 if calm else self.size, number))
        return self.read(str(path))


def assert_judged_rightly(health, tool, compactions, report, posts):
    """`compactions` is the model's own count, and `posts` are what the webhook received."""
    assert compactions >= COMPACTIONS
    assert [(found["kind"], found["failed"]) for found in report["compactions"]] == [("summary", False)] * compactions
    assert len({call["conversation"] for call in report["calls"]}) == 1
    # A summariser that drops the tools is a real problem, which is announced too.
    posts = [post for post in posts if post["alert"]["kind"] != "new_problem"]
    alerts = [alert for alert in report["alerts"] if alert["kind"] != "new_problem"]
    if health == "healthy":
        assert (posts, alerts) == ([], [])
        return
    assert [post["alert"]["state"] for post in posts] == ["firing", "resolved"]
    assert all(f"results of {tool}" in post["text"] for post in posts), posts
    assert f"compacted {compactions} times" in posts[-1]["text"]
    assert [(alert["state"], alert["calls"]) for alert in alerts] == [("resolved", posts[-1]["alert"]["calls"])]
