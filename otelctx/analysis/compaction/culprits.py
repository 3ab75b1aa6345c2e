"""What to blame for thrash, and the fix that follows from it.

That is why the summariser fails, or what the agent repeats, or else the largest part of what a compaction left behind
and what was added before the next.
"""

from collections import Counter
from typing import NamedTuple

from otelctx.analysis.compaction.progress import merged, stalled_by, total
from otelctx.analysis.window.composition import HEAD_PARTS, PARTS
from otelctx.records.events import Compaction
from otelctx.records.state import Branch, CompactionSample, Repeats

_KEPT = "kept:"  # before a part's name: what the compaction left of it, rather than what was added later
SUMMARY = f"{_KEPT}summary"
_STALE = 0.5  # of the size at which it compacted before; no fixed trigger fires at both
_FAILING_SHARE = 0.25  # of all repeats
_FAR_BELOW = 0.5  # of the window; such a trigger could be doubled

_KEEP_LESS = "Keep fewer recent messages, or cap the kept tail in tokens, well under the trigger."
_TRUNCATE = "Truncate or page that tool's results, or let a subagent read them."
# A culprit's name, and what to do.
CULPRITS = {
    "tool_result": ("results of {}", _TRUNCATE),
    "kept:tool_result": ("results of {} in the kept tail", f"{_KEEP_LESS} {_TRUNCATE}"),
    "images": ("images", "Send fewer or smaller images, or let a subagent look at them."),
    "kept:images": (
        "images that survive each compaction",
        "Drop old images, or put words in their place.",
    ),
    "reinjected": (
        "re-injected text",
        "Put less back after a compaction, or move those instructions into the cached system prompt.",
    ),
    "summary": ("the summary itself", "Cap the summary's length, and do not carry old summaries forward whole."),
    "head": (
        "a trigger barely above the tools and system prompt",
        "Raise the trigger, or shrink the tools and system prompt: a compaction cannot free them.",
    ),
    "stale_count": (
        "a stale token count: the context was already small",
        "Count the tokens anew after each compaction, rather than trusting the usage from before it.",
    ),
    "summary_dropped": (
        "the provider's compaction block, which is never sent back",
        "Append the whole response to the history, compaction block included, and not only its text and tool calls.",
    ),
    "history_back": (
        "a summary that is not saved, so the whole history comes back",
        "Replace the stored history with the summary, not only the copy that goes into one request.",
    ),
    "clearing": (
        "clearing a little on every call",
        "Clear less often and more at a time, so that the context ends well under the trigger.",
    ),
}
_BREAKER = "Stop after a few failures, and back off between attempts."
_MESSAGE = (
    "the same message, added again and again",
    "Add it once: skip it while the history holds a copy, or move it into the cached system prompt.",
)
# By the labels in `Cycle.repeats`.
REPEATS = {
    "failing_call": (
        "the same failing call of {}, run again and again",
        "Keep recent failures in the summary: what was tried, and why it failed. Stop the agent when an identical call "
        "has failed a few times, and keep that count across compactions.",
    ),
    "call": (
        "the same results of {}, fetched again and again",
        "Have the summary say what was already read and what it showed, or keep those results through a compaction. "
        f"Stop the agent when identical calls keep giving identical results. {_TRUNCATE}",
    ),
    "message": _MESSAGE,
    "lone_message": _MESSAGE,
    "continuation": (
        "replies that are cut off at the output limit, and continued",
        "Raise `max_tokens`, or ask for less output or thinking at a time. Stop after a few continuations.",
    ),
}
# By `Compaction.failure`. The last two are also why a conversation's own prompts are refused.
FAILURES = {
    "": ("compactions that fail", _BREAKER),
    "overloaded": (
        "a summariser that is overloaded or rate-limited (429, 503 or 529), and retried",
        f"{_BREAKER} Fall back to another model, or truncate the history instead.",
    ),
    "server_error": (
        "a summariser that gets a server error, and is retried",
        f"{_BREAKER} Send it less, fall back to another model, or truncate the history instead.",
    ),
    "timeout": (
        "a summariser that times out or is abandoned before it finishes, and is retried",
        f"Give it a longer timeout, or less to read and write. {_BREAKER}",
    ),
    "empty": (
        "a summariser whose reply is empty, and is retried",
        f"Check that it is asked for text, with room for it after any thinking. {_BREAKER}",
    ),
    "cut_off": (
        "a summary that is cut off at its output limit and retried",
        f"Ask for a shorter summary, or raise the summariser's `max_tokens`. {_BREAKER}",
    ),
    "unused": (
        "a summary that is written, never replaces the history, and is asked for again",
        "Find why it is thrown away: it may come after a timeout, fail a check of its size or form, or not be saved. "
        f"{_BREAKER}",
    ),
    "refused": (
        "compactions that fail, since the summariser's request is refused",
        "Stop after a few failures. Compact earlier, so that the history still fits the summariser's window.",
    ),
    "too_long": ("a prompt that no longer fits", "Do not resend it as it is: compact or truncate first."),
    "reserved_output": (
        "`max_tokens`, which overflows a prompt that itself fits",
        "Lower `max_tokens` to what the window has left, or count it when deciding to compact.",
    ),
}


class Culprit(NamedTuple):
    label: str
    fix: str
    tokens: int | None = None
    times: int | None = None  # that it was repeated


