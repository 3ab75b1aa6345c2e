"""Keys by which the proxy's record of a call and the agent's own find each other, where the log has no response id.

The two agree on the prompt's tokens and the read, and the request went out between the log's start and end of the call.
"""

from otelctx.analysis.memory import key
from otelctx.records.call import Call

_LAG = 5  # seconds; a log may stamp an input just after the request that holds it has gone out
_MOST_MINUTES = 15  # from a call's end back; a log's start can be far earlier, as when the agent awaits approval


def twin_keys(call: Call, *, of_twin: bool = False) -> list[int]:
    """Those under which the call is filed, or with `of_twin` those under which its other record would be."""
    origin, usage = call.origin, call.usage
    proxied = call.seen and origin.via == "proxy"
    if not (usage and call.started and (proxied or call.local_id)):
        return []
    first = last = int(call.started // 60)
    if call.local_id:
        first, last = int((call.started - _LAG) // 60), int((call.started + (call.duration or 0)) // 60)
    minutes = range(first, last + 1)[-_MOST_MINUTES:]
    return [key("twin", proxied != of_twin, usage.prompt, usage.read or 0, minute) for minute in minutes]
