"""Divide an import into shares that can be read at the same time, with the same result as one after another."""

import re
from collections import defaultdict
from contextlib import suppress

from otelctx.files.reading import Job, is_transcript
from otelctx.files.sources import Source, session

_END_BYTES = 16 * 2**10
_TIME = re.compile(rb'"timestamp": ?"(\d{4}-[^"]+)')  # Claude Code's are in UTC, so they sort as text


def shares(jobs: list[Job], count: int) -> list[list[Job]]:
    """At most `count` parts of about the same size, each in the order given."""
    places: dict[Source, int] = {}
    before, total = 0, sum(job.remaining for job in jobs)
    for group in _groups(jobs):
        size = sum(job.remaining for job in group)
        place = count * (2 * before + size) // (2 * total + 1)  # by its middle
        places |= {job.source: place for job in group}
        before += size
    parts: dict[int, list[Job]] = {}
    for job in jobs:
        parts.setdefault(places[job.source], []).append(job)
    return list(parts.values())


def _groups(jobs: list[Job]) -> list[list[Job]]:
    """Files that one process must read.

    A conversation may go on from one recording to the next, so all of those stay together. A session keeps its
    subagents. A fork repeats calls of its original under their old times, so it overlaps it, in the same project.
    """
    groups: list[list[Job]] = [[]]
    projects: defaultdict[str, defaultdict[str, list[Job]]] = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        project, name = session(job.source)
        (projects[project][name] if is_transcript(job.source) else groups[0]).append(job)
    for sessions in projects.values():
        ended = None
        for first, last, files in sorted(map(_span, sessions.values()), key=lambda span: span[0]):
            if ended is None or first > ended:
                groups.append([])
            groups[-1] += files
            ended = max(ended or last, last)
    return groups


def _span(files: list[Job]) -> tuple[bytes, bytes, list[Job]]:
    times = [time for job in files for time in _TIME.findall(_ends(job.source))] or [b""]
    return min(times), max(times), files


def _ends(source: Source) -> bytes:
    with suppress(OSError), open(source.path, "rb", buffering=0) as file:  # noqa: PTH123
        head = file.read(_END_BYTES)
        file.seek(max(source.size - _END_BYTES, 0))
        return head + file.read(_END_BYTES)
    return b""
