"""Compaction that goes round in circles. A thread has at most one open alert, so an episode fires once."""

from itertools import pairwise

from msgspec.structs import replace

from otelctx.analysis.composition import PARTS
from otelctx.records.events import Alert, Compaction
from otelctx.records.state import Branch, CompactionSample
from otelctx.settings import Settings

QUIET = 1_800  # seconds after which a silent thread's episode is over
_HEAD = ("system_stable", "system_changing", "tools", "mcp")
_LOW_TRIGGER = 0.75  # of the context is tools and system prompt, which no compaction frees
_STALE = 0.5  # of the size at which it compacted before

# By what filled the window: its name, and what to do.
CULPRITS = {
    "kept_tail": (
        "the kept tail",
        "Keep fewer recent messages, or cap the kept tail in tokens, well under the trigger.",
    ),
    "reinjected": (
        "re-injected text",
        "Put less back after a compaction, or move those instructions into the cached system prompt.",
    ),
    "tool_result": ("results of {}", "Truncate or page that tool's results, or let a subagent read them."),
    "summary": ("the summary itself", "Cap the summary's length, and do not carry old summaries forward whole."),
    "low_trigger": (
        "a trigger barely above the tools and system prompt",
        "Raise the trigger, or shrink the tools and system prompt: a compaction cannot free them.",
    ),
    "stale_count": (
        "a stale token count: the context was already small",
        "Count the tokens anew after each compaction, rather than trusting the usage from before it.",
    ),
    "failures": (
        "compactions that fail",
        "Stop after a few failures. Compact earlier, so that the history still fits the summariser's window.",
    ),
    "refusals": ("a prompt that no longer fits", "Do not resend it as it is: compact or truncate first."),
}
_OTHER_FIX = "Send less of it, or compact at a higher trigger."
_HAPPENED = {
    "refill": "compacted {count} times in quick succession",
    "ineffective": "compacted {count} times in a row and freed almost nothing",
    "failing": "failed to compact, or was refused as too long, {count} times in a row",
}


def record(thread: Branch, compaction: Compaction, parts: dict[str, int] | None, spent: float) -> Branch:
    """`parts` is the context just after it, once a call has shown that."""
    if compaction.kind != "summary":
        return thread
    if compaction.failed:
        return replace(thread, failures=thread.failures + 1, troubled=thread.calls)
    sheds = thread.sheds
    if sheds and sheds[-1].id == compaction.id:
        sheds, shed = sheds[:-1], sheds[-1]
    else:
        grown = {part: tokens - thread.parts_after.get(part, 0) for part, tokens in thread.parts.items()}
        grown = {part: tokens for part, tokens in grown.items() if part.partition(":")[0] not in (*_HEAD, "unseen")}
        grown["reinjected"] = grown.pop("reminders", 0)
        shed = CompactionSample(id=compaction.id, turn=thread.calls, spent=spent, fillers=grown)
    fillers = dict(shed.fillers)
    if parts:
        fillers["head"] = sum(tokens for part, tokens in parts.items() if part.partition(":")[0] in _HEAD)
        fillers["kept_tail"] = compaction.kept_tokens or 0
        fillers["reinjected"] = fillers.get("reinjected", 0) + (compaction.reinjected_tokens or 0)
        fillers["summary"] = max(0, parts.get("summary", 0) - (compaction.reinjected_tokens or 0))
    shed = replace(shed, pre=compaction.pre_tokens, post=compaction.post_tokens, fillers=fillers)
    return replace(
        thread, sheds=(*sheds[-19:], shed), parts_after=parts or {}, failures=0, refusals=0, troubled=shed.turn
    )


def check(thread: Branch, settings: Settings, time: float | None) -> tuple[Branch, Alert | None]:
    if not (thread.alert or thread.sheds or thread.failures or thread.refusals):
        return thread, None
    quiet = thread.calls - thread.troubled > settings.refill_calls
    if quiet and not thread.alert:
        return thread, None
    reason, sheds = _reason(thread, settings)
    if thread.alert:
        recovered = not reason and (thread.alert.reason == "failing" or not thread.pending)
        return resolve(thread, time) if quiet or (recovered and thread.alert.reason != "refill") else (thread, None)
    if not reason:
        return thread, None
    alert = _alert(thread, reason, sheds, time)
    return replace(thread, alert=alert), alert


def resolve(thread: Branch, time: float | None) -> tuple[Branch, Alert | None]:
    alert = thread.alert and replace(thread.alert, state="resolved", ended=time)
    return replace(thread, alert=None, sheds=(), failures=0, refusals=0), alert


def _reason(thread: Branch, settings: Settings) -> tuple[str | None, tuple[CompactionSample, ...]]:
    if thread.failures + thread.refusals >= settings.failing_compactions:
        return "failing", ()
    sheds = thread.sheds[-settings.ineffective_compactions :]
    floor = 1 - settings.ineffective_share
    if len(sheds) == settings.ineffective_compactions and all(
        s.pre and s.post and s.post > floor * s.pre for s in sheds
    ):
        return "ineffective", sheds
    sheds = thread.sheds[-settings.refill_compactions :]
    close = all(later.turn - earlier.turn <= settings.refill_calls for earlier, later in pairwise(sheds))
    return ("refill", sheds) if close and len(sheds) == settings.refill_compactions else (None, ())


def _culprit(thread: Branch, sheds: tuple[CompactionSample, ...]) -> str:
    if not sheds:
        return "failures" if thread.failures else "refusals"
    last = sheds[-1]
    if last.pre and last.pre < _STALE * max(shed.pre or 0 for shed in thread.sheds[-len(sheds) - 1 :]):
        return "stale_count"
    # Growth counts from the previous compaction. What one leaves behind shows only once a call has followed it.
    settled = next((shed for shed in reversed(sheds) if "head" in shed.fillers), last)
    fillers = settled.fillers | last.fillers
    fillers["reinjected"] = max(fillers.get("reinjected", 0), settled.fillers.get("reinjected", 0))
    if fillers.pop("head", 0) >= _LOW_TRIGGER * (last.pre or 1):
        return "low_trigger"
    return max(fillers, key=fillers.__getitem__)


def _alert(thread: Branch, reason: str, sheds: tuple[CompactionSample, ...], time: float | None) -> Alert:
    part, _, name = _culprit(thread, sheds).partition(":")
    label, fix = CULPRITS.get(part) or (PARTS[part].lower(), _OTHER_FIX)
    culprit = label.replace("{}", name)
    count = len(sheds) or thread.failures + thread.refusals
    calls = thread.calls - sheds[0].turn + 1 if sheds else count
    usd = None if thread.usd is None or not sheds else thread.usd - sheds[0].spent
    burnt = f"{calls} calls" + ("" if usd is None else f" and ${usd:,.2f}")
    happened = _HAPPENED[reason].format(count=count)
    return Alert(
        id=f"thrash:{thread.id}:{sheds[-1].id if sheds else thread.version}",
        kind="compaction_thrash",
        reason=reason,
        agent=thread.agent,
        conversation=thread.conversation,
        thread=thread.id,
        started=time,
        culprit=culprit,
        calls=calls,
        usd=usd,
        message=f"Conversation {thread.conversation} of {thread.agent} {happened}, burning {burnt}. "
        f"The cause: {culprit}.",
        fix=fix,
    )
