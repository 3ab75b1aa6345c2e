"""The alert for a problem whose waste in the last hour passes a set number of dollars."""

from collections import deque
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.problems.rate import HOUR
from otelctx.records.events import Alert
from otelctx.records.exchange import Origin
from otelctx.records.findings import Break
from otelctx.text import dollars

_RESOLVES_AT = 0.5  # of the limit, so that a problem near it does not flap


class _Minute(Struct):
    start: float
    calls: int = 0
    usd: float = 0.0


class WasteWatch:
    def __init__(self, usd_per_hour: float) -> None:
        self._limit = usd_per_hour
        self._minutes: dict[str, deque[_Minute]] = {}
        self._open: dict[str, Alert] = {}

    def add(self, broken: Break, origin: Origin, time: float) -> tuple[list[Alert], list[Alert]]:
        """The alerts that fire or resolve now, and the one that goes on firing."""
        if (later := self._minutes.get(broken.problem)) and time < later[0].start - HOUR:
            self._set_aside(broken.problem)
        ended = self._expire(broken.problem, time)
        minutes = self._minutes.setdefault(broken.problem, deque())
        if not minutes or time - minutes[-1].start >= 60:
            minutes.append(_Minute(time))
        minutes[-1].calls += 1
        minutes[-1].usd += broken.lost_usd or 0
        usd, calls = sum(minute.usd for minute in minutes), sum(minute.calls for minute in minutes)
        if firing := self._open.get(broken.problem):
            self._open[broken.problem] = firing = replace(firing, expires=self._expiry(minutes))
            return ended, [firing]
        if usd < self._limit:
            return ended, []
        culprit = CAUSES[broken.cause].title.lower() + (f" at {broken.where}" if broken.where else "")
        self._open[broken.problem] = alert = Alert(
            id=f"waste:{broken.problem}:{time:.0f}" + (f":{origin.service}" if origin.service else ""),
            kind="waste_rate",
            reason=broken.cause,
            agent=origin.agent,
            problem=broken.problem,
            started=time,
            expires=self._expiry(minutes),
            culprit=culprit,
            calls=calls,
            usd=usd,
            message=f"{origin.agent} wasted {dollars(usd)} on {calls} calls in the last hour. "
            f"The cause: {culprit}. {broken.detail}",
            fix=broken.fix,
        )
        return [*ended, alert], []

    def _expiry(self, minutes: deque[_Minute]) -> float:
        """When the hour's waste will have fallen far enough, if no more comes."""
        later = accumulate(minute.usd for minute in reversed(minutes))
        enough = (m for m, usd in zip(reversed(minutes), later, strict=True) if usd >= _RESOLVES_AT * self._limit)
        return next(enough, minutes[0]).start + HOUR

    def adopt(self, alerts: list[Alert]) -> None:
        """Take over alerts from before a restart, so that they neither fire again nor stay open."""
        ours = {alert.id for alert in self._open.values()}
        for alert in alerts:
            if alert.problem and alert.problem not in self._open and alert.id not in ours:
                self._open[alert.problem] = alert
                minute = _Minute(alert.started or 0, alert.calls, alert.usd or 0)
                self._minutes.setdefault(alert.problem, deque()).appendleft(minute)

    def tick(self, now: float) -> list[Alert]:
        return [alert for problem in list(self._minutes) for alert in self._expire(problem, now)]

    def _set_aside(self, problem: str) -> None:
        """An import may go back in time. The later hour then runs out under another name."""
        minutes = self._minutes.pop(problem)
        self._minutes[name := f"{problem} from {minutes[0].start}"] = minutes
        if alert := self._open.pop(problem, None):
            self._open[name] = alert

    def _expire(self, problem: str, now: float) -> list[Alert]:
        minutes = self._minutes.get(problem, deque())
        ended = []
        while minutes and now - minutes[0].start > HOUR:
            fell = minutes.popleft().start + HOUR
            if problem in self._open and sum(minute.usd for minute in minutes) < _RESOLVES_AT * self._limit:
                ended.append(replace(self._open.pop(problem), state="resolved", ended=fell))
        if not minutes:
            self._minutes.pop(problem, None)
        return ended
