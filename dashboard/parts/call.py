"""What is known about one call."""

from markupsafe import Markup

from otelctx.analysis.causes.triggers import TRIGGERS
from otelctx.providers.edits import common_start
from otelctx.records.findings import Break, Context
from otelctx.records.stored import StoredCall
from otelctx.report import wording
from otelctx.storage.queries import PrefixMap
from otelctx.text import counted, dollars, excerpt_facts, share

from ..markup import Content, dotted, facts, joined, prose, tag
from ..view import View
from ..words import lasting
from .cards import cause_label

EXCERPTED = ("system_changed", "history_changed")
STATUSES = {
    **dict.fromkeys((401, 403), "not allowed"),
    **dict.fromkeys((408, 504), "timed out"),
    **dict.fromkeys((503, 529), "overloaded"),
    404: "not found",
    413: "too large",
    429: "rate-limited",
}
LINKS = {
    "continues": "goes on from",
    "rewinds": "rewinds to",
    "compacts": "replaces the history of",
    "side_call": "quotes the history of",
    "shares_head": "shares its tools and system prompt with",
}


def refusal(call: StoredCall) -> str | None:
    """Why the call was not answered. The error's own text is not kept, since it may quote the prompt."""
    if call.usage or (call.status and call.status < 400 and not call.overflow):
        return None
    if call.status is None:
        return "no response"
    kind = STATUSES.get(call.status, "server error" if call.status >= 500 else "bad request")
    return f"{'too long for the window' if call.overflow else kind} (status {call.status})"


def outcome(view: View, call: StoredCall) -> Markup:
    if broke := call.cache_break:
        paid = counted(broke.lost_tokens, "token") if broke.lost_usd is None else dollars(broke.lost_usd)
        return tag(
            "div.top",
            tag("h3", cause_label(broke.cause, "" if broke.expected else view.link("problems", id=broke.problem))),
            tag("span.quiet.grow", broke.where and ("at ", tag("code", broke.where))),
            tag("b.sum", paid, ", deliberate" if broke.expected else " lost"),
        )
    if not call.usage:
        return tag("h3", f"Refused: {why}" if (why := refusal(call)) else "No usage reported")
    if call.usage.read is None:
        return tag("h3", "Unjudged: its cache reads were not reported")
    return tag("h3", "Compacted, with no cache break" if call.link == "compacts" else "No cache break")


def findings(call: StoredCall) -> dict[str, Content]:
    """The excerpt of its break, the other candidates and the server's verdict."""
    broke, verdict = call.cache_break, None
    if call.server_reason:
        missed = call.server_missed_tokens and f"{counted(call.server_missed_tokens, 'token')} missed"
        verdict = dotted(tag("code", call.server_reason), missed or None)
    if not broke:
        return {"Server's verdict": verdict}
    others = [
        tag("div", cause_label(it.cause), it.where and (" at ", tag("code", it.where)), ": ", prose(it.detail))
        for it in broke.also
    ]
    return {
        **_excerpt(broke, call.seen),
        "Just before": TRIGGERS[broke.trigger].event.capitalize() if broke.trigger in TRIGGERS else None,
        "Other candidates": others,
        "Server's verdict": verdict or tag("span.quiet", "It gave none."),
    }


def _excerpt(broke: Break, seen: bool) -> dict[str, Content]:
    if not broke.excerpt:
        how = "Not kept. With `OTELCTX_EXCERPTS=1`, later calls keep it where one process sent both versions."
        return {"Changed text": tag("span.quiet", prose(how))} if seen and broke.cause in EXCERPTED else {}
    was, now = broke.excerpt
    start = common_start(was, now)
    tail = common_start(was[start:][::-1], now[start:][::-1])

    def marked(text: str) -> Markup:
        end = len(text) - tail
        return tag("code.excerpt", text[:start], tag("mark", text[start:end]), text[end:])

    return {label: marked(text) for label, text in excerpt_facts(broke.excerpt).items()}


def particulars(view: View, found: PrefixMap, numbers: dict[str, int]) -> Markup:
    """`numbers` are those of its conversation's calls."""
    call, used = found.call, found.call.usage
    parent: Content = None
    if found.parent:
        n = numbers.get(found.parent.id)
        parent = (
            f"It {LINKS.get(call.link or '', 'follows')} ",
            tag("a", f"call {n:,}" if n else "another conversation's call", href=view.link_to(found.parent)),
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
            "Sent from": dotted(call.service, call.host, call.release and f"release {call.release}"),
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
        outlook = "past the compact line" if context.overdue else None
    deferred = f"{counted(context.deferred_tools, 'tool')} deferred" if context.deferred_tools else None
    full = dotted(f"{share(context.tokens / lines.window)} full", outlook, deferred)
    return joined((full, tag("div.quiet", prose(wording.window(lines)))))
