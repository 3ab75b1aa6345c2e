"""When each host last reported to a server, and what it dropped."""

from functools import partial

from otelctx.report.wording import differing_keys
from otelctx.storage import queries
from otelctx.storage.queries import HostStatus

from ..markup import Content, prose
from ..parts.tables import Row, number, table, text, time
from ..view import View


def page(view: View) -> Content:
    hosts = queries.hosts(view.db, view.scope)
    return table(
        view,
        "Hosts",
        partial(_row, view, differing_keys(hosts)),
        hosts,
        note="those that dropped most, then the longest silent; a host that makes no calls sends nothing",
        empty=prose("No host has reported to `otelctx serve` within these filters."),
    )


def _row(view: View, keys: dict[HostStatus, str], one: HostStatus) -> Row:
    dropped = number(one.skipped)
    return {
        "Host": text(one.host or "unknown", view.link("", host=one.host, service=one.service)),
        "Calls dropped": dropped._replace(spec="td.figure.bad") if one.skipped else dropped,
        "Last reported": time(one.last_seen),
        "Service": text(one.service),
        **({"Hash key, where they differ": text(keys.get(one, ""))} if keys else {}),
    }
