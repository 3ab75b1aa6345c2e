import itertools
import os
import signal

import pytest

from otelctx.settings import Settings
from otelctx.storage import Store, open_store
from tests.support import clickhouse

# A shell's background job ignores Ctrl-C, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def give_key(config):
    """Always the same, so that hashes are too."""
    (config / "otelctx").mkdir(parents=True)
    (config / "otelctx" / "hash_key").write_text("The tests' key.")


@pytest.fixture(scope="session", autouse=True)
def scratch_key(tmp_path_factory):
    """For the fixtures that outlast a test, and so have no scratch home."""
    give_key(config := tmp_path_factory.mktemp("config"))
    os.environ["XDG_CONFIG_HOME"] = str(config)


@pytest.fixture(autouse=True)
def scratch_home(monkeypatch, tmp_path):
    """Keep every test, and the processes it starts, away from the user's own settings, store and transcripts."""
    for name in list(os.environ):
        if name.startswith(("OTEL", "ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "GEMINI_", "CLAUDE", "CODEX_", "XDG_")):
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    give_key(home / ".config")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
    monkeypatch.setenv("OTELCTX_DB", str(tmp_path / "otelctx.db"))
    monkeypatch.setenv("OTELCTX_STRICT", "1")
    return home


@pytest.fixture
def offline_frameworks(monkeypatch, tmp_path):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS", "True")
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path))
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


@pytest.fixture(scope="session")
def new_clickhouse(tmp_path_factory):
    """Makes the URL of a new, empty ClickHouse database."""
    folder, numbers = tmp_path_factory.mktemp("clickhouse"), itertools.count()
    with clickhouse.running(folder / "data") as port:
        yield lambda: clickhouse.url(port, f"test_{(n := next(numbers))}", folder / f"{n}.db")


@pytest.fixture(scope="module", params=["sqlite", "clickhouse"])
def new_store(request):
    """Makes an empty store. A test that uses it runs on each engine."""
    if request.param == "sqlite":
        return lambda: Store(None)
    new_url = request.getfixturevalue("new_clickhouse")
    return lambda: open_store(Settings(db=new_url()))


@pytest.fixture
def reading(new_store):
    """`with reading(*results) as db` queries a store that holds them, on each engine."""

    def filled(*results):
        store = new_store()
        store.sink.write(results)
        store.close()
        return store.reading()

    return filled