def added(branch: Branch) -> dict[str, int]:
    """The tokens that each part of the history has gained since the last compaction."""
    gained = {part: tokens - branch.parts_after.get(part, 0) for part, tokens in branch.parts.items()}
    gained["reinjected"] = gained.pop("reminders", 0)
    return {part: n for part, n in gained.items() if n > 0 and part.partition(":")[0] not in (*HEAD_PARTS, "unseen")}


def left(after: dict[str, int], found: Compaction) -> dict[str, int]:
    """The context just after a compaction, by part."""
    parts: Counter[str] = Counter()
    put_back = found.reinjected_tokens or 0
    for part in ("reminders", "user", "summary"):  # where re-injected text stands, likeliest first
        moved = min(put_back, after.get(part, 0))
        put_back -= moved
        parts.update({f"{_KEPT}reinjected": moved, _KEPT + part: -moved})
    for part, tokens in after.items():
        # What a log does not show is its tools and system prompt.
        parts[_KEPT + ("head" if part.partition(":")[0] in (*HEAD_PARTS, "unseen") else part)] += tokens
    return dict(+parts)


def name(branch: Branch, reason: str, recent: int) -> Culprit:
    """`recent` is the number of compactions in the episode."""
    if reason == "failing":
        return _failure(branch)
    if reason == "clearing" or branch.summary_dropped:
        return Culprit(*CULPRITS["clearing" if reason == "clearing" else "summary_dropped"])
    if branch.history_back:
        return Culprit(*CULPRITS["history_back"])
    stall = branch.stall
    if stall and reason == "no_progress":
        return _repeated(merged(stall.repeats, stalled_by(branch.cycle)))
    last, (kind, culprit) = branch.samples[-1], _largest(branch.samples)
    if last.swollen and reason == "ineffective":
        return Culprit(*CULPRITS["summary"], last.fillers[SUMMARY])
    if stall and (stall.cycles > 1 or 2 * total(stall.last.repeats).tokens > (culprit.tokens or 0)):
        return _with_room(_repeated(stall.repeats), last, branch)
    if last.pre and last.pre < _STALE * max(sample.pre or 0 for sample in branch.samples[-recent - 1 :]):
        # The sizes also differ when one huge result overshot the trigger, and smaller ones reach it since.
        refilled = kind == "tool_result" and 2 * (culprit.tokens or 0) > last.pre
        if not refilled:
            return Culprit(*CULPRITS["stale_count"], last.pre)
    return _with_room(culprit, last, branch)


def _failure(branch: Branch) -> Culprit:
    label, fix = FAILURES.get(branch.failing_for, FAILURES[""])
    if branch.failing_for == "too_long" and branch.parts:
        [(part, tokens)] = Counter(branch.parts).most_common(1)
        kind, _, name = part.partition(":")
        fix += f" Its largest part: {PARTS[kind]}{f' ({name})' if name else ''}, about {tokens:,} tokens."
    return Culprit(label, fix)


def _repeated(repeats: dict[str, Repeats]) -> Culprit:
    """A call that keeps failing is usually why the others are repeated, so it comes first unless it is rare."""
    often = _FAILING_SHARE * total(repeats).times
    failing = [label for label, it in repeats.items() if label.startswith("failing_call") and it.times >= often]
    worst = max(failing or repeats, key=lambda label: repeats[label].tokens)
    kind, _, tool = worst.partition(":")
    label, fix = REPEATS[kind]
    return Culprit(label.replace("{}", tool), fix, repeats[worst].tokens, repeats[worst].times)


def _with_room(culprit: Culprit, last: CompactionSample, branch: Branch) -> Culprit:
    if last.pre and branch.window and last.pre < _FAR_BELOW * branch.window:
        room = f"It compacts at about {last.pre:,} tokens of a {branch.window:,} window, so the trigger can go higher."
        return culprit._replace(fix=f"{culprit.fix} {room}")
    return culprit


def _largest(samples: tuple[CompactionSample, ...]) -> tuple[str, Culprit]:
    """The largest part's kind, and the culprit that it makes."""
    # What a compaction leaves behind shows only once a call has followed it. The last may have ended the loop.
    shown = [sample for sample in reversed(samples) if f"{_KEPT}head" in sample.fillers][:2]
    settled = max(shown, key=lambda sample: sample.post or 0, default=samples[-1])
    kept = {part.removeprefix(_KEPT): n for part, n in settled.fillers.items() if part.startswith(_KEPT)}
    gained = {part: n for part, n in samples[-1].fillers.items() if not part.startswith(_KEPT)}
    parts = Counter(kept) + Counter(gained)
    if 2 * parts["head"] < parts.total():  # the history had more room than the head, so the trigger is not at fault
        del parts["head"]
    [(part, tokens)] = (parts or Counter(head=0)).most_common(1)
    kind, _, tool = part.partition(":")
    mostly_kept = kept.get(part, 0) > gained.get(part, 0)
    if known := (mostly_kept and CULPRITS.get(_KEPT + kind)) or CULPRITS.get(kind):
        return kind, Culprit(known[0].replace("{}", tool), known[1], tokens)
    if mostly_kept:
        return kind, Culprit(f"{PARTS[kind].lower()} in the kept tail", _KEEP_LESS, tokens)
    return kind, Culprit(PARTS[kind].lower(), "Send less of it, or compact at a higher trigger.", tokens)
