"""A morning's work for a few small agents, over HTTP, against the simulated provider."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import httpx2

from otelctx.demo import filler
from otelctx.instrumentation import diverted
from otelctx.simulator import Answer, Reply, Request, Simulator, ToolCall
from otelctx.storage import Store

RELEASES = ("1.0", "1.1", "1.2")  # of the orders agent, one for each shift
SHIFTS = len(RELEASES)
SHIFT_SECONDS = 45 * 60
ORDERS = 5  # in a shift
CALL_SECONDS = 9
WINDOW = 100_000  # small, so that conversations reach the compaction line quickly
HASH_KEY = "demo"  # its text is no secret, so it needs no key file
SETTINGS = {"window": WINDOW, "hash_key": HASH_KEY}


class Scenario:
    """Scripts the model's answers and the clock. Hours pass in seconds, so that cache entries can expire."""

    def __init__(self) -> None:
        self.now = time.time() - SHIFTS * SHIFT_SECONDS
        self._steps: Iterator[str] = iter(())

    def time(self) -> float:
        return self.now

    def wait(self, seconds: float) -> None:
        self.now += seconds

    def play(self, agent: Callable[[str], object], task: str, steps: str = "") -> None:
        """Run an agent on a task, for which the model will call these tools in turn."""
        self._steps = iter(steps.split())
        agent(task)

    def answer(self, request: Request) -> Answer:
        self.wait(CALL_SECONDS)
        if request.last_text == filler.SUMMARISE:
            return filler.prose(700)
        if tool := next(self._steps, None):
            return Reply(filler.prose(25), [ToolCall(tool, {"query": filler.prose(8)})])
        return filler.prose(120)


def run(db_path: Path) -> None:
    """Run the agents, and record their calls in the store at `db_path` and nowhere else."""
    scenario = Scenario()
    without_settings = {name: value for name, value in os.environ.items() if not name.startswith("OTELCTX_")}
    with (
        patch.dict(os.environ, without_settings, clear=True),
        patch("time.time", scenario.time),
        patch("time.perf_counter", scenario.time),  # or a call's duration would be this machine's noise
        Simulator(default=scenario.answer, clock=scenario.time) as simulator,
        httpx2.Client(base_url=simulator.url, timeout=None, trust_env=False) as client,
        diverted([Store(db_path)], **SETTINGS),
    ):
        _run_agents(scenario, client, db_path)


def _run_agents(scenario: Scenario, client: httpx2.Client, db_path: Path) -> None:
    # Decorating an agent turns observation on, which must happen after it has been diverted.
    from otelctx.demo.agents import Agents

    agents, play, start = Agents(client, wait=scenario.wait), scenario.play, scenario.now
    for shift, release in enumerate(RELEASES):
        with diverted([Store(db_path)], **SETTINGS, release=release):
            for number in range(ORDERS):
                scenario.now = start + (shift + number / ORDERS) * SHIFT_SECONDS
                order = f"Order {shift * ORDERS + number}: two lamps, please."
                play(partial(agents.take_order, release=release), order, "find_product check_stock place_order")
    for shift in range(SHIFTS):
        scenario.now = start + shift * SHIFT_SECONDS
        case = 4711 + shift
        play(agents.support, f"Ticket {case}: my parcel is late.", "find_order track_parcel read_policy " * 2)
        play(agents.review, f"Review pull request {case}.", "read_diff read_file search_code read_file")
        play(agents.analyse, f"Why did sales dip in region {shift + 1}?", "list_tables run_query run_query")
        play(agents.approve, f"Check expense claim {case}.", "read_claim ask_manager read_policy ask_manager")
        for number in range(3):
            play(agents.classify, f"Email {case}-{number}: {filler.prose(150)}")
        play(agents.support, f"Ticket {case + 100}: refund, please.", "find_order read_policy issue_refund")
        if shift == 0:
            play(agents.research, "Compare our carriers' terms.", "search_web fetch_page " * 6)
        elif shift == 1:
            play(agents.migrate, "Move billing to the new API.", "read_file edit_file run_tests " * 14)
        else:
            play(agents.triage, "Find out why checkout is failing.", "list_alerts fetch_logs fetch_logs " * 5)
