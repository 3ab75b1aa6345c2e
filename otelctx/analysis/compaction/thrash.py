"""Thrash: compaction without progress.

An episode is a run of compactions, failures or costly context edits with no progress between them. It fires one alert,
whose figures grow with it, and ends when the conversation moves on. `_SIGNS` lists what shows the lack of progress.

What an episode has burnt is what a healthy run would not have paid: every failed summariser, every compaction that came
too soon after another, and the repeats that stalled a cycle, with their share of the compaction that ended it.
"""

from collections.abc import Callable
from itertools import pairwise

from msgspec.structs import replace

from otelctx.analysis.compaction import culprits, progress
from otelctx.analysis.compaction.failures import PASSING, broke_off
from otelctx.records.events import Alert, Compaction
from otelctx.records.state import Branch, CompactionSample, Cycle, Episode, Stall
from otelctx.settings import Settings
from otelctx.text import counted, dollars

QUIET = 1_800  # seconds after which a silent branch's episode is over
_SAMPLES_KEPT = 20  # bounds what is stored for a branch; the episode counts the rest
_STALLED_CYCLES = 2  # in a row; after one compaction, any agent may have to find its place again
_LARGE_SUMMARY = 5_000  # tokens; under a low trigger, even a short summary takes a large share
_LARGE_SHARE = 1 / 6  # of the context that it replaces
_SWELLING = 1.25  # times the last summary; one that is written anew levels off, and one that holds the last does not
_RETRY_WITHIN = 60  # seconds; the longest that SDKs wait before they retry


def summarised(
    branch: Branch, found: Compaction, after: dict[str, int] | None, calls: int, settings: Settings, turn_usd: float = 0
) -> Branch:
    """Add a summary to the branch's episode, before the call that showed it is counted.

    `after` is the context just after it, if that is known. `calls` wrote the summary, and have been counted.
    `turn_usd` is what one turn's new text costs. A compaction pays for the last turn's, as any next call would have.
    """
    samples = branch.samples
    if samples and samples[-1].id == found.id:  # announced earlier, and now settled
        samples, sample = samples[:-1], samples[-1]
    else:
        soon = samples and branch.turns - samples[-1].turn <= settings.refill_calls
        again, cycle = soon or _ineffective(samples[-1:], settings), branch.cycle
        branch = _cycle_ended(branch, found.time, calls, settings)
        repeated = min(progress.total(progress.stalled_by(cycle)).tokens / max(cycle.tokens, 1), 1)
        sample = CompactionSample(
            id=found.id,
            turn=branch.turns,
            stride=branch.stride,
            fillers=culprits.added(branch),
            needless=1.0 if again else repeated,
        )
        branch = replace(branch, steps=progress.left_with(branch.steps, []))
    fillers = sample.fillers | (culprits.left(after, found) if after else {})
    # A host that sees only some calls knows neither the size just before nor the size just after.
    pre, post = (found.pre_tokens, found.post_tokens) if sample.stride == 1 else (None, None)
    if after and sample.stride == 1 and not (pre or post):  # no usage is reported, so compare the estimates
        pre, post = sum(branch.parts.values()), sum(after.values())
    size, last = (it.get(culprits.SUMMARY, 0) for it in (fillers, samples[-1].fillers if samples else {}))
    swollen = bool(pre and last and size >= max(_LARGE_SUMMARY, _LARGE_SHARE * pre, _SWELLING * last))
    sample = replace(sample, pre=pre, post=post, fillers=fillers, swollen=swollen)
    usd = max(found.cost_usd - turn_usd, 0) if found.cost_usd else sample.usd
    return replace(
        _burnt(branch, sample.needless * (usd - sample.usd)),
        samples=(*samples[1 - _SAMPLES_KEPT :], replace(sample, usd=usd)),
        parts_after=after or {},
        failures=0,
        quick_retries=0,
        refusals=0,
        edits=0,
        doubtful=None,
    )


