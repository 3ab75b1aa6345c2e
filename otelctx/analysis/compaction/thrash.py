"""Compaction that goes round in circles.

An episode is a run of compactions, failures or costly context edits that follow each other closely. It fires one alert,
whose figures grow with it, and ends when the conversation goes on in peace.
"""

from itertools import pairwise

from msgspec.structs import replace

from otelctx.analysis.compaction import culprits
from otelctx.records.events import Alert, Compaction
from otelctx.records.state import Branch, CompactionSample, Episode
from otelctx.settings import Settings
from otelctx.text import dollars

QUIET = 1_800  # seconds after which a silent branch's episode is over
_SAMPLES_KEPT = 20  # bounds what is stored for a branch; the episode counts the rest
_HAPPENED = {
    "refill": "compacted {count} times in quick succession",
    "ineffective": "compacted {count} times and freed almost nothing",
    "failing": "failed to compact, or was refused as too long, {count} times",
    "clearing": "cleared old content {count} times in quick succession, and rebuilt its cache each time",
}


def record(
    branch: Branch, found: Compaction, after: dict[str, int] | None, settings: Settings, summarisers: int = 1
) -> Branch:
    """Add a compaction to the branch's episode, before the call that showed it is counted.

    `after` is the context just after it, if that is known. `summarisers` is the number of calls that wrote the summary.
    """
    samples = branch.samples
    if samples and samples[-1].id == found.id:  # announced earlier, and now settled
        samples, sample = samples[:-1], samples[-1]
    else:
        calls = summarisers if found.summariser else 0
        branch = _extended(branch, found.time, settings, calls, found.summariser_usd or 0)
        if found.failed:
            return replace(branch, failures=branch.failures + 1)
        if found.kind == "context_edit":
            return replace(branch, edits=branch.edits + 1)
        sample = CompactionSample(id=found.id, turn=branch.turns, stride=branch.stride, fillers=culprits.added(branch))
    fillers = sample.fillers | (culprits.left(after, found) if after else {})
    # A host that sees only some calls knows neither the size just before nor the size just after.
    pre, post = (found.pre_tokens, found.post_tokens) if sample.stride == 1 else (None, None)
    if after and sample.stride == 1 and not (pre or post):  # no usage is reported, so compare the estimates
        pre, post = sum(branch.parts.values()), sum(after.values())
    samples = (*samples[1 - _SAMPLES_KEPT :], replace(sample, pre=pre, post=post, fillers=fillers))
    return replace(branch, samples=samples, parts_after=after or {}, failures=0, refusals=0, edits=0, cut_off=None)


def refusal(branch: Branch, time: float | None, settings: Settings) -> Branch:
    """The provider refused a prompt as too long."""
    return replace(_extended(branch, time, settings), refusals=branch.refusals + 1)


def _extended(branch: Branch, time: float | None, settings: Settings, calls: int = 0, usd: float = 0) -> Branch:
    """One more event in the episode, or the first of a new one. `calls` and `usd` are its summariser's."""
    episode, edits = branch.episode, branch.edits
    close = branch.turns - branch.troubled <= settings.refill_calls
    unsolved = branch.alert or branch.failures or _ineffective(branch.samples[-1:], settings)
    if not (episode and (close or unsolved)):
        episode, edits = Episode(time, branch.all_calls - calls, (branch.usd or 0) - usd), 0
    return replace(branch, episode=replace(episode, events=episode.events + 1), edits=edits, troubled=branch.turns)


def check(branch: Branch, settings: Settings, time: float | None, eventful: bool) -> tuple[Branch, Alert | None]:
    """The branch with its alert up to date, and that alert if it has just fired or resolved.

    `eventful` says that this call added to the episode.
    """
    alert = branch.alert
    quiet = branch.turns - branch.troubled > settings.refill_calls
    if not alert and (quiet or not branch.episode):
        return branch, None
    reason = _reason(branch, settings)
    if alert:
        # `refill` and `clearing` are about pace, so only time ends them.
        recovered = alert.reason == "failing" or (alert.reason == "ineffective" and not branch.pending)
        if quiet or (recovered and not reason):
            return resolve(branch, time)
    if branch.episode and reason and (eventful or not alert):
        latest = _alert(branch, branch.episode, reason, settings)
        alert = replace(latest, id=alert.id, reason=alert.reason) if alert else latest
    if not alert:
        return branch, None
    alert = replace(alert, expires=time + QUIET if time else alert.expires)
    return replace(branch, alert=alert), None if branch.alert else alert


def resolve(branch: Branch, time: float | None) -> tuple[Branch, Alert | None]:
    alert = branch.alert and replace(branch.alert, state="resolved", ended=time)
    return replace(branch, alert=None, episode=None, samples=(), failures=0, refusals=0, edits=0), alert


def _reason(branch: Branch, settings: Settings) -> str | None:
    if branch.failures + branch.refusals >= settings.failing_compactions:
        return "failing"
    if branch.edits >= settings.refill_compactions:
        return "clearing"
    samples = branch.samples[-settings.ineffective_compactions :]
    if len(samples) == settings.ineffective_compactions and _ineffective(samples, settings):
        return "ineffective"
    samples = branch.samples[-settings.refill_compactions :]
    # A host that sees one turn in several may see one compaction late and the next at once, so it allows for that.
    gaps = [later.turn - earlier.turn + 2 * (later.stride - 1) for earlier, later in pairwise(samples)]
    quick = len(samples) == settings.refill_compactions and all(gap <= settings.refill_calls for gap in gaps)
    return "refill" if quick else None


def _ineffective(samples: tuple[CompactionSample, ...], settings: Settings) -> bool:
    kept = 1 - settings.ineffective_share
    return bool(samples) and all(each.pre and each.post and each.post > kept * each.pre for each in samples)


def _alert(branch: Branch, episode: Episode, reason: str, settings: Settings) -> Alert:
    culprit = culprits.name(branch, reason, episode.events)
    calls = branch.all_calls - episode.calls_before
    usd = branch.usd - episode.usd_before if branch.usd and branch.usd > episode.usd_before else None
    burnt = f"{calls} calls" + ("" if usd is None else f" and {dollars(usd)}")
    happened = _HAPPENED[reason].format(count=episode.events)
    size = f", about {culprit.tokens:,} tokens" if culprit.tokens else ""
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
        usd=usd,
        message=f"Conversation {branch.conversation} of {branch.agent} {happened}, burning {burnt}. "
        f"The cause: {culprit.label}{size}.",
        fix=culprit.fix,
    )
