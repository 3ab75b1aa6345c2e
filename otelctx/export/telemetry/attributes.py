"""Every span and event attribute, and the field it is read from. The manual's list is generated from these tables."""

from operator import attrgetter
from typing import Any

Attributes = dict[str, Any]

MAX_TEXT_LENGTH = 2000


def clean(text: str) -> str:
    """Text that any exporter can encode: one lone surrogate would lose a whole batch or scrape."""
    return text[:MAX_TEXT_LENGTH].encode(errors="replace").decode()


class Table:
    def __init__(self, paths: dict[str, str]) -> None:
        self.names = tuple(paths)
        self._values = attrgetter(*paths.values())

    def read(self, record: object) -> Attributes:
        """The attributes of a record. What is unknown is left out."""
        if record is None:
            return {}
        return {
            name: clean(value) if type(value) is str else value
            for name, value in zip(self.names, self._values(record), strict=True)
            if value is not None
        }


# Of an `Analysed`. Token counts stay out of `gen_ai.usage.*`, which back ends add up across spans.
CALL = Table(
    {
        "gen_ai.provider.name": "call.provider",
        "gen_ai.request.model": "call.model",
        "gen_ai.response.id": "call.response_id",
        "gen_ai.conversation.id": "call.origin.conversation",
        "otelctx.agent": "call.origin.agent",
        "otelctx.release": "call.origin.release",
        "otelctx.conversation": "conversation",
        "otelctx.thread": "thread",
        "otelctx.call.id": "id",
        "otelctx.call_site": "call.origin.call_site",
        "otelctx.cost_usd": "call.cost_usd",
        "otelctx.reusable_tokens": "reusable_tokens",
        "otelctx.server_reason": "call.server_reason",
        "otelctx.server_missed_tokens": "call.server_missed_tokens",
    }
)

USAGE = Table(
    {
        "otelctx.prompt_tokens": "prompt",
        "otelctx.cache_read_tokens": "read",
        "otelctx.cache_write_tokens": "write",
        "otelctx.output_tokens": "output",
    }
)

BREAK = Table(
    {
        "otelctx.problem": "problem",
        "otelctx.cause": "cause",
        "otelctx.expected": "expected",
        "otelctx.where": "where",
        "otelctx.detail": "detail",
        "otelctx.fix": "fix",
        "otelctx.lost_tokens": "lost_tokens",
        "otelctx.lost_usd": "lost_usd",
        "otelctx.earlier_tokens": "earlier_tokens",
        "otelctx.earlier_usd": "earlier_usd",
    }
)

CONTEXT = Table(
    {
        "otelctx.context.tokens": "tokens",
        "otelctx.context.window": "lines.window",
        "otelctx.context.compact_at": "lines.compact",
        "otelctx.context.calls_left": "calls_left",
    }
)

COMPACTION = Table(
    {
        "otelctx.agent": "agent",
        "otelctx.conversation": "conversation",
        "otelctx.thread": "thread",
        "otelctx.call.id": "call",
        "otelctx.compaction.id": "id",
        "otelctx.compaction.kind": "kind",
        "otelctx.compaction.failed": "failed",
        "otelctx.compaction.settled": "settled",
        "otelctx.compaction.evidence": "evidence",
        "otelctx.compaction.trigger": "trigger",
        "otelctx.compaction.pre_tokens": "pre_tokens",
        "otelctx.compaction.post_tokens": "post_tokens",
        "otelctx.compaction.messages_summarised": "messages_summarised",
        "otelctx.compaction.messages_kept": "messages_kept",
        "otelctx.compaction.kept_tokens": "kept_tokens",
        "otelctx.compaction.reinjected_tokens": "reinjected_tokens",
        "otelctx.compaction.duration": "duration",
        "otelctx.compaction.cost_usd": "cost_usd",
    }
)

ALERT = Table(
    {
        "otelctx.agent": "agent",
        "otelctx.conversation": "conversation",
        "otelctx.thread": "thread",
        "otelctx.problem": "problem",
        "otelctx.fix": "fix",
        "otelctx.alert.id": "id",
        "otelctx.alert.kind": "kind",
        "otelctx.alert.reason": "reason",
        "otelctx.alert.state": "state",
        "otelctx.alert.culprit": "culprit",
        "otelctx.alert.calls": "calls",
        "otelctx.alert.usd": "usd",
        "otelctx.alert.monthly_usd": "monthly_usd",
        "otelctx.release": "release",
        "otelctx.call_site": "call_site",
    }
)

# Only from a server, whose resource names itself and not whoever made the call.
SERVICE, HOST = "otelctx.service", "otelctx.host"

# Worked out, not read from one field.
ERROR_TYPE = "error.type"
ALSO = "otelctx.also"
EXCERPT = ("otelctx.excerpt.before", "otelctx.excerpt.after")
LINE = "otelctx.context.line"
LARGEST_PART = "otelctx.context.largest_part"
TAG = "otelctx.tag."  # and then the key
