"""Raise `new_problem` and `regression` alerts, once each, however many processes share the store."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence

from otelctx.analysis.flatten import flatten
from otelctx.analysis.problems import notices
from otelctx.faults import Faults
from otelctx.records.findings import Analysed, Result
from otelctx.records.problems import Ignore, Watched
from otelctx.settings import Settings
from otelctx.storage import Store
from otelctx.storage.ignore_file import load_ignores

LIVE_WITHIN = 300  # seconds; a call that is read from a file any later than this is history
MOST_AGENTS = 1000  # remembered without a store

Agent = tuple[str, str]  # a service, and an agent's name in it


class Notices:
    def __init__(self, settings: Settings, store: Store | None, faults: Faults) -> None:
        self._settings, self._state = settings, store.state if store else None
        self._began = time.time()
        self._unstored: dict[Agent, dict[str, Watched]] = {}
        self._calls = Counter[Agent]()  # by which a stated volume is shared out
        self._ignores: list[Ignore] = []
        try:
            self._ignores = load_ignores()
        except ValueError as error:
            faults.say_once(f"{error} No problem is ignored because of it.")

    def raised_by(self, results: Sequence[Result]) -> list[Result]:
        """Raises `StoreError`."""
        now, by_agent = time.time(), defaultdict(list)
        for analysed in (result.analysed for result in results):
            if analysed and self._is_live(analysed, now):
                by_agent[analysed.call.origin.service or "", analysed.call.origin.agent].append(analysed)
        if not by_agent:
            return []
        if self._settings.calls_per_month:
            self._calls.update({agent: len(calls) for agent, calls in by_agent.items()})
            if len(self._calls) > 2 * MOST_AGENTS:
                self._calls = Counter(dict(self._calls.most_common(MOST_AGENTS)))
        # A healthy agent costs one look-up, and takes no lock.
        known = self._state.watched(by_agent) if self._state else self._unstored
        changing = {agent: calls for agent, calls in by_agent.items() if _changes(known.get(agent, {}), calls)}
        if not changing:
            return []

        def advance(watched: dict[Agent, dict[str, Watched]], accepted: Sequence[Ignore]) -> list[Result]:
            return [
                Result(alerts=(alert,), service=agent[0])
                for agent, calls in changing.items()
                for call in (flatten(analysed, None) for analysed in calls)
                for alert in notices.advance(watched.setdefault(agent, {}), call, self._policy(agent, accepted))
            ]

        if self._state:
            return self._state.update_watched(changing, advance)
        if len(self._unstored) > MOST_AGENTS:
            del self._unstored[next(iter(self._unstored))]
        return advance(self._unstored, [])

    def _policy(self, agent: Agent, accepted: Sequence[Ignore]) -> notices.Policy:
        stated, calls = self._settings.calls_per_month, self._calls
        share = stated * calls[agent] / calls.total() if stated and calls[agent] else None
        return notices.Policy([*self._ignores, *accepted], self._settings.notify_usd_per_month, share)

    def _is_live(self, analysed: Analysed, now: float) -> bool:
        started = analysed.call.started
        if started is None or not analysed.call.origin.imported:
            return started is not None
        return started >= self._began and abs(now - started) < LIVE_WITHIN


def _changes(watched: dict[str, Watched], calls: list[Analysed]) -> bool:
    broke = any(loss.reported and not loss.expected for call in calls for loss in call.losses)
    return broke or any(notices.needs_calls(each, calls[0].call.started or 0) for each in watched.values())
