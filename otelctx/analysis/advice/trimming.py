"""Sending less: tool schemas, old tool results, and contexts that are too full."""

from collections import Counter
from functools import partial
from itertools import pairwise

from otelctx.analysis.advice.estimate import Advice, Saving, fresh_rate, mean_rate, miss_rate, part, strands, usage
from otelctx.analysis.composition import PARTS
from otelctx.analysis.wording import listing
from otelctx.records.call import Rates
from otelctx.records.stored import StoredCall, Traffic
from otelctx.text import counted

FEWEST_CALLS = 10  # before a tool counts as never used
SEARCH_TOOL = 500  # tokens that a tool-search tool adds
KEPT_RESULTS = 5
CLEAR_AT = 20_000  # tokens
SHORT = 5  # calls
SUMMARY_SHARE = 0.2  # of a context, left after a compaction

_SCHEMAS = ("tools", "mcp")
_HEAD = (*_SCHEMAS, "system")
_REMEDIES = {
    "mcp": "Defer MCP tools, or connect fewer servers",
    "tools": "Defer the tools that are seldom used",
    "reminders": "Shorten memory files and skills",
    "tool_result": "Shorten or clear tool results",
}


def unused_tools(traffic: Traffic) -> Advice | None:
    calls = [call for call in traffic.calls if call.head in traffic.prompts and call.context]
    # A reply shows that a tool was called, but only the next request says which.
    followed = {call.parent for call in traffic.calls if call.link == "continues"}
    asked = [call.id in followed for call in calls if call.calls_tool]
    if len(calls) < FEWEST_CALLS or 2 * sum(asked) < len(asked):
        return None
    used = {key.partition(":")[2] for call in traffic.calls if call.context for key in call.context.parts}
    used |= {call.tool_result for call in traffic.calls}
    used |= {block.name for prompt in traffic.prompts.values() for m in prompt.messages for block in m.blocks}

    idle = {head: [tool for tool in prompt.tools if tool.name not in used] for head, prompt in traffic.prompts.items()}
    shares = {
        head: sum(tool.size for tool in tools) / (sum(tool.size for tool in traffic.prompts[head].tools) or 1)
        for head, tools in idle.items()
    }
    saving = Saving()
    for call in calls:
        schemas = part(call, *_SCHEMAS)
        tokens = max(round(schemas * shares[call.head]) - SEARCH_TOOL, 0)
        saving.add(call, tokens, partial(mean_rate, 0, schemas))
    names = [name for name, _ in Counter({t.name: t.size for tools in idle.values() for t in tools}).most_common()]
    return saving.advice(
        traffic,
        "unused_tools",
        f"Defer or drop {counted(len(names), 'tool')} that the model never called",
        f"Sent on {counted(len(calls), 'call')} and never used: {listing(names)}.",
        f"They are still never needed, and a tool to search for them adds {SEARCH_TOOL} tokens.",
    )


def old_tool_results(traffic: Traffic) -> Advice | None:
    """Replay each strand, clearing all but the newest results whenever that frees enough."""
    saving, rebuilt, clearings = Saving(), 0, 0
    for strand in strands(traffic):
        if len(strand) <= KEPT_RESULTS:
            continue
        results = [part(call, "tool_result") for call in strand]
        added = [max(after - before, 0) for before, after in pairwise(results)]
        cleared = 0
        head = part(strand[0], *_HEAD)
        intact = head  # tokens ahead of the oldest result that is still whole, as really sent
        for index, call in enumerate(strand[KEPT_RESULTS:], KEPT_RESULTS):
            old = max(results[index] - sum(added[index - KEPT_RESULTS : index]), 0)
            cleared = min(cleared, old)  # the agent may clear some itself
            if old - cleared >= CLEAR_AT:
                # Whatever was read after the first cleared result, and stays, has to be written again.
                again = max((usage(call).read or 0) - intact - (old - cleared), 0)
                if call.rates:
                    saving.usd = (saving.usd or 0) - again * miss_rate(call, call.rates)
                rebuilt, clearings = rebuilt + again, clearings + 1
                cleared, intact = old, usage(strand[index - KEPT_RESULTS]).prompt
            if cleared:
                saving.add(call, cleared, partial(mean_rate, head, intact))
    return saving.advice(
        traffic,
        "old_tool_results",
        "Clear old tool results",
        f"{counted(clearings, 'clearing')} would have kept {saving.tokens:,} tokens out of "
        f"{counted(saving.calls, 'call')}, and meant writing {rebuilt:,} tokens again. The saving is net of that.",
        f"The results of the newest {KEPT_RESULTS} calls stay, the rest go once they reach {CLEAR_AT:,} tokens, "
        "and the model asks for none of them again.",
    )


def full_early(traffic: Traffic) -> Advice | None:
    """A window half full within a conversation's first few calls."""
    saving, parts, conversations = Saving(), Counter[str](), 0
    for strand in strands(traffic):
        early = strand[:SHORT][-1].context
        if strand[0].link not in (None, "shares_head") or not early or not early.lines:
            continue
        # One that opens with the model's words in it was first seen half-way, and may not be short at all.
        if 2 * early.tokens < early.lines.compact or part(strand[0], "assistant", "tool_result", "summary"):
            continue
        key = max(early.parts, key=early.parts.__getitem__)
        parts[key] += early.parts[key]
        conversations += 1
        for call in strand:
            tokens = min(call.context.parts.get(key, 0), early.parts[key]) // 2 if call.context else 0
            saving.add(call, tokens, _average_rate)
    if not parts:
        return None
    ((key, tokens),) = parts.most_common(1)
    kind, _, name = key.partition(":")
    each = " in each" if conversations > 1 else ""
    return saving.advice(
        traffic,
        "full_early",
        _REMEDIES.get(kind, "Open conversations with less"),
        f"{counted(conversations, 'conversation')} got half-way to compaction within {SHORT} calls. The largest part: "
        f"{PARTS.get(kind, kind)}{f' ({name})' if name else ''}, about {tokens // conversations:,} tokens{each}.",
        "That part is halved.",
    )


def past_compact_line(traffic: Traffic) -> Advice | None:
    saving, late = Saving(), 0
    for strand in strands(traffic):
        overdue = [call for call in strand if call.context and call.context.overdue]
        if not overdue:
            continue
        late += 1
        first, size = overdue[0], usage(overdue[0]).prompt
        for call in overdue:
            saving.add(call, round(size * (1 - SUMMARY_SHARE)), _average_rate)
        if first.rates and saving.usd is not None:
            saving.usd -= compaction_cost(first, first.rates, size)
    return saving.advice(
        traffic,
        "past_compact_line",
        "Check that compaction is on, and neither blocked nor failing",
        f"{counted(late, 'conversation')} went on past the compact line for {counted(saving.calls, 'call')}.",
        f"A compaction leaves {SUMMARY_SHARE:.0%} of the context. Its own cost is taken off.",
    )


def compaction_cost(call: StoredCall, rates: Rates, size: int) -> float:
    """A summariser reads the warm context and answers at 2% of its length; what is left is then written."""
    return size * (rates.read + 0.02 * rates.output + SUMMARY_SHARE * (fresh_rate(call, rates) - rates.read))


def _average_rate(call: StoredCall, rates: Rates) -> float:
    return mean_rate(0, usage(call).prompt, call, rates)
