"""Claude Code's transcripts."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import msgpack

from otelctx.sources.claude_code import calls
from otelctx.sources.claude_code.transcript import Found, Transcript, Turn
from otelctx.sources.jsonl import Records
from otelctx.sources.source import Batch, Damaged, OpenFile, Sample, Source

_saved = msgpack.Decoder(Transcript)


def _folders() -> list[Path]:
    if chosen := os.environ.get("CLAUDE_CONFIG_DIR"):
        return [Path(chosen).expanduser() / "projects"]
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path.home() / ".claude" / "projects", config / "claude" / "projects"]


def _recognises(sample: Sample) -> bool:
    return "type" in sample.keys and bool(sample.keys & {"sessionId", "parentUuid", "leafUuid", "messageId", "uuid"})


def _read(file: OpenFile) -> Iterator[Batch]:
    records, cursor = Records(file), file.cursor
    transcript = _saved.decode(cursor.state) if cursor.state else Transcript(_project(file.path))
    found: Found = {}
    for batch in records.batches(lambda line, number, _: transcript.read(line, number, found)):
        for entry in found.values():
            try:
                batch.items.append(calls.read(entry, file.catalog) if isinstance(entry, Turn) else entry)
            except Damaged as error:
                batch.damaged.append((entry.origin.line or 0, str(error)))
        found.clear()
        batch.started = any(segment.call or segment.blocks for segment in transcript.segments)
        if file.resumable:
            cursor.state = msgpack.encode(transcript)
        yield batch


def _project(path: Path) -> str:
    """Transcripts are `<project>/<session>.jsonl`, and subagents' are anywhere in `<project>/<session>/subagents/`."""
    session = next((folder.parent for folder in path.parents if folder.name == "subagents"), path)
    return os.fsencode(session.parent.name).decode(errors="replace")


SOURCE = Source(
    id="transcript",
    name="Claude Code transcript",
    recognises=_recognises,
    read=_read,
    patterns=("*.jsonl",),
    read_last=("agent-*",),  # a subagent's file can begin with a copy of its parent's history
    folders=_folders,
    via="log",
)
