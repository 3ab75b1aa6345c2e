"""Finding the files to read."""

# A watch lists thousands of files every second, and pathlib is several times slower at that.
# ruff: noqa: PTH116, PTH118

import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from msgspec import Struct

from otelctx.sources.registry import SOURCES
from otelctx.sources.source import Source
from otelctx.text import printable


class BadInput(ValueError):
    """Nothing usable is there. The message is one line that names the path and the cause."""


class InputFile(Struct, frozen=True, gc=False):
    path: str  # as the user would write it
    real: str  # the same however it is written
    named: bool  # by the user, rather than met in a folder
    regular: bool  # not a pipe
    size: int
    modified: int  # nanoseconds

    def __str__(self) -> str:
        return printable(self.path)

    @property
    def key(self) -> str:
        return f"file:{self.real}"


def default_folders() -> list[Path]:
    return [folder for source in SOURCES for folder in source.folders()]


def find(paths: Sequence[Path], *, must_exist: bool = True) -> list[InputFile]:
    """The files in the order given, or with no paths those in every source's own folders."""
    named = bool(paths) and must_exist
    # In an agent's own folder only its logs are opened: its credentials may be there too.
    places = [(path, SOURCES) for path in paths] or [(path, [it]) for it in SOURCES for path in it.folders()]
    found: dict[str, InputFile] = {}
    for path, sources in places:
        try:
            files = _within(path, sources) if path.is_dir() else [_file(str(path), str(path.resolve()), named=named)]
        except OSError as error:
            if named:
                raise BadInput(f"{printable(str(path))}: {error.strerror}") from None
            continue
        for file in files:
            found.setdefault(file.real, file)
    return list(found.values())


def _within(folder: Path, sources: Sequence[Source]) -> list[InputFile]:
    wanted = matcher(pattern for source in sources for pattern in source.patterns)
    files = []
    shown, real = os.path.join(folder, ""), os.path.join(folder.resolve(), "")
    os.scandir(folder).close()  # raises if the folder cannot be listed, which `walk` would keep quiet about
    for parent, _, names in os.walk(shown):
        inside = os.path.join(parent, "")
        really = real + inside[len(shown) :]
        for name in names:
            if wanted(name.lower().removesuffix(".gz").removesuffix(".zst")):
                try:
                    files.append(_file(inside + name, really + name, named=False))
                except OSError:  # agents delete their old logs at any time
                    continue
    return sorted([file for file in files if file.regular], key=attrgetter("path"))


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "$^").match


def _file(path: str, real: str, *, named: bool) -> InputFile:
    status = os.stat(path)
    size, modified = status.st_size, status.st_mtime_ns
    if real.endswith(".db"):
        with suppress(FileNotFoundError):  # an SQLite database's latest changes are in its write-ahead log
            log = os.stat(f"{real}-wal")
            size, modified = size + log.st_size, max(modified, log.st_mtime_ns)
    return InputFile(path, real, named, stat.S_ISREG(status.st_mode), size, modified)
