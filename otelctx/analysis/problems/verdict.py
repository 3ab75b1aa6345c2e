"""The all-clear. The report and the dashboard both take it from here.

Finding no problem is not enough, since a list of known faults is silent about the next one. The ledger must account
for nearly every token, and show nearly none as lost.
"""

from msgspec import Struct

from otelctx.records.findings import Ledger
from otelctx.text import counted, share

MOST_UNJUDGED = 0.1  # of the tokens, and of the calls: beyond this, a costly fault could hide in what was not judged
MOST_LOST = 0.05  # of the judged tokens: the same share that makes one call's loss a break


class Verdict(Struct, frozen=True):
    clear: bool
    message: str


class Findings(Struct, frozen=True, kw_only=True):
    ledger: Ledger
    answered: int  # calls
    unmeasured: int  # of those, the ones without usage, and the ones that otelctx dropped
    open_problems: int = 0
    closed_problems: int = 0  # resolved or ignored
    thrashed: bool = False
    steps: int = 0  # of the plan


def judge(found: Findings) -> Verdict:
    doubt = _doubt(found)
    return Verdict(False, doubt) if doubt else Verdict(True, "No cache problems found.")


def _doubt(found: Findings) -> str | None:
    """The weightiest reason to withhold the all-clear."""
    ledger = found.ledger
    if found.open_problems:
        thrash = " Compaction thrashed too: see the alert." if found.thrashed else ""
        return f"{counted(found.open_problems, 'open problem')}.{thrash}"
    if found.thrashed:
        return "Compaction thrashed: see the alert."
    if found.steps:
        return "The same calls could cost less: see the plan."
    if not ledger.judged:
        return "No call could be judged."
    if found.unmeasured > MOST_UNJUDGED * found.answered or ledger.unjudged > MOST_UNJUDGED * ledger.prompt:
        return "Too much went unjudged to tell whether the cache is healthy."
    if found.closed_problems:
        return "No problem is open."
    if ledger.lost > MOST_LOST * ledger.judged:
        return f"{share(ledger.lost / ledger.judged)} of tokens were paid for again, in losses too small to explain."
    if not ledger.read:
        return "Nothing was read from the cache, and too little was repeated to tell whether it works."
    return None
