"""Claude Code's transcripts."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from otelctx.providers.dialect import word
from otelctx.records.call import Call
from otelctx.sources.claude_code import calls
from otelctx.sources.claude_code.format import is_understood
from otelctx.sources.claude_code.requests import LoggedRequest, Requests
from otelctx.sources.claude_code.transcript import Found, Transcript, Turn
from otelctx.sources.drift import holds_usage
from otelctx.sources.following import follow
from otelctx.sources.source import Batch, OpenFile, Sample, Source

if TYPE_CHECKING:
    from otelctx.providers.reader import Reader


def _folders() -> list[Path]:
    if chosen := os.environ.get("CLAUDE_CONFIG_DIR"):
        return [Path(chosen).expanduser() / "projects"]
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path.home() / ".claude" / "projects", config / "claude" / "projects"]


def _recognises(sample: Sample) -> bool:
    return "type" in sample.keys and bool(sample.keys & {"sessionId", "parentUuid", "leafUuid", "messageId", "uuid"})


class TranscriptReader:
    def __init__(self, transcript: Transcript, file: OpenFile) -> None:
        self._transcript, self._file = transcript, file
        self._found: Found = {}
        self._requests = Requests(transcript.requests, file, file.hasher) if file.hasher else None
        self._whole: dict[str, tuple[LoggedRequest, list[bytes]]] = {}  # by response id, with the reply's lines
        self._reader: Reader | None = None

    def read(self, line: bytes, number: int, batch: Batch) -> None:
        known = len(self._transcript.calls)
        record = self._transcript.read(line, number, self._found, self._file.hasher)
        batch.release = word(record.version) or batch.release
        if not is_understood(record) and holds_usage(line):
            batch.unread.append((f"line {number}", 1))
        if not self._requests:
            return
        self._requests.read(record, line)
        if record.message and (id := record.message.id) and (reference := word(record.request_ref)):
            if len(self._transcript.calls) > known and id in self._found:
                self._begin_whole(id, reference, self._requests)
            if id in self._whole:
                self._whole[id][1].append(line)

    def _begin_whole(self, id: str, reference: str, requests: Requests) -> None:
        if not self._reader:
            self._reader = self._file.new_reader()  # one for each file, so that none depends on those before it
            if before := requests.latest():
                calls.recall(before, self._reader)
        if request := requests.answered(reference):
            self._whole[id] = request, []

    def finish(self, batch: Batch) -> None:
        for entry in self._found.values():
            with batch.record(entry.origin.line or 0):
                batch.items.append(self._call(entry) if isinstance(entry, Turn) else entry)
        self._found, self._whole = {}, {}
        batch.started = any(segment.call or segment.blocks for segment in self._transcript.segments)

    def _call(self, turn: Turn) -> Call:
        whole = self._whole.get(turn.id)
        call = calls.read_whole(turn, *whole, self._reader, self._file.limit) if whole and self._reader else None
        return call or calls.read(turn, self._file.catalog)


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
