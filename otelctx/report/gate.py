"""`--fail-on`: what should fail a build, or stop a canary."""

import re
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from typing import get_args

from otelctx.analysis.causes import CAUSES
from otelctx.records.events import Alert, AlertKind
from otelctx.records.problems import Ignore
from otelctx.storage import Store, queries
from otelctx.storage.queries import Comparison, Filter, Headline, Snapshot
from otelctx.text import counted, dollars, printable

_NUMBER = r"((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)"
_AMOUNT, _RISE = re.compile(rf"\$?{_NUMBER}(?:usd)?"), re.compile(rf"\+?{_NUMBER}%")

Outcome = tuple[list[str], list[str]]  # the reasons to fail, and warnings of what the gate could not see


class Gate:
    def __init__(self, terms: Iterable[str], *, comparing: bool = False) -> None:
        """Each term is `any`, a cause, a kind of alert or an amount, or several with commas between.

        When `comparing`, it may also be a percentage or `inconclusive`.
        """
        known = [*CAUSES, *get_args(AlertKind), *(["inconclusive"] if comparing else [])]
        self.names: set[str] = set()
        amounts: list[float] = []
        rises: list[float] = []
        for given in terms:
            term = given.strip().lower()
            words = [term] if _AMOUNT.fullmatch(term) else [word.strip() for word in term.split(",")]
            usd, percent = _numbers(_AMOUNT, words), _numbers(_RISE, words if comparing else [])
            names = {word.replace("-", "_") for word in words if word not in usd | percent}
            # Two numbers in a row are more likely one with a decimal comma.
            if (len(words) > 1 and re.search(r"\d,\d", term)) or names - {"any", *known}:
                raise ValueError(
                    f"--fail-on cannot use '{printable(given)}'. Give any, an amount such as 0.50, "
                    f"{'a rise such as 10%, ' if comparing else ''}or some of: {', '.join(known)}."
                )
            amounts += usd.values()
            rises += percent.values()
            self.names |= names
        self.usd, self.percent = min(amounts, default=None), min(rises, default=None)

    def judge(self, store: Store, scope: Filter, ignores: Sequence[Ignore] = ()) -> Outcome:
        with store.reading() as db:
            problems = queries.problems(db, scope, None, ignores)
            return self._judge(db, scope, [it for it in problems if not it.standing.ignore], set())

    def judge_change(self, db: Snapshot, before: Filter, after: Filter, found: Comparison) -> Outcome:
        """Only what is new in `after` counts."""
        usual = {(alert.kind, alert.agent) for alert in _alerts(db, before) if not alert.problem}
        introduced = [it for it in found.problems["introduced"] if it.id not in found.ignored]
        reasons, warnings = self._judge(db, after, introduced, usual)
        old, saving = found.before.cost_per_call_usd, found.saving_per_call_usd
        if found.doubt:
            (reasons if "inconclusive" in self.names else warnings).append(found.doubt.removesuffix("."))
        elif self.percent is not None and (saving is None or not old):
            warnings.append("--fail-on cannot judge a rise in cost without prices")
        elif self.percent is not None and old and saving and -100 * saving / old > self.percent:
            reasons.append(f"a call costs {-saving / old:.0%} more, which is over {self.percent:g}%")
        return reasons, warnings

    def _judge(
        self, db: Snapshot, scope: Filter, problems: Sequence[Headline], usual: Container[tuple[str, str]]
    ) -> Outcome:
        anything, ids = "any" in self.names, {None, *(problem.id for problem in problems)}
        # Deliberate breaks are in no problem, and count only when they are named.
        causes = Counter({cause: n for cause, n in queries.causes(db, scope).items() if _deliberate(cause)})
        for problem in problems:
            causes[problem.cause] += 0 if _deliberate(problem.cause) else problem.calls
        alerts = {
            alert.kind
            for alert in _alerts(db, scope)
            if alert.problem in ids and (alert.kind, alert.agent) not in usual
            if alert.kind in self.names or (anything and not alert.is_notice)
        }
        reasons = [f"{counted(n, 'call')} with {cause}" for cause, n in causes.most_common() if cause in self.names]
        reasons += [f"a {kind} alert" for kind in sorted(alerts)]
        if anything and problems:
            reasons.append(counted(sum(problem.calls for problem in problems), "break"))
        waste, unpriced = sum(it.lost_usd or 0 for it in problems), sum(it.unpriced for it in problems)
        if self.usd is not None and round(waste, 9) > self.usd:
            reasons.append(f"the loss of {dollars(waste)} is over {dollars(self.usd)}")
        warnings = []
        if self.usd is not None and unpriced:
            warnings.append(f"--fail-on leaves out {counted(unpriced, 'break')} with no price")
        if not queries.overview(db, scope).totals.measured:
            warnings.append("--fail-on had no measured call to judge")
        return reasons, warnings


def _numbers(pattern: re.Pattern[str], words: list[str]) -> dict[str, float]:
    return {word: float(match[1].replace(",", "")) for word in words if (match := pattern.fullmatch(word))}


def _deliberate(cause: str) -> bool:
    return cause in CAUSES and CAUSES[cause].expected


def _alerts(db: Snapshot, scope: Filter) -> list[Alert]:
    """An alert from before the period may only be waiting to expire. It counts if its agent made calls."""
    active = queries.call_counts(db, "agent", scope)
    return [it for it in queries.alerts(db, scope, None) if it.agent in active or (it.started or 0) >= scope.start]
