"""Codex's rollouts."""

import os
from pathlib import Path

from otelctx.sources.codex.rollout import Rollout, RolloutReader
from otelctx.sources.following import follow
from otelctx.sources.source import Source


def _folders() -> list[Path]:
    home = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
    return [home / "sessions", home / "archived_sessions"]


SOURCE = Source(
    id="codex",
    name="Codex rollout",
    recognises=lambda sample: {"timestamp", "type", "payload"} <= sample.keys,
    read=lambda file: follow(file, Rollout(), RolloutReader),
    patterns=("rollout-*",),
    folders=_folders,
    via="log",
    tested=("0.177.4",),
)
