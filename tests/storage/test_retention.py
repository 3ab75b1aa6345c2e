import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from otelctx.settings import Settings, SettingsError, load
from otelctx.storage import Store, open_store, queries
from otelctx.storage.sqlite import pruning, sink
from otelctx.storage.sqlite.retention import DAY
from tests.storage.test_disk import AGENT
from tests.support.commands import otelctx
from tests.support.live import eventually, finish, start
from tests.support.results import result
from tests.support.serving import Serving


def aged(*days):
    return [result(f"{n} days", time.time() - n * DAY) for n in days]


def ids(store):
    with store.reading() as db:
        return {call.id for call in queries.calls(db)}


@pytest.fixture
def store():
    with closing(Store(Path(os.environ["OTELCTX_DB"]))) as store:
        store.sink.write(aged(1, 6, 8, 900))
    return store


@pytest.mark.parametrize(("days", "left"), [("", 4), ("7", 2)])
def test_an_agent_deletes_old_calls_only_if_asked(store, tmp_path, days, left):
    (tmp_path / "agent.py").write_text(AGENT)
    finish(start(str(tmp_path / "agent.py"), "", OTELCTX_RETENTION_DAYS=days))
    assert {"1 days", "6 days"} < ids(store) and len(ids(store)) == left + 3


def test_a_server_does_even_while_no_call_arrives(store):
    with Serving(OTELCTX_RETENTION_DAYS="7"):
        eventually(lambda: ids(store) == {"1 days", "6 days"})


def test_reading_deletes_nothing(store):
    for command in ["report"], ["prune", "--dry-run"]:
        otelctx(*command, OTELCTX_RETENTION_DAYS="7")
    assert len(ids(store)) == 4


def test_a_long_prune_is_spread_over_writes_and_is_not_repeated_until_it_is_due(store, monkeypatch):
    monkeypatch.setattr(pruning, "MOST_AT_ONCE", 1)
    monkeypatch.setattr(sink, "PRUNE_SECONDS", 0)
    writer = open_store(load(retention_days=7))
    writer.sink.write(aged(2))
    assert len(ids(store)) == 4  # one came, and one went
    writer.close()
    assert ids(store) == {"1 days", "2 days", "6 days"}

    with closing(open_store(load(retention_days=7))) as another:
        another.sink.write(aged(50))
    assert "50 days" in ids(store)
    later = time.time() + DAY / 2
    monkeypatch.setattr(time, "time", lambda: later)
    another.close()
    assert ids(store) == {"1 days", "2 days", "6 days"}


def test_on_clickhouse_the_local_file_keeps_a_week_at_most(new_clickhouse):
    with closing(open_store(Settings(db=(url := new_clickhouse())))) as earlier:
        earlier.sink.write(aged(1, 8, 29, 40))
        assert len(ids(earlier)) == 4
    with closing(open_store(Settings(db=url, retention_days=30))) as store:
        store.sink.write(aged(2))
        eventually(lambda: ids(store) == {"1 days", "2 days", "8 days", "29 days"})
    assert ids(Store(store.path)) == {"1 days", "2 days"}


@pytest.mark.parametrize("days", ["0", "-1", "30d", "nan", "inf"])
def test_a_bad_figure_is_refused(days):
    with pytest.raises(SettingsError, match="retention_days"):
        load({"OTELCTX_RETENTION_DAYS": days})
