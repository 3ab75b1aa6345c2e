"""The ClickHouse engine. Findings are written to a local SQLite file first, and delivered from its outbox.

address.py     the URL
connection.py  the client, and errors without the password
schema.py      tables, roll-ups and the views that queries read
upgrade.py     copying an older release's tables into them
delivery.py    one batch, stored exactly once
courier.py     the thread that keeps delivering
pruning.py     deleting what is old
snapshot.py    the bridge to the queries
store.py       all of these as a `Store`
"""

from importlib.util import find_spec

from otelctx.faults import log
from otelctx.settings import Settings
from otelctx.storage.clickhouse.address import parse
from otelctx.storage.errors import StoreError
from otelctx.storage.sqlite.outbox import Outbox
from otelctx.storage.store import Store


def open_url(url: str, connect: bool, retention_seconds: float | None, settings: Settings) -> Store:
    address = parse(url)
    outbox = Outbox(address.state, address.name, settings)
    if not connect:
        log.warning(
            "otelctx: an application does not connect to ClickHouse. Its calls wait in %s until `otelctx serve`,"
            " `report` or `dashboard` runs on this machine. To send them as they are made, set OTELCTX_SERVER.",
            address.state,
        )
        return Store(address.state, outbox, retention_seconds)
    if not find_spec("clickhouse_connect"):
        raise StoreError("ClickHouse is an extra. Install it with: pip install 'otelctx[clickhouse]'")
    from otelctx.storage.clickhouse.store import ClickHouseStore

    return ClickHouseStore(address, outbox, retention_seconds)
