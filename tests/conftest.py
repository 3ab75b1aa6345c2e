import os

import pytest


@pytest.fixture(autouse=True)
def scratch_home(monkeypatch, tmp_path):
    """Keep every test, and the processes it starts, away from the user's own settings, store and transcripts."""
    for name in list(os.environ):
        if name.startswith(("OTEL", "ANTHROPIC_", "OPENAI_", "AWS_", "GOOGLE_", "GEMINI_", "CLAUDE", "XDG_")):
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / ".claude"))
    monkeypatch.setenv("OTELCTX_DB", str(tmp_path / "otelctx.db"))
    monkeypatch.setenv("OTELCTX_STRICT", "1")
    return home
