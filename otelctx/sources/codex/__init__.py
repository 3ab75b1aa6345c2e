"""Codex's rollouts."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import msgpack

from otelctx.sources.codex.rollout import Rollout, RolloutReader
from otelctx.sources.jsonl import Records
from otelctx.sources.source import Batch, OpenFile, Source

_saved = msgpack.Decoder(Rollout)


def _folders() -> list[Path]:
    home = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
    return [home / "sessions", home / "archived_sessions"]


def _read(file: OpenFile) -> Iterator[Batch]:
    records, cursor = Records(file), file.cursor
    rollout = _saved.decode(cursor.state) if cursor.state else Rollout()
    for batch in records.batches(RolloutReader(rollout, file.catalog).read):
        batch.started = bool(rollout.thread_id)
        if file.resumable:
            cursor.state = msgpack.encode(rollout)
        yield batch


SOURCE = Source(
    id="codex",
    name="Codex rollout",
    recognises=lambda sample: {"timestamp", "type", "payload"} <= sample.keys,
    read=_read,
    patterns=("rollout-*.jsonl",),
    folders=_folders,
    via="log",
)
