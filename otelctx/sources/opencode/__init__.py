"""OpenCode's sessions: in its database, in the JSON files of version 1.1, or as `opencode export` prints them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Raw, msgpack
from msgspec.json import Decoder

from otelctx.sources.drift import holds_usage
from otelctx.sources.jsonl import INDENTED, decode, document
from otelctx.sources.opencode import version2
from otelctx.sources.opencode.database import Stamps, StoredMessage, reading
from otelctx.sources.opencode.format import Export, MessageInfo, MessagePart, SessionInfo, SessionMessage
from otelctx.sources.opencode.session import SessionReader
from otelctx.sources.source import Batch, OpenFile, Sample, Source
from otelctx.text import printable

_SQLITE = b"SQLite format 3\0"
_SESSION_ID = re.compile(rb'"(id|sessionID)":\s*"ses_')
_EXPORT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(info|messages)":')

# Not strict, since log pipelines write 5 as 5.0 or "5".
_export, _session = Decoder(Export, strict=False), Decoder(SessionInfo, strict=False)
_info, _part = Decoder(MessageInfo, strict=False), Decoder(MessagePart, strict=False)
_message, _keys, _text = Decoder(SessionMessage, strict=False), Decoder(dict[str, Raw]), Decoder(str)
_message_2, _part_2 = Decoder(version2.TypedMessage, strict=False), Decoder(version2.ReplyPart, strict=False)
_saved = msgpack.Decoder(Stamps)


def _folders() -> list[Path]:
    """Not the whole data folder, which holds credentials and a copy of each project."""
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "opencode"
    database = data / (os.environ.get("OPENCODE_DB") or "opencode.db")
    return [data / "storage" / "session", database, *sorted(data.glob("opencode-*.db"))]


def _recognises(sample: Sample) -> bool:
    start = sample.start
    session = _EXPORT.match(start) or (INDENTED.match(start) and b'"projectID"' in start)
    return start.startswith(_SQLITE) or bool(session and _SESSION_ID.search(start))


def _read(file: OpenFile) -> Iterator[Batch]:
    is_database = file.stream.read(len(_SQLITE)) == _SQLITE
    file.stream.seek(0)
    if is_database:
        yield from _changed_sessions(file)
    elif _EXPORT.match(content := document(file.stream, file.limit)):
        export = decode(_export, content)
        yield _batch(export.info, (StoredMessage(bytes(it), []) for it in export.messages), _exported, file)
    else:
        session = decode(_session, content)
        yield _batch(session, _message_files(file, session), _stored, file)


def _changed_sessions(file: OpenFile) -> Iterator[Batch]:
    stamps = _saved.decode(file.cursor.state) if file.cursor.state else {}
    with reading(file.path) as db:
        for session, stamp in db.sessions():
            if stamps.get(session.id) != stamp:
                yield (batch := _batch(session, db.messages(session.id), _stored, file))
                if not batch.unread:  # or they would be missing from the next count
                    stamps[session.id] = stamp
        unread = [(table, rows) for table, rows in db.unread() if rows]
    file.cursor.state = msgpack.encode(stamps)
    yield Batch(started=True, unread=unread)


def _batch(
    session: SessionInfo,
    messages: Iterable[StoredMessage],
    parse: Callable[[StoredMessage], list[SessionMessage]],
    file: OpenFile,
) -> Batch:
    batch, reader = Batch(started=True, release=session.version), SessionReader(session, file.catalog, file.hasher)
    for number, stored in enumerate(messages, 1):
        with batch.record(number):
            found = [item for message in parse(stored) for item in reader.read(message, number)]
            batch.items += found
            if not found and holds_usage(stored.data):
                batch.unread.append((f"message {number} of session {printable(session.id)}", 1))
    return batch


def _exported(stored: StoredMessage) -> list[SessionMessage]:
    fields = decode(_keys, stored.data)
    if "type" not in fields:
        return [decode(_message, stored.data)]
    return _stored(stored._replace(type=decode(_text, bytes(fields["type"]))))


def _stored(stored: StoredMessage) -> list[SessionMessage]:
    if stored.type is None:
        info = decode(_info, stored.data)
        info.id = info.id or stored.id
        return [SessionMessage(info, [decode(_part, part) for part in stored.parts])]
    if stored.type not in version2.TYPES:
        return []
    message = decode(_message_2, stored.data)
    # A reply's parts have rows of their own while it streams.
    message.type, message.content = stored.type, [decode(_part_2, part) for part in stored.parts] or message.content
    return version2.retold(message)


def _message_files(file: OpenFile, session: SessionInfo) -> Iterator[StoredMessage]:
    """Beside `session/<project>/<id>.json` are `message/<session>/<id>.json` and `part/<message>/<id>.json`."""
    storage = file.path.parent.parent.parent

    def files(kind: str, owner: str) -> list[Path]:
        return sorted((storage / kind / Path(owner).name).glob("*.json"))  # ids sort by time

    def content(path: Path) -> bytes:
        with path.open("rb") as stream:
            return document(stream, file.limit)

    for path in files("message", session.id):
        yield StoredMessage(content(path), [content(part) for part in files("part", path.stem)])


SOURCE = Source(
    id="opencode",
    name="OpenCode store",
    recognises=_recognises,
    read=_read,
    patterns=("opencode*.db", "ses_*.json"),
    folders=_folders,
    via="log",
    tested=("1.19.5", "2.2.5"),
)
