"""What is known about one call."""

from markupsafe import Markup

from otelctx.providers.edits import common_start
from otelctx.records.findings import Context
from otelctx.records.stored import StoredCall
from otelctx.storage.queries import PrefixMap
from otelctx.text import counted, dollars

from ..markup import Content, dotted, facts, joined, tag
from ..view import View
from ..words import lasting, percent
from .cards import cause_label

LINKS = {
    "continues": "goes on from",
    "rewinds": "rewinds to",
    "compacts": "replaces the history of",
    "shares_head": "shares its tools and system prompt with",
}


def findings(call: StoredCall) -> dict[str, Content]:
    """The excerpt of its break, the other candidates and the server's verdict."""
    broke, verdict = call.cache_break, None
    if call.server_reason:
        missed = call.server_missed_tokens and f"{counted(call.server_missed_tokens, 'token')} missed"
        verdict = dotted(tag("code", call.server_reason), missed or None)
    if not broke:
        return {"Server's verdict": verdict}
    others = [
        tag("div", cause_label(other.cause), other.where and (" at ", tag("code", other.where)), ": ", other.detail)
        for other in broke.also
    ]
    return {
        **(_excerpt(*broke.excerpt) if broke.excerpt else {}),
        "Other candidates": others,
        "Server's verdict": verdict or tag("span.quiet", "It gave none."),
    }


def _excerpt(was: str, now: str) -> dict[str, Content]:
    start = common_start(was, now)
    tail = common_start(was[start:][::-1], now[start:][::-1])

    def marked(text: str) -> Markup:
        end = len(text) - tail
        return tag("code.excerpt", text[:start], tag("mark", text[start:end]), text[end:])

    return {"Was": marked(was), "Now": marked(now)}


def particulars(view: View, found: PrefixMap) -> Markup:
    call, used = found.call, found.call.usage
    parent: Content = None
    if found.parent:
        parent = (
            f"It {LINKS.get(call.link or '', 'follows')} ",
            tag("a", "an earlier call", href=view.link_to(found.parent)),
            "." if call.idle is None else f", {lasting(call.idle)} later.",
        )
    output = f"{used.output:,} out" if used and used.output is not None else None
    markers: list[Content] = [
        (tag("code", marker.where), f" {lasting(marker.lifetime)} {marker.scope}") for marker in call.markers
    ]
    if call.context and call.context.tail_unmarked and markers:
        markers.append("the prompt goes on after the last")
    return facts(
        {
            "Agent": dotted(call.agent, call.model),
            "Billed": dotted(f"{counted(used.prompt, 'token')} in", output, dollars(call.cost_usd)) if used else None,
            "Window": _window(call.context) if call.context else None,
            "Markers": dotted(*markers),
            "Parent": parent,
            "Call site": call.call_site and tag("code", call.call_site),
            "Response": call.response_id and tag("code", call.response_id),
        }
    )


def _window(context: Context) -> Markup:
    if not (lines := context.lines):
        return joined("Its size is unknown for this model.")
    outlook = None if context.calls_left is None else f"about {counted(context.calls_left, 'call')} before compaction"
    if context.tokens >= lines.compact:
        outlook = "past the compact line"
    deferred = f"{counted(context.deferred_tools, 'tool')} deferred" if context.deferred_tools else None
    return dotted(f"{percent(context.tokens / lines.window)} of {lines.window:,} tokens", outlook, deferred)
