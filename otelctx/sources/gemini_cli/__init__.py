"""Gemini CLI's sessions: one JSON object in older versions, and a line for each change in newer ones."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from otelctx.records.exchange import Origin
from otelctx.records.logs import MAIN, SessionLabel
from otelctx.sources.following import follow
from otelctx.sources.gemini_cli.chat import Chat, ChatReader
from otelctx.sources.jsonl import INDENTED, document, is_indented
from otelctx.sources.source import Batch, OpenFile, Sample, Source

_SESSION = re.compile(rb'\n\s*"projectHash":|\n\s*"type": "gemini"')
_HASH, _HASH_SHOWN = re.compile(r"[\da-f]{64}"), 8  # older versions name a project's folder by a hash of its path


def _recognises(sample: Sample) -> bool:
    indented = INDENTED.match(sample.start) and _SESSION.search(sample.start)
    return bool(indented) or {"sessionId", "projectHash"} <= sample.keys


def _folders() -> list[Path]:
    """Under its sandbox on macOS, it may write only to the cache folder."""
    home = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home())
    return [home / ".gemini" / "tmp", home / ".cache" / ".gemini" / "tmp"]


def _read(file: OpenFile) -> Iterator[Batch]:
    if not is_indented(file.stream):
        return follow(file, _new_chat(file.path), ChatReader)
    batch = Batch(started=True)
    ChatReader(_new_chat(file.path), file).read(document(file.stream, file.limit), None, batch)
    return iter([batch])


def _new_chat(path: Path) -> Chat:
    """Sessions are in `<project>/chats/`."""
    name = next((folder.parent.name for folder in path.parents if folder.name == "chats"), "unknown")
    project = name[:_HASH_SHOWN] if _HASH.fullmatch(name) else os.fsencode(name).decode(errors="replace")
    return Chat(Origin(f"gemini/{project}", thread=MAIN, session=SessionLabel("Gemini CLI", project)))


SOURCE = Source(
    id="gemini",
    name="Gemini CLI session",
    recognises=_recognises,
    read=_read,
    patterns=("session-*.json", "session-*.jsonl", "????????-????-*.json*"),  # the last is a subagent's
    folders=_folders,
    via="log",
    tested=("0.72.0",),
)
