"""The files of a repository that may hold a prompt."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

LARGEST = 2**19  # bytes; a larger file is generated, or is data
MOST_FILES = 50_000
PROJECT_FILES = ("pyproject.toml", "package.json", "otelctx.toml")
SKIPPED_FOLDERS = {".git", ".hg", "node_modules", "__pycache__"}
SKIPPED_FILES = (".css", ".csv", ".har", ".jsonl", ".lock", "-lock.json", ".log", ".map", ".min.js", ".po", ".svg")
SNIFFED = 8_000  # bytes in which a NUL means a binary file, as it does to git
_TESTS = re.compile(r"(?:^|[/_.-])(?:tests?|spec|fixtures?|cassettes?|snapshots?|snap|recordings|testdata)[/_.-]")

Ignores = tuple[tuple[str, GitIgnoreSpec], ...]  # each .gitignore that applies, nearest first, with its folder


class CannotSearch(Exception):
    """Its argument is the reason, in a sentence."""


def root_of(start: Path) -> Path:
    """The repository that `start` is in, or else its project, or else itself. It is never the whole home folder."""
    with suppress(OSError):  # the folder has been deleted, or may not be searched
        start, home = start.resolve(), Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 (there may be no home)
        folders = [it for it in (start, *start.parents) if not home.is_relative_to(it)]
        marked = (it for names in ([".git"], PROJECT_FILES) for it in folders if any((it / n).exists() for n in names))
        if folders:
            return next(marked, start)
    raise CannotSearch("otelctx was not run in a project's folder. Name one with --source.")


def listed(root: Path) -> list[str]:
    """Paths from `root`, with forward slashes. Links are not followed."""
    found = []
    for path in _walk(root, "", ()):
        found.append(path)
        if len(found) > MOST_FILES:
            raise CannotSearch(f"{root} has over {MOST_FILES:,} files. Name a smaller folder with --source.")
    return sorted(found)


def read(root: Path, path: str) -> bytes:
    """As UTF-8 with plain line ends. It is empty for a file that is binary, too large or unreadable."""
    try:
        with open(f"{root}/{path}", "rb", buffering=0) as file:  # noqa: PTH123 (a `Path` doubles the time)
            data = file.readall() if os.fstat(file.fileno()).st_size <= LARGEST else b""
    except OSError:
        return b""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", "replace").encode()
    if data.find(b"\0", 0, SNIFFED) >= 0:
        return b""
    data = data.removeprefix(b"\xef\xbb\xbf")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def is_test(path: str) -> bool:
    return bool(_TESTS.search(path))


def _walk(root: Path, folder: str, ignores: Ignores) -> Iterator[str]:
    try:
        entries = {entry.name: entry for entry in os.scandir(f"{root}/{folder}")}
    except OSError:
        return
    if folder and "pyvenv.cfg" in entries:
        return
    if ".gitignore" in entries and entries[".gitignore"].is_file():
        ignores = ((folder, _spec(read(root, f"{folder}.gitignore"))), *ignores)
    for name, entry in entries.items():
        if not (path := folder + name).isprintable():  # it could not be reported
            continue
        if entry.is_dir(follow_symlinks=False):
            if name not in SKIPPED_FOLDERS and not _ignored(f"{path}/", ignores):
                yield from _walk(root, f"{path}/", ignores)
        elif entry.is_file(follow_symlinks=False) and not name.endswith(SKIPPED_FILES) and not _ignored(path, ignores):
            yield path


def _spec(gitignore: bytes) -> GitIgnoreSpec:
    spec = GitIgnoreSpec([])
    for line in gitignore.decode(errors="replace").splitlines():
        with suppress(ValueError):  # git, too, passes over a pattern that makes no sense
            spec += GitIgnoreSpec.from_lines([line])
    return spec


def _ignored(path: str, ignores: Ignores) -> bool:
    verdicts = (spec.check_file(path.removeprefix(folder)).include for folder, spec in ignores)
    return next((verdict for verdict in verdicts if verdict is not None), False)
