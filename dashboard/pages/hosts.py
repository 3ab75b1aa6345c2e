"""When each host last reported to a server, and what it dropped."""

from functools import partial
from time import time as clock

from otelctx.report.wording import differing_keys
from otelctx.storage import queries
from otelctx.storage.queries import HostStatus
from otelctx.text import counted

from ..markup import Content, prose, tag
from ..parts.cards import notice
from ..parts.tables import Cell, Row, number, table, text, time
from ..view import View
from ..words import lasting

SILENT = 3600  # seconds; a host reports only when it makes calls, so a shorter gap is often just a lull
HOW = "Run `otelctx serve`, and set `OTELCTX_SERVER` to its address in each program. Each host then appears here."


def page(view: View) -> Content:
    if not (hosts := queries.hosts(view.db, view.scope)):
        if queries.hosts(view.db):
            return notice("No hosts match these filters", "Choose fewer filters.")
        return notice("No host has reported yet", prose(HOW))
    now = clock()
    silent = {one: now - one.last_seen for one in hosts if now - one.last_seen > SILENT}
    # Hosts that were retired stay silent for ever, and must not bury one that drops calls or just fell silent.
    hosts.sort(key=lambda one: (1, silent[one]) if one in silent else (0 if one.skipped else 2, 0))
    count = counted(len(hosts), "host")
    return (
        tag("h1.bad", f"Silent for over {lasting(SILENT)}: {len(silent):,} of {count}")
        if silent
        else tag("h1", f"{count} reported in the last {lasting(SILENT)}"),
        tag("p.quiet", "A host that makes no calls sends nothing, so a silent one may be idle, retired or cut off."),
        table(
            view,
            "Hosts",
            partial(_row, view, differing_keys(hosts), silent),
            hosts,
            note="those that report dropped calls, then the latest to fall silent",
        ),
    )


def _row(view: View, keys: dict[HostStatus, str], silent: dict[HostStatus, float], one: HostStatus) -> Row:
    dropped = number(one.skipped)
    status = Cell("reporting", "Reporting")
    if one in silent:
        status = Cell("silent", tag("span.badge.silent", f"Silent for {lasting(silent[one])}"))
        view = view.without("since", "until")  # which may hide all its calls
    return {
        "Host": text(one.host or "unknown", view.link("", host=one.host, service=one.service)),
        "Status": status,
        "Calls dropped": dropped._replace(spec="td.figure.bad") if one.skipped else dropped,
        "Last reported": time(one.last_seen),
        "Service": text(one.service),
        **({"Hash key, where they differ": text(keys.get(one, ""))} if keys else {}),
    }
