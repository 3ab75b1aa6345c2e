"""Claude Code's transcripts."""

import os
from pathlib import Path

from otelctx.providers.dialect import word
from otelctx.sources.claude_code import calls
from otelctx.sources.claude_code.format import is_understood
from otelctx.sources.claude_code.transcript import Found, Transcript, Turn
from otelctx.sources.drift import holds_usage
from otelctx.sources.following import follow
from otelctx.sources.source import Batch, OpenFile, Sample, Source


def _folders() -> list[Path]:
    if chosen := os.environ.get("CLAUDE_CONFIG_DIR"):
        return [Path(chosen).expanduser() / "projects"]
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path.home() / ".claude" / "projects", config / "claude" / "projects"]


def _recognises(sample: Sample) -> bool:
    return "type" in sample.keys and bool(sample.keys & {"sessionId", "parentUuid", "leafUuid", "messageId", "uuid"})


class TranscriptReader:
    def __init__(self, transcript: Transcript, file: OpenFile) -> None:
        self._transcript, self._catalog = transcript, file.catalog
        self._found: Found = {}

    def read(self, line: bytes, number: int, batch: Batch) -> None:
        record = self._transcript.read(line, number, self._found)
        batch.release = word(record.version) or batch.release
        if not is_understood(record) and holds_usage(line):
            batch.unread.append((f"line {number}", 1))

    def finish(self, batch: Batch) -> None:
        for entry in self._found.values():
            with batch.record(entry.origin.line or 0):
                batch.items.append(calls.read(entry, self._catalog) if isinstance(entry, Turn) else entry)
        self._found.clear()
        batch.started = any(segment.call or segment.blocks for segment in self._transcript.segments)


def _project(path: Path) -> str:
    """Transcripts are `<project>/<session>.jsonl`, and subagents' are anywhere in `<project>/<session>/subagents/`."""
    session = next((folder.parent for folder in path.parents if folder.name == "subagents"), path)
    return os.fsencode(session.parent.name).decode(errors="replace")


SOURCE = Source(
    id="transcript",
    name="Claude Code transcript",
    recognises=_recognises,
    read=lambda file: follow(file, Transcript(_project(file.path)), TranscriptReader),
    patterns=("*.jsonl",),
    read_last=("agent-*",),  # a subagent's file can begin with a copy of its parent's history
    folders=_folders,
    via="log",
    tested=("2.1.358",),
)
