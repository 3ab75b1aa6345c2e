"""A morning's work for a few small agents, on the real Anthropic SDK, against the simulated provider."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from otelctx.demo import props
from otelctx.instrumentation import diverted
from otelctx.simulator import Answer, Reply, Request, Simulator, ToolCall
from otelctx.storage import Store

SHIFTS = 3
SHIFT_SECONDS = 45 * 60
CALL_SECONDS = 9
WINDOW = 100_000  # small, so that conversations reach the compaction line quickly


class Stage:
    """Plays the model, and keeps the time. Hours pass in seconds, so that cache entries can expire."""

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
        if request.last_text == props.SUMMARISE:
            return props.prose(700)
        if tool := next(self._steps, None):
            return Reply(props.prose(25), [ToolCall(tool, {"query": props.prose(8)})])
        return props.prose(120)


def run(db_path: Path) -> None:
    """Run the agents, and record their calls in the store at `db_path` and nowhere else."""
    stage = Stage()
    with (
        _isolated(),
        patch("time.time", stage.time),
        Simulator(default=stage.answer, clock=stage.time) as simulator,
        diverted([Store(db_path)], window=WINDOW),
    ):
        _work(stage, simulator.url)


@contextmanager
def _isolated() -> Iterator[None]:
    """Without the user's settings, keys and proxies, and with the SDK's own spans off."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("OTELCTX_", "ANTHROPIC_")) and not name.upper().endswith("_PROXY")
    }
    with patch.dict(os.environ, kept | {"NO_PROXY": "*", "ANTHROPIC_OPEN_TELEMETRY": "false"}, clear=True):
        yield


def _work(stage: Stage, url: str) -> None:
    from anthropic import Anthropic

    from otelctx.demo.agents import Agents

    start = stage.now
    with Anthropic(base_url=url, api_key="simulated") as client:
        agents = Agents(client, wait=stage.wait)
        for shift in range(SHIFTS):
            stage.now = start + shift * SHIFT_SECONDS
            case = 4711 + shift
            stage.play(agents.support, f"Ticket {case}: my parcel is late.", "find_order track_parcel read_policy " * 2)
            stage.play(agents.review, f"Review pull request {case}.", "read_diff read_file search_code read_file")
            stage.play(agents.analyse, f"Why did sales dip in region {shift + 1}?", "list_tables run_query run_query")
            stage.play(agents.approve, f"Check expense claim {case}.", "read_claim ask_manager read_policy ask_manager")
            for number in range(3):
                stage.play(agents.classify, f"Email {case}-{number}: {props.prose(150)}")
            stage.play(agents.support, f"Ticket {case + 100}: refund, please.", "find_order read_policy issue_refund")
            if shift == 0:
                stage.play(agents.research, "Compare our carriers' terms.", "search_web fetch_page " * 6)
            elif shift == 1:
                stage.play(agents.migrate, "Move billing to the new API.", "read_file edit_file run_tests " * 14)
            else:
                stage.play(agents.triage, "Find out why checkout is failing.", "list_alerts fetch_logs fetch_logs " * 5)
