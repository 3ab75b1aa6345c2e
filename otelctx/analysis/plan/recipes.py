"""A step in words that can be followed to the letter: which text goes where, and which field or setting to use."""

from collections.abc import Mapping, Sequence

from otelctx.records.stored import CacheTerms
from otelctx.records.templates import Region
from otelctx.text import counted

LISTED_REGIONS = 6  # the template has the rest
VARIES = {"call": "on every call", "conversation": "by conversation", "group": "by group", "sometimes": "now and then"}
TTL = {300: "5m", 1_800: "30m", 3_600: "1h", 43_200: "12h"}

# Their users can change settings, but neither the prompt nor its markers.
CODING_AGENTS = ("Claude Code", "Codex", "Gemini CLI", "OpenCode")
LIFETIME_SETTINGS = {
    ("Claude Code", 300): "Set `FORCE_PROMPT_CACHING_5M=1`.",
    ("Claude Code", 3_600): "Set `ENABLE_PROMPT_CACHING_1H=1`.",
}
WINDOW_SETTINGS = {
    "Claude Code": "Set `CLAUDE_CODE_AUTO_COMPACT_WINDOW={tokens}`.",
    "Codex": "Set `model_auto_compact_token_limit = {tokens}` in config.toml.",
}

_DESTINATIONS = {
    "group": "to the end of the system prompt",
    "system": "to the end of the system prompt",
    "opening": "to just after the opening message's static text",
    "history": "to the end of the opening message",
    "rest": "out of the system prompt, to a last block of the newest user message, which is not kept in the history",
}
_PLACES = {
    "static": "the system prompt's static text",
    "group": "its text that varies by group",
    "system": "the system prompt",
    "opening": "the opening text that conversations share",
    "history": "the last block of the messages that the next call sends again",
}
_MARKERS = {
    "cache_control": '`"cache_control": {{"type": "ephemeral"{}}}` on',
    "prompt_cache_breakpoint": '`"prompt_cache_breakpoint": {{"mode": "explicit"{}}}` on',
    "cachePoint": '`{{"cachePoint": {{"type": "default"{}}}}}` after',
}


def span(seconds: float) -> str:
    if seconds == 3600:
        return "an hour"
    return counted(round(seconds / 60), "minute") if seconds % 3600 else counted(round(seconds / 3600), "hour")


def named(region: Region) -> str:
    """Such as "line 2 of system[0] (a name, prompts/customer.j2:1)"."""
    first, last = region.first_line, region.last_line
    lines = f"line {first:,}" if first == last else f"lines {first:,}-{last:,}"
    about = ", ".join(filter(None, (region.looks, region.source.place)))
    return f"{lines} of {region.where}" + (f" ({about})" if about else "")


def moving(moves: Sequence[tuple[Region, str]]) -> list[str]:
    """`moves` are in their new order, each with the place that it goes to."""
    sentences = []
    for region, place in moves[:LISTED_REGIONS]:
        if place == "static":
            remedy = "Sort" if region.looks == "a reordering" else "Keep the white space the same in"
            sentences.append(f"{remedy} {named(region)}.")
        else:
            sentences.append(f"{'Then move' if sentences else 'Move'} {named(region)} {_DESTINATIONS[place]}.")
    more = len(moves) - LISTED_REGIONS
    return sentences + [f"Move the template's other {counted(more, 'region')} likewise."] * (more > 0)


def marking(lifetimes: Mapping[str, int], terms: CacheTerms) -> list[str]:
    """`lifetimes` are those of the markers, by place."""
    explicit = ['Set `prompt_cache_options.mode` to "explicit".'] * terms.implicit_marker
    if not lifetimes:
        return [*explicit, f"Remove every `{terms.marker or 'cache_control'}`: this cache is not read enough to pay."]
    sentences = [*explicit, "Use only these markers, and split a block where one falls inside it."]
    for lifetime in dict.fromkeys(lifetimes.values()):
        ttl = "" if lifetime == terms.lifetime else f', "ttl": "{TTL.get(lifetime)}"'
        places = "; and ".join(_PLACES[place] for place, own in lifetimes.items() if own == lifetime)
        sentences.append(f"Put {_MARKERS[terms.marker or 'cache_control'].format(ttl)} {places}.")
    return sentences


def lasting(head: int, history: int, terms: CacheTerms, framework: str | None) -> tuple[str, str | None]:
    """A title, and how. None where the coding agent has no such setting."""
    if head != history:
        title = f"Cache the tools and system prompt for {span(head)}, and the history for {span(history)}"
        return title, f'Set `"ttl": "{TTL.get(head)}"` on the markers of the tools and system prompt, and on no others.'
    title = f"Cache for {span(head)}"
    if framework in CODING_AGENTS:
        return title, LIFETIME_SETTINGS.get((framework, head))
    if terms.implicit_marker:
        return title, f'Set `prompt_cache_options.ttl` to "{TTL.get(head)}", on the Responses API.'
    return title, f'Set `"ttl": "{TTL.get(head)}"` on every `{terms.marker or "cache_control"}`.'
