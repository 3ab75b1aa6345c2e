"""Finding the files to read."""

# A watch lists thousands of files every second, and pathlib is several times slower at that.
# ruff: noqa: PTH116, PTH118, PTH119, PTH122, PTH206

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from otelctx.text import printable

SUFFIXES = (b".jsonl", b".ndjson")  # of the files in a folder that are worth a look


class BadInput(ValueError):
    """Nothing usable is there. The message is one line that names the path and the cause."""


class Source(Struct, frozen=True):
    path: bytes  # as the user would write it
    real: bytes  # the same however it is written
    named: bool  # by the user, rather than met in a folder
    regular: bool  # not a pipe
    size: int
    modified: int  # nanoseconds

    def __str__(self) -> str:
        return printable(os.fsdecode(self.path))

    @property
    def key(self) -> str:
        return f"file:{os.fsdecode(self.real)}"


def claude_folders() -> list[Path]:
    """Where Claude Code keeps its transcripts."""
    if chosen := os.environ.get("CLAUDE_CONFIG_DIR"):
        return [Path(chosen).expanduser() / "projects"]
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    return [Path.home() / ".claude" / "projects", config / "claude" / "projects"]


def find(paths: Sequence[Path], *, must_exist: bool) -> list[Source]:
    """Named files in the order given, and each folder's files in the order that best tells originals from copies."""
    found: dict[str, Source] = {}
    for path in paths:
        try:
            sources = _within(path) if path.is_dir() else [_source(bytes(path), bytes(path.resolve()), named=True)]
        except OSError as error:
            if must_exist:
                raise BadInput(f"{printable(str(path))}: {error.strerror}") from None
            continue
        for source in sources:
            found.setdefault(source.key, source)
    return list(found.values())


def session(source: Source) -> tuple[str, str]:
    """The names of a conversation's project folder and of its transcript, given that or one of its subagents'."""
    *folders, name = source.real.decode(errors="replace").split(os.sep)
    # <project>/<session>/subagents/, which may have folders of its own
    nested = [index for index in range(2, len(folders)) if folders[index] == "subagents"]
    return (folders[nested[-1] - 2], folders[nested[-1] - 1]) if nested else (folders[-1], os.path.splitext(name)[0])


def _within(folder: Path) -> list[Source]:
    sources = []
    shown, real = os.path.join(bytes(folder), b""), os.path.join(bytes(folder.resolve()), b"")
    os.scandir(folder).close()  # `walk` would pass over a folder that cannot be listed without a word
    for parent, _, names in os.walk(shown):
        for name in names:
            if name.lower().endswith(SUFFIXES):
                path = os.path.join(parent, name)
                with suppress(OSError):  # Claude Code deletes old transcripts as it starts
                    sources.append(_source(path, real + path[len(shown) :], named=False))
    # A resumed conversation repeats calls of an older one, and some subagents repeat those of their parent.
    sources.sort(key=lambda source: (os.path.basename(source.path).startswith(b"agent-"), source.modified, source.path))
    return [source for source in sources if source.regular]


def _source(path: bytes, real: bytes, *, named: bool) -> Source:
    status = os.stat(path)
    return Source(path, real, named, stat.S_ISREG(status.st_mode), status.st_size, status.st_mtime_ns)