def cleared(branch: Branch, edit: Compaction, costly: bool, settings: Settings) -> Branch:
    """Old results were cleared. `costly` says that this rebuilt more than it freed."""
    # Edits may come on every call, so a cycle ends only once it has refilled much of the context.
    refilled = 2 * branch.cycle.tokens >= (edit.pre_tokens or branch.tokens or 0)
    if refilled and (costly or progress.stalled_by(branch.cycle)):
        branch = _cycle_ended(branch, edit.time, 0, settings)
    elif refilled:
        branch = replace(branch, cycle=Cycle(started=edit.time, calls_before=branch.all_calls), stall=None)
    elif costly:
        branch = _extended(branch, edit.time, branch.all_calls, settings)
    return replace(_burnt(branch, edit.cost_usd if branch.edits else 0), edits=branch.edits + 1) if costly else branch


def failed(branch: Branch, found: Compaction, settings: Settings, calls: int = 0) -> Branch:
    """A summariser failed. `calls` are those of its attempts that have been counted."""
    at_once = branch.troubled == branch.turns and (found.time or 0) - (branch.updated or 0) <= _RETRY_WITHIN
    by_sdk = bool(branch.failures) and at_once and found.failure in PASSING and found.evidence == "reply"
    return replace(
        _burnt(_extended(branch, found.time, branch.all_calls - calls, settings), found.cost_usd),
        failures=branch.failures + 1,
        quick_retries=branch.quick_retries + by_sdk,
        failing_for=found.failure or "",
    )


def overflowed(branch: Branch, time: float | None, why: str, settings: Settings) -> Branch:
    """The provider refused one of the conversation's own prompts as too long."""
    return replace(_extended(branch, time, branch.all_calls, settings), refusals=branch.refusals + 1, failing_for=why)


def _cycle_ended(branch: Branch, time: float | None, calls: int, settings: Settings) -> Branch:
    cycle, stall = branch.cycle, branch.stall
    if repeats := progress.stalled_by(cycle):
        cycles, earlier = (stall.cycles, stall.repeats) if stall else (0, {})
        stall = Stall(cycles + 1, progress.merged(earlier, repeats), cycle)
        branch = _extended(branch, cycle.started or time, cycle.calls_before, settings, stalled=True)
        branch = _burnt(branch, progress.total(repeats).usd)
    else:
        stall = None if cycle.turns else stall
        branch = _extended(branch, time, branch.all_calls - calls, settings)
    return replace(branch, stall=stall, cycle=Cycle(started=time, calls_before=branch.all_calls - calls))


def _extended(
    branch: Branch, time: float | None, calls_before: int, settings: Settings, stalled: bool = False
) -> Branch:
    """One more event in the episode, or the first of a new one that began at `time`."""
    episode, edits = branch.episode, branch.edits
    close = branch.turns - branch.troubled <= settings.refill_calls
    unsolved = (
        branch.alert or branch.failures or (stalled and branch.stall) or _ineffective(branch.samples[-1:], settings)
    )
    if not (episode and (close or unsolved)):
        # A stalled cycle that opened with a compaction brings that one into the episode.
        episode, edits = Episode(time, calls_before, branch.burnt_usd or 0, int(stalled and calls_before > 0)), 0
    return replace(branch, episode=replace(episode, events=episode.events + 1), edits=edits, troubled=branch.turns)


def _burnt(branch: Branch, usd: float | None) -> Branch:
    return replace(branch, burnt_usd=(branch.burnt_usd or 0) + usd) if usd else branch


def _failing(branch: Branch, settings: Settings) -> bool:
    """Back-to-back retries count half, so that an SDK's own few, through a short outage, raise nothing."""
    failures = branch.failures - branch.quick_retries / 2 + bool(branch.failures and broke_off(branch))
    return failures + branch.refusals >= settings.failing_compactions


def _clearing(branch: Branch, settings: Settings) -> bool:
    return branch.edits >= settings.refill_compactions


def _freeing_little(branch: Branch, settings: Settings) -> bool:
    samples = branch.samples[-settings.ineffective_compactions :]
    return len(samples) == settings.ineffective_compactions and _ineffective(samples, settings)


def _refilling(branch: Branch, settings: Settings) -> bool:
    samples = branch.samples[-settings.refill_compactions :]
    # A host that sees one turn in several may see one compaction late and the next at once, so it allows for that.
    gaps = [later.turn - earlier.turn + 2 * (later.stride - 1) for earlier, later in pairwise(samples)]
    return len(samples) == settings.refill_compactions and all(gap <= settings.refill_calls for gap in gaps)


def _stalling(branch: Branch, settings: Settings) -> bool:
    return branch.stall is not None and branch.stall.cycles >= _STALLED_CYCLES


