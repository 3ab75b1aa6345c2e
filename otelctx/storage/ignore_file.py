"""`otelctx.toml`: the problems that a team accepts, kept in its repository."""

import tomllib
from datetime import date, datetime, time
from pathlib import Path

import msgspec
from msgspec import Struct

from otelctx.analysis.causes import CAUSES
from otelctx.records.problems import Ignore

NAME = "otelctx.toml"


class _IgnoreEntry(Struct, forbid_unknown_fields=True):
    agent: str | None = None
    cause: str | None = None
    where: str | None = None
    reason: str = ""
    until: date | None = None

    def __post_init__(self) -> None:
        if not (self.agent or self.cause or self.where):
            raise ValueError("Give an `agent`, a `cause` or a `where`")
        if self.cause is not None and self.cause not in CAUSES:
            raise ValueError(f"`cause` must be one of {', '.join(CAUSES)}")


class _File(Struct, forbid_unknown_fields=True):
    ignore: list[_IgnoreEntry] = []


def load_ignores(folder: Path = Path()) -> list[Ignore]:
    """From the nearest such file in the folder or above it. Raises `ValueError`, which names the fault."""
    if not (path := _nearest(folder)):
        return []
    try:
        text = path.read_bytes().decode().removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")
        return [_ignore(entry) for entry in msgspec.convert(tomllib.loads(text), _File).ignore]
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"Cannot use {path}: {error}.") from None


def _nearest(folder: Path) -> Path | None:
    try:
        folder = folder.absolute()
        return next(filter(Path.is_file, (each / NAME for each in (folder, *folder.parents))), None)
    except OSError:  # the folder has been deleted, or may not be searched
        return None


def _ignore(entry: _IgnoreEntry) -> Ignore:
    until = datetime.combine(entry.until, time()).timestamp() if entry.until else None
    return Ignore(agent=entry.agent, cause=entry.cause, where=entry.where, reason=entry.reason, until=until)
