"""Leaving room on the disk, for the application and for `otelctx prune`."""

import shutil
from pathlib import Path

from otelctx.storage.errors import DiskFull

RESERVE = 256 * 2**20  # bytes that writes leave free
RESERVE_SHARE = 0.1  # of a disk too small for that, such as a function's /tmp


def free(path: Path) -> int:
    """Bytes that a file there could grow by."""
    return _usage(path)[1]


def require_room(path: Path, pending: int, reserves: int = 1) -> None:
    """Raises `DiskFull` unless that many reserves would be left after writing `pending` bytes."""
    total, left = _usage(path)
    reserve = reserves * min(RESERVE, total * RESERVE_SHARE)
    if total and left - pending < reserve:  # some network and FUSE file systems give no size
        raise DiskFull(
            f"The disk that holds {path} is nearly full, and otelctx leaves its last {reserve / 2**20:,.0f} MiB free."
            " Make room, or run `otelctx prune`."
        )


def _usage(path: Path) -> tuple[int, int]:
    usage = shutil.disk_usage(path if path.exists() else next(filter(Path.exists, path.absolute().parents)))
    return usage.total, usage.free
