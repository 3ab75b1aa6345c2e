"""The words of a warning, an alert and a webhook body."""

import html
import re
from typing import Any

from otelctx.records.call import Call
from otelctx.records.events import Alert
from otelctx.records.findings import Break
from otelctx.text import dollars, excerpt_facts, printable

TITLES = {
    "compaction_thrash": "compaction thrash",
    "waste_rate": "cache waste",
    "new_problem": "new cache problem",
    "regression": "cache regression",
}
MAX_LINE_LENGTH = 1000

# Slack needs angle brackets to ping, but chat servers that accept its webhooks do not.
MENTION = re.compile(r"(?<![\w.])@(?=\w)")


def break_warning(call: Call, lost: Break) -> str:
    place = f" at {lost.where}" if lost.where else ""
    tokens, price = lost.lost_tokens, dollars(lost.lost_usd)
    return _paragraph(
        f"otelctx: prompt cache break in agent {call.origin.agent}: {lost.cause}{place}",
        {
            "What": lost.detail,
            **excerpt_facts(lost.excerpt),
            "Lost": f"{tokens:,} tokens ({price}) on this call, {call.model}",
            "From": call.origin.call_site,
            "Fix": lost.fix,
        },
    )


def alert_text(alert: Alert) -> str:
    firing = alert.state == "firing"
    return _paragraph(
        f"otelctx alert {alert.state}: {TITLES[alert.kind]} ({alert.reason}) in agent {alert.agent}",
        {
            "Conversation": None if alert.is_notice else alert.conversation,
            "What": alert.message,
            "From": alert.call_site,
            "Fix": alert.fix if firing else None,
        },
    )


def webhook_body(alert: Alert) -> dict[str, Any]:
    """Slack shows `text` and ignores `alert`, which is for programs and holds none of the users' text."""
    return {
        "text": MENTION.sub("@\N{ZERO WIDTH SPACE}", html.escape(alert_text(alert), quote=False)),
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
        "alert": {name: getattr(alert, name) for name in ("id", "kind", "reason", "state", "calls", "usd")},
    }


def _paragraph(headline: str, facts: dict[str, str | None]) -> str:
    lines = [headline, *(f"  {label}: {fact}" for label, fact in facts.items() if fact)]
    return "\n".join(printable(line[:MAX_LINE_LENGTH]) for line in lines)
