"""Which account stands when a call, compaction or alert is reported again under the same id.

Several processes may report the same thing in any order, so the store applies these rules within its transaction.
"""

from typing import TypeVar

from msgspec.structs import asdict, replace

from otelctx.records.events import Alert, Compaction
from otelctx.records.stored import StoredCall

Event = TypeVar("Event", Compaction, Alert)


def revised_call(old: StoredCall, new: StoredCall) -> StoredCall:
    """A request says more than an agent's log of it, but for the session's label. A log may grow in output tokens."""
    if old.seen:
        return replace(old, session=new.session) if new.session and not old.session else old
    if new.seen:
        return new
    if old.usage and new.usage and (new.usage.output or 0) > (old.usage.output or 0):
        return replace(old, usage=replace(old.usage, output=new.usage.output), cost_usd=new.cost_usd)
    return old


def revised_compaction(old: Compaction, new: Compaction) -> Compaction:
    """Settled figures outrank an announcement."""
    return _merged(new, old) if old.settled and not new.settled else _merged(old, new)


def revised_alert(old: Alert, new: Alert) -> Alert:
    """A resolved alert never fires again."""
    return _merged(new, old) if old.state == "resolved" else _merged(old, new)


def alert_at(alert: Alert, now: float) -> Alert:
    """An alert ends when it expires, even if its agent has exited and no process is left to resolve it."""
    if alert.state == "firing" and alert.expires is not None and alert.expires <= now:
        return replace(alert, state="resolved", ended=alert.expires)
    return alert


def _merged(weaker: Event, stronger: Event) -> Event:
    return replace(weaker, **{name: value for name, value in asdict(stronger).items() if value is not None})
