"""Advice on sending less: tool schemas, old tool results, and contexts that are too full."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from otelctx.analysis.advice import fixes
from otelctx.analysis.advice.changes import Change, Idea, Replay
from otelctx.analysis.advice.fixes import KEPT_SHARE, Cut, Steps
from otelctx.analysis.composition import HEAD_PARTS, PARTS
from otelctx.analysis.replay import Step
from otelctx.analysis.wording import listing
from otelctx.text import counted

FEWEST_CALLS = 10  # before a tool counts as never used
SEARCH_TOOL = 500  # tokens that a tool-search tool adds
KEPT_RESULTS = 5
CLEAR_AT = 20_000  # tokens
SHORT = 5  # calls
LONG_CONTEXT = 50_000  # tokens
LONG_PAUSE = 3_600  # seconds, where the cache's lifetime is not known

_COMPACTION = f"A compaction leaves {KEPT_SHARE:.0%} of the history. Its own cost is taken off."
_REMEDIES = {
    "mcp": "Defer MCP tools, or connect fewer servers",
    "tools": "Defer the tools that are seldom used",
    "reminders": "Shorten memory files and skills",
    "tool_result": "Shorten or clear tool results",
}


def unused_tools(replay: Replay) -> Iterator[Idea]:
    every, prompts = replay.traffic.calls, replay.traffic.prompts
    toolsets = {call.layout.toolset: prompts[call.head].tools for call in every if call.layout and call.head in prompts}
    steps = [(step, at.toolset) for step in replay.steps if (at := step.call.layout) and at.toolset in toolsets]
    # A reply shows that a tool was called, but only the next request says which.
    followed = {call.parent for call in every if call.link == "continues"}
    asked = [step.id in followed for step, _ in steps if step.call.calls_tool]
    if len(steps) < FEWEST_CALLS or 2 * sum(asked) < len(asked):
        return
    used = {key.partition(":")[2] for call in every if call.context for key in call.context.parts}
    used |= {call.tool_result for call in every}
    used |= {block.name for prompt in prompts.values() for message in prompt.messages for block in message.blocks}

    idle = {tool.name: tool.size for tools in toolsets.values() for tool in tools if tool.name not in used}
    shares = {
        key: sum(tool.size for tool in tools if tool.name in idle) / (sum(tool.size for tool in tools) or 1)
        for key, tools in toolsets.items()
    }
    cuts: dict[str | None, Cut] = {
        step.id: (0, max(round(step.tools * shares[toolset]) - SEARCH_TOOL, 0)) for step, toolset in steps
    }
    names = [name for name, _ in Counter(idle).most_common()]
    title = f"Defer or drop {counted(len(names), 'tool')} that the model never called"
    if names:
        yield Idea(
            Change(title, partial(fixes.resized, cuts=cuts)),
            f"Sent on {counted(len(steps), 'call')} and never used: {listing(names)}.",
            f"They are still never needed, and a tool to search for them adds {SEARCH_TOOL} tokens.",
            names=tuple(names),
        )


def old_tool_results(replay: Replay) -> Iterator[Idea]:
    """Clear all but the newest results whenever that frees enough."""
    cuts: dict[str | None, Cut] = {}
    rewritten = {}
    for strand in _strands(replay.steps):
        results = [_part(step, "tool_result") for step in strand]
        added = [max(after - before, 0) for before, after in pairwise(results)]
        cleared, intact = 0, strand[0].prompt  # `intact`: the tokens ahead of the oldest result that is still whole
        for index, step in enumerate(strand[KEPT_RESULTS:], KEPT_RESULTS):
            old = max(results[index] - sum(added[index - KEPT_RESULTS : index]), 0)
            cleared = min(cleared, old)  # the agent may clear some itself
            if old - cleared >= CLEAR_AT:
                rewritten[step.id] = step.head if results[0] and not cleared else intact
                cleared, intact = old, strand[index - KEPT_RESULTS].prompt - old
            if cleared:
                cuts[step.id] = (step.head, cleared)
    if cuts:
        yield Idea(
            Change("Clear old tool results", partial(fixes.resized, cuts=cuts, rewritten=rewritten)),
            f"{counted(len(rewritten), 'clearing')} would have kept {sum(cut[1] for cut in cuts.values()):,} tokens "
            f"out of {counted(len(cuts), 'call')}. The saving is net of rebuilding the cache after each.",
            f"The results of the newest {KEPT_RESULTS} calls stay, the rest go once they reach {CLEAR_AT:,} tokens, "
            "and the model asks for none of them again.",
        )


def full_early(replay: Replay) -> Iterator[Idea]:
    """A window half full within a conversation's first few calls."""
    full: defaultdict[str, list[int]] = defaultdict(list)  # by the largest part, its size in each conversation
    for strand in _strands(replay.steps):
        first, early = strand[0], strand[:SHORT][-1].call.context
        if first.call.link not in (None, "shares_head") or not early or not early.lines:
            continue
        # One that opens with the model's words in it was first seen half-way, and may not be short at all.
        if 2 * early.tokens >= early.lines.compact and not _part(first, "assistant", "tool_result", "summary"):
            key = max(early.parts, key=early.parts.__getitem__)
            full[key].append(early.parts[key])
    for key, sizes in full.items():
        kind, _, name = key.partition(":")
        cuts: dict[str | None, Cut] = {step.id: (_start(step, kind), _part(step, key) // 2) for step in replay.steps}
        each = " in each" if len(sizes) > 1 else ""
        yield Idea(
            Change(_REMEDIES.get(kind, "Open conversations with less"), partial(fixes.resized, cuts=cuts)),
            f"{counted(len(sizes), 'conversation')} got half-way to compaction within {SHORT} calls. The largest part: "
            f"{PARTS.get(kind, kind)}{f' ({name})' if name else ''}, about {sum(sizes) // len(sizes):,} tokens{each}.",
            "That part is halved on every call, and compactions come no later for it.",
        )


def _start(step: Step, kind: str) -> int:
    """The earliest place in the prompt where this kind of part can stand."""
    if kind in ("tools", "mcp"):
        return 0
    return step.tools if kind in HEAD_PARTS else step.head


def past_compact_line(replay: Replay) -> Iterator[Idea]:
    late = [step.call.thread for step in replay.steps if step.call.context and step.call.context.overdue]

    def due(step: Step, before: int) -> bool:
        context = step.call.context
        return bool(context and context.overdue and context.lines and before >= context.lines.compact)

    if late:
        yield Idea(
            Change("Check that compaction is on, and neither blocked nor failing", partial(fixes.compacted, due=due)),
            f"{counted(len(set(late)), 'conversation')} went on past the compact line "
            f"for {counted(len(late), 'call')}.",
            _COMPACTION,
        )


def spike_on_resume(replay: Replay) -> Iterator[Idea]:
    """Pauses that no lifetime on offer would have bridged."""

    def due(step: Step, before: int) -> bool:
        call = step.call
        cold = min(before, (call.reusable_tokens or 0) - ((call.usage and call.usage.read) or 0))
        return cold >= LONG_CONTEXT and (call.idle or 0) > (call.terms.longest_lifetime or LONG_PAUSE)

    resumed = [step for step in replay.steps if step.call.link == "continues" and due(step, step.shared)]
    if resumed:
        mean, each = sum(step.shared for step in resumed) // len(resumed), " each" * (len(resumed) > 1)
        switched = sum(map(_switched, resumed))
        changed = f" On {counted(switched, 'call')} the model or settings had changed too." if switched else ""
        yield Idea(
            Change("Compact before a long pause, or start afresh after it", partial(fixes.compacted, due=due)),
            f"{counted(len(resumed), 'call')} resumed after the cache had expired, and paid again for about "
            f"{mean:,} tokens of history{each}.{changed}",
            _COMPACTION,
            overlaps="ttl_expired",
        )


def _switched(step: Step) -> bool:
    broke = step.call.cache_break
    causes = {broke.cause, *(other.cause for other in broke.also)} if broke else set()
    return bool(causes & {"model_changed", "params_changed"})


def _strands(steps: Steps) -> list[Steps]:
    """Runs of calls in which each goes on from the one before, with no compaction or rewind between."""
    found: defaultdict[str, list[Steps]] = defaultdict(list)
    for step in steps:
        runs = found[step.call.thread]
        if not runs or step.call.link != "continues":
            runs.append([])
        runs[-1].append(step)
    return [run for runs in found.values() for run in runs]


def _part(step: Step, *keys: str) -> int:
    """The tokens in these parts of the context."""
    context = step.call.context
    return sum([n for key, n in context.parts.items() if key.startswith(keys)]) if context else 0
