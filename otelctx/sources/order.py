"""Put files in an order that depends on what they hold, and not on when they were copied or how they were named.

A fork, a subagent or a resumed session goes on from calls in an older file, and may repeat them. That one must be read
first.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import BinaryIO

from msgspec import Struct
from msgspec.json import Decoder

from otelctx.sources.files import matcher
from otelctx.sources.jsonl import decode, is_indented, moment
from otelctx.sources.reading import SAMPLE_BYTES, SAMPLED_RECORDS, Job, opened
from otelctx.sources.registry import SOURCES
from otelctx.sources.source import Damaged

_IN_DOCUMENT = re.compile(rb'"startTime": "([^"]*)"|"created": (\d{13})\b')  # Gemini CLI's, and OpenCode's


class _Stamped(Struct, rename="camel"):
    timestamp: str | None = None
    start_time: str | None = None
    time: str | None = None


_stamped = Decoder(_Stamped)
_may_copy = matcher(pattern for source in SOURCES for pattern in source.read_last)


def in_order(jobs: Sequence[Job]) -> list[Job]:
    """By their first time. A copy shares that with its original, and ends later. Those with none keep their order."""
    if len(jobs) < 2:
        return list(jobs)
    starts = {job.file: _time(job, last=False) for job in jobs}
    sharing = Counter(starts.values())

    def place(job: Job) -> tuple[float, bool, float, str]:
        start, name = starts[job.file], os.path.basename(job.file.real)  # noqa: PTH119
        tied = start and sharing[start] > 1
        return (start, bool(_may_copy(name)), _time(job, last=True), name) if tied else (start, False, 0, "")

    return sorted(jobs, key=place)


def _time(job: Job, *, last: bool) -> float:
    """Of the first or last record that has one, or 0. A file's faults are reported when it is read."""
    if job.file.regular:
        with suppress(OSError, Damaged), opened(job) as (stream, *_):
            if is_indented(stream):
                found = _IN_DOCUMENT.search(stream.read(SAMPLE_BYTES))
                return (found and moment(int(found[2]) / 1000 if found[2] else found[1].decode("latin-1"))) or 0
            lines = _last_lines(stream) if last else iter(lambda: stream.readline(job.limit), b"")
            for line in islice(lines, SAMPLED_RECORDS):
                with suppress(Damaged):
                    record = decode(_stamped, line)
                    if time := moment(record.timestamp or record.start_time or record.time):
                        return time
    return 0


def _last_lines(stream: BinaryIO) -> Iterable[bytes]:
    stream.seek(max(stream.seek(0, os.SEEK_END) - SAMPLE_BYTES, 0))
    return reversed(stream.read().splitlines())
