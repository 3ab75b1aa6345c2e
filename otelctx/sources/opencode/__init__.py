"""OpenCode's sessions: in its database, in the JSON files of version 1.1, or as `opencode export` prints them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from msgspec import msgpack
from msgspec.json import Decoder

from otelctx.sources.jsonl import INDENTED, decode, document
from otelctx.sources.opencode.database import Stamps, StoredMessage, changed_sessions
from otelctx.sources.opencode.format import Export, MessageInfo, MessagePart, SessionInfo, SessionMessage
from otelctx.sources.opencode.session import SessionReader
from otelctx.sources.source import Batch, Damaged, OpenFile, Sample, Source

T = TypeVar("T")

_SQLITE = b"SQLite format 3\0"
_SESSION_ID = re.compile(rb'"(id|sessionID)":\s*"ses_')
_EXPORT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(info|messages)":')

# Not strict, since log pipelines write 5 as 5.0 or "5".
_export, _session = Decoder(Export, strict=False), Decoder(SessionInfo, strict=False)
_message = Decoder(SessionMessage, strict=False)
_info, _part = Decoder(MessageInfo, strict=False), Decoder(MessagePart, strict=False)
_saved = msgpack.Decoder(Stamps)


def _folders() -> list[Path]:
    """Not the whole data folder, which holds credentials and a copy of each project."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "opencode"
    return [data / "storage" / "session", data / "opencode.db", *sorted(data.glob("opencode-*.db"))]


def _recognises(sample: Sample) -> bool:
    start = sample.start
    session = _EXPORT.match(start) or (INDENTED.match(start) and b'"projectID"' in start)
    return start.startswith(_SQLITE) or bool(session and _SESSION_ID.search(start))


def _read(file: OpenFile) -> Iterator[Batch]:
    is_database = file.stream.read(len(_SQLITE)) == _SQLITE
    file.stream.seek(0)
    if is_database:
        stamps = _saved.decode(file.cursor.state) if file.cursor.state else {}
        for session, messages in changed_sessions(file.path, stamps):
            yield _batch(session, messages, _stored, file)
        file.cursor.state = msgpack.encode(stamps)
        yield Batch(started=True)
    elif _EXPORT.match(content := document(file.stream, file.limit)):
        export = decode(_export, content)
        yield _batch(export.info, export.messages, lambda message: decode(_message, bytes(message)), file)
    else:
        session = decode(_session, content)
        yield _batch(session, _message_files(file, session), _stored, file)


def _batch(session: SessionInfo, messages: Iterable[T], parse: Callable[[T], SessionMessage], file: OpenFile) -> Batch:
    batch, reader = Batch(started=True), SessionReader(session, file.catalog)
    for number, message in enumerate(messages, 1):
        try:
            batch.items += reader.read(parse(message), number)
        except Damaged as error:
            batch.damaged.append((number, str(error)))
    return batch


def _stored(message: StoredMessage) -> SessionMessage:
    info, parts = message
    return SessionMessage(decode(_info, info), [decode(_part, part) for part in parts])


def _message_files(file: OpenFile, session: SessionInfo) -> Iterator[StoredMessage]:
    """Beside `session/<project>/<id>.json` are `message/<session>/<id>.json` and `part/<message>/<id>.json`."""
    storage = file.path.parent.parent.parent

    def files(kind: str, owner: str) -> list[Path]:
        return sorted((storage / kind / Path(owner).name).glob("*.json"))  # ids sort by time

    def content(path: Path) -> bytes:
        with path.open("rb") as stream:
            return document(stream, file.limit)

    for path in files("message", session.id):
        yield content(path), [content(part) for part in files("part", path.stem)]


SOURCE = Source(
    id="opencode",
    name="OpenCode store",
    recognises=_recognises,
    read=_read,
    patterns=("opencode*.db", "ses_*.json"),
    folders=_folders,
    via="log",
)
