"""Findings that outlast one call."""

from typing import Literal

from msgspec import Struct

AlertKind = Literal["compaction_thrash", "waste_rate", "new_problem", "regression"]


class Compaction(Struct, frozen=True, kw_only=True):
    """Reported as soon as it is known, and again under the same id when the next call settles its figures."""

    id: str
    kind: str  # "summary" or "context_edit"
    agent: str
    conversation: str
    thread: str
    call: str | None  # the `Analysed.id` that showed it
    time: float | None
    evidence: str  # "declared", "provider", "transcript", "reply", "kept_tail", "new_head" or "placeholder"
    settled: bool = True
    failed: bool = False
    trigger: str | None = None
    pre_tokens: int | None = None
    post_tokens: int | None = None
    messages_summarised: int | None = None
    messages_kept: int | None = None
    kept_tokens: int | None = None
    reinjected_tokens: int | None = None
    duration: float | None = None
    cost_usd: float | None = None  # the summariser call plus the cache rebuilt
    summariser: str | None = None  # the `Analysed.id` of the call that wrote the summary
    summariser_usd: float | None = None
    failure: str | None = None  # why it failed, where that is known: a key of `analysis.compaction.culprits.FAILURES`
    calls_since_previous: int | None = None  # turns since the branch last compacted
    # Tokens, by tool, of the results that it took out and the agent then asked for again. None where that is not seen.
    refetched: dict[str, int] | None = None
    refetched_usd: float | None = None  # not part of `cost_usd`

    @property
    def lacks_summariser(self) -> bool:
        """`cost_usd` is only the cache rebuilt, since the call that wrote the summary was not seen or not priced."""
        return self.kind == "summary" and not self.failed and self.summariser_usd is None


class Alert(Struct, frozen=True, kw_only=True):
    """Reported once when it fires and once, under the same id, when it resolves. A notice only fires."""

    id: str
    kind: AlertKind
    reason: str  # "refill", "ineffective", "failing", "clearing" or "no_progress"; for the other kinds, the cause
    state: Literal["firing", "resolved"] = "firing"
    agent: str
    conversation: str | None = None
    thread: str | None = None
    problem: str | None = None
    started: float | None
    ended: float | None = None
    expires: float | None = None  # when a firing alert ends if no further call comes
    culprit: str  # what refilled the window, or the place that wastes
    calls: int
    usd: float | None  # for thrash, what it cost beyond a healthy run
    message: str  # whole sentences that say all of the above
    fix: str
    # Of a notice:
    release: str | None = None
    call_site: str | None = None
    monthly_usd: float | None = None  # projected

    @property
    def is_notice(self) -> bool:
        """It is news of a problem. The problem's status says what became of it."""
        return self.kind in ("new_problem", "regression")
