"""The hosts that have reported to a server."""

from msgspec import Struct
from sqlalchemy import func, select

from otelctx.storage.queries.scope import EVERYTHING, Filter
from otelctx.storage.queries.tables import HOSTS, Snapshot


class HostStatus(Struct, frozen=True):
    """One service on one host. A name that is unknown is empty."""

    service: str
    host: str
    last_seen: float  # by the server's clock; a host that makes no calls sends nothing
    skipped: int  # calls that it dropped or could not read, or that the server could not, since it was first seen
    key_id: int  # tells its hash key from others; 0 if it has sent no fingerprints


def hosts(db: Snapshot, scope: Filter = EVERYTHING) -> list[HostStatus]:
    """Those that skipped most, then the longest silent. The period is ignored, since it would hide just those."""
    names, last, skipped = HOSTS.c["service", "host"], func.max(HOSTS.c.at), func.sum(HOSTS.c.skipped)
    wanted = [name == value for name in names if (value := getattr(scope, name.name)) is not None]
    query = select(*names, last, skipped, func.max(HOSTS.c.key_id)).where(*wanted).group_by(*names)
    return [HostStatus(*values) for (*values,) in db.execute(query.order_by(skipped.desc(), last, *names))]
