"""`--fail-on`: what should fail a build."""

import re
from collections.abc import Iterable

from otelctx.analysis.causes import CAUSES
from otelctx.storage import Store, queries
from otelctx.storage.queries import Filter
from otelctx.text import counted, dollars, printable

ALERTS = ("compaction_thrash", "waste_rate")

_AMOUNT = re.compile(r"\$?((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:usd)?")


class Gate:
    def __init__(self, terms: Iterable[str]) -> None:
        """Each term is `any`, a cause, a kind of alert or an amount, or several with commas between."""
        self.names: set[str] = set()
        amounts = []
        for given in terms:
            term = given.strip().lower()
            words = [term] if _AMOUNT.fullmatch(term) else [word.strip() for word in term.split(",")]
            found = [float(match[1].replace(",", "")) for word in words if (match := _AMOUNT.fullmatch(word))]
            names = {word.replace("-", "_") for word in words if not _AMOUNT.fullmatch(word)}
            if len(found) > 1 or names - {"any", *CAUSES, *ALERTS}:
                raise ValueError(
                    f"--fail-on cannot use '{printable(given)}'. Give any, an amount such as 0.50, "
                    f"or some of: {', '.join([*CAUSES, *ALERTS])}."
                )
            amounts += found
            self.names |= names
        self.usd = min(amounts, default=None)

    def judge(self, store: Store, scope: Filter) -> tuple[list[str], list[str]]:
        """The reasons to fail, and warnings of what the gate could not see."""
        with store.reading() as db:
            totals = queries.overview(db, scope).totals
            causes = queries.causes(db, scope)
            # An alert from before the period may only be waiting to expire. It counts if its agent made calls.
            active = queries.call_counts(db, "agent", scope)
            found = queries.alerts(db, scope, None)
            alerts = {alert.kind for alert in found if alert.agent in active or (alert.started or 0) >= scope.start}
        waste, anything = totals.waste, "any" in self.names
        reasons = [f"{counted(n, 'call')} with {cause}" for cause, n in causes.items() if cause in self.names]
        reasons += [f"a {kind} alert" for kind in sorted(alerts) if anything or kind in self.names]
        if anything and waste.breaks:
            reasons.append(counted(waste.breaks, "unexpected break"))
        if self.usd is not None and (waste.usd or 0) > self.usd:
            reasons.append(f"waste of {dollars(waste.usd)} is over {dollars(self.usd)}")
        warnings = []
        if self.usd is not None and waste.unpriced:
            warnings.append(f"--fail-on leaves out {counted(waste.unpriced, 'break')} with no price.")
        if not totals.measured:
            warnings.append("--fail-on had no measured call to judge.")
        return reasons, warnings
