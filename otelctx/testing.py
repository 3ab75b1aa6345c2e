"""Run your own agent against the simulated provider, with no key, and assert that it keeps the cache."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import otelctx
from otelctx.analysis.causes import CAUSES
from otelctx.instrumentation import diverted
from otelctx.records.events import Alert, Compaction
from otelctx.records.findings import Analysed, Break, Result
from otelctx.simulator import Answer, Failure, Reply, Request, Simulator, ToolCall
from otelctx.text import printable

__all__ = ["Failure", "Reply", "Request", "Simulation", "ToolCall", "simulate"]

THRASH = "compaction_thrash"


class _Capture:
    """An output that keeps everything in memory."""

    def __init__(self) -> None:
        self.results: list[Result] = []
        self.skipped: Counter[str] = Counter()

    def write(self, results: Sequence[Result]) -> None:
        self.results.extend(results)

    def count(self, what: str, n: int = 1) -> None:
        self.skipped[what] += n

    def flush(self, timeout: float) -> None:
        pass

    close = flush


class Simulation(Simulator):
    """The simulated provider, and what otelctx made of the calls so far. `simulate()` makes one."""

    def __init__(self, *answers: Answer, default: Answer = "ok") -> None:
        super().__init__(*answers, default=default)
        self._capture = _Capture()

    def _results(self) -> list[Result]:
        if not otelctx.flush() and not self._capture.skipped:
            raise TimeoutError("otelctx did not finish analysing the calls.")
        return list(self._capture.results)

    @property
    def calls(self) -> list[Analysed]:
        return [result.analysed for result in self._results() if result.analysed]

    @property
    def breaks(self) -> list[Break]:
        """The unexpected ones: the rebuild after a compaction is left out."""
        return [call.cache_break for call in self.calls if call.cache_break and not call.cache_break.expected]

    @property
    def compactions(self) -> list[Compaction]:
        return list({found.id: found for result in self._results() for found in result.compactions}.values())

    @property
    def alerts(self) -> list[Alert]:
        """Those that fired, whether or not they have resolved."""
        return [alert for result in self._results() for alert in result.alerts if alert.state == "firing"]

    def assert_keeps_cache(self, *, allow: Collection[str] = ()) -> None:
        """Fail on an unexpected break, on thrash, or if the calls prove nothing.

        `allow` names causes, or "compaction_thrash", to let pass.
        """
        __tracebackhide__ = True
        allowed = {allow} if isinstance(allow, str) else set(allow)
        if unknown := allowed - {*CAUSES, THRASH}:
            raise ValueError(f"{min(unknown)!r} is not one of: {', '.join([*CAUSES, THRASH])}")
        calls = self.calls
        problems: dict[str, list[tuple[int, Analysed, Break]]] = {}
        for number, call in enumerate(calls, 1):
            if (found := call.cache_break) and not found.expected and found.cause not in allowed:
                problems.setdefault(found.problem, []).append((number, call, found))
        faults = [_describe(breaks) for breaks in problems.values()]
        faults += [
            _paragraph(THRASH, {"what": alert.message, "fix": alert.fix})
            for alert in self.alerts
            if alert.kind == THRASH and THRASH not in allowed
        ]
        if faults:
            raise AssertionError("\n\n".join(["The agent does not keep the prompt cache.", *faults]))
        if doubt := self._doubt(calls):
            raise AssertionError(f"The cache could not be checked: {doubt}")

    def _doubt(self, calls: list[Analysed]) -> str | None:
        measured = [call.call.usage for call in calls if call.call.usage]
        if not self.requests:
            return (
                "no call reached the simulated provider. Create the client inside the simulation, so that it reads "
                "ANTHROPIC_BASE_URL or OPENAI_BASE_URL, or give it the simulation's `url`."
            )
        if skipped := self._capture.skipped:
            return f"some calls were not analysed ({', '.join(f'{n} {why}' for why, n in skipped.items())})."
        if len(measured) < 2:
            return (
                f"it takes two calls with usage, and otelctx saw {len(measured)} in this process. "
                "A Chat Completions stream has usage only with `stream_options.include_usage`."
            )
        if not (any(usage.read for usage in measured) or self.breaks):
            return (
                "no call read anything from it, and too little was repeated to name a cause. Use the agent's real "
                f"system prompt and tools, and more turns: the largest prompt had {max(u.prompt for u in measured):,} "
                "tokens."
            )
        return None


def _paragraph(title: str, fields: dict[str, str | None]) -> str:
    return "\n".join([printable(title), *(f"  {name:7} {printable(text)}" for name, text in fields.items() if text)])


def _describe(breaks: list[tuple[int, Analysed, Break]]) -> str:
    _, call, first = breaks[0]
    lost = sum(found.lost_tokens + found.earlier_tokens for _, _, found in breaks)
    numbers = ", ".join(str(number) for number, _, _ in breaks)
    before, after = first.excerpt or (None, None)
    return _paragraph(
        first.cause + (f" at {first.where}" if first.where else ""),
        {
            "what": first.detail,
            "before": before,
            "after": after,
            "lost": f"{lost:,} tokens, on call{'s' * (len(breaks) > 1)} {numbers}",
            "from": call.call.origin.call_site,
            "fix": first.fix,
        },
    )


@contextmanager
def simulate(*answers: Answer, default: Answer = "ok", **settings: Any) -> Iterator[Simulation]:
    """Start the simulated provider, point new SDK clients at it, and observe every call, in memory only.

    It gives `answers` in order, then `default`. `settings` are those of `otelctx.instrument()`.
    """
    with Simulation(*answers, default=default) as simulation:
        direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
        variables = {
            "ANTHROPIC_BASE_URL": simulation.url,
            "ANTHROPIC_API_KEY": "simulated",
            "OPENAI_BASE_URL": f"{simulation.url}/v1",
            "OPENAI_API_KEY": "simulated",
            "NO_PROXY": direct,
            "no_proxy": direct,
        }
        with patch.dict(os.environ, variables), diverted([simulation._capture], **settings):
            yield simulation