def _ineffective(samples: tuple[CompactionSample, ...], settings: Settings) -> bool:
    kept = 1 - settings.ineffective_share
    return bool(samples) and all(it.swollen or (it.pre and it.post and it.post > kept * it.pre) for it in samples)


# An alert's `reason`, what shows it, and what the conversation did. The first that holds is taken.
_SIGNS: dict[str, tuple[Callable[[Branch, Settings], bool], str]] = {
    "failing": (_failing, "failed to compact {} times"),
    "clearing": (_clearing, "cleared old content {} times in quick succession, and rebuilt its cache each time"),
    "ineffective": (_freeing_little, "compacted {} times and freed almost nothing"),
    "refill": (_refilling, "compacted {} times in quick succession"),
    "no_progress": (_stalling, "compacted {} times, and refilled its context with repeats in between"),
}


def check(branch: Branch, settings: Settings, time: float | None, eventful: bool) -> tuple[Branch, Alert | None]:
    """The branch with its alert up to date, and that alert if it has just fired or resolved.

    `eventful` says that this call added to the episode.
    """
    alert, stall, cycle = branch.alert, branch.stall, branch.cycle
    quiet = branch.turns - branch.troubled > settings.refill_calls
    if not alert and (quiet or not branch.episode):
        return branch, None
    reason = next((name for name, (holds, _) in _SIGNS.items() if holds(branch, settings)), None)
    repeating = bool(stall and progress.stalled_by(cycle))
    if alert:
        # A slow loop is over once a cycle as long as its last has made progress.
        looping = repeating or (stall and cycle.turns <= stall.last.turns)
        # `refill` and `clearing` are about pace, so only time ends them.
        recovered = not reason and alert.reason not in ("refill", "clearing")
        if (quiet and not looping) or (recovered and not (alert.reason == "ineffective" and branch.pending)):
            return resolve(branch, time)
    if branch.episode and reason and (eventful or repeating or not alert):
        latest = _alert(branch, branch.episode, reason)
        alert = replace(latest, id=alert.id, reason=alert.reason) if alert else latest
    if not alert:
        return branch, None
    alert = replace(alert, expires=time + QUIET if time else alert.expires)
    return replace(branch, alert=alert), None if branch.alert else alert


def resolve(branch: Branch, time: float | None) -> tuple[Branch, Alert | None]:
    alert = branch.alert and replace(branch.alert, state="resolved", ended=time)
    calm = replace(branch, alert=None, episode=None, stall=None, samples=())
    return replace(calm, failures=0, quick_retries=0, refusals=0, edits=0), alert


def _alert(branch: Branch, episode: Episode, reason: str) -> Alert:
    culprit = culprits.name(branch, reason, episode.events)
    calls, events = branch.all_calls - episode.calls_before, episode.events
    usd = (branch.burnt_usd or 0) - episode.usd_before
    if branch.stall:
        usd += progress.total(progress.stalled_by(branch.cycle)).usd
    if reason == "failing" and branch.doubtful and broke_off(branch):
        usd, events = usd + (branch.doubtful.cost_usd or 0), events + 1
    did = _SIGNS[reason][1]
    if reason == "failing" and branch.refusals:
        did = f"{'failed to compact or ' * bool(branch.failures)}was refused as too long {{}} times"
    if reason == "ineffective" and branch.samples[-1].swollen:
        did = "compacted {} times, and wrote a longer summary each time"
    burnt = f", burning {dollars(usd)} more than a healthy run" if usd > 0 else ""
    size = f", about {culprit.tokens:,} tokens" if culprit.tokens else ""
    size += f" in {counted(culprit.times, 'repeat')}" if culprit.times else ""
    return Alert(
        id=f"thrash:{branch.id}:{branch.samples[-1].id if branch.samples else branch.version}",
        kind="compaction_thrash",
        reason=reason,
        agent=branch.agent,
        conversation=branch.conversation,
        thread=branch.id,
        started=episode.started,
        culprit=culprit.label,
        calls=calls,
        usd=usd if usd > 0 else None,
        message=f"Conversation {branch.conversation} of {branch.agent} {did.format(events)}, "
        f"over {counted(calls, 'call')}{burnt}. The cause: {culprit.label}{size}.",
        fix=culprit.fix,
    )
