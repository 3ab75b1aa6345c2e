"""Divide an import into groups of files that can be read in any order, or at the same time."""

import re
from collections import defaultdict
from contextlib import suppress

from otelctx.analysis.waste import HOUR
from otelctx.capture.jsonl import Damaged, moment
from otelctx.files.reading import Job, is_transcript
from otelctx.files.sources import Source, session

_END_BYTES = 16 * 2**10
_TIME = re.compile(rb'"timestamp": ?"(\d{4}-[-\w:.+ ]+)')


def groups(jobs: list[Job]) -> list[list[Job]]:
    """The largest first, and each in the order given.

    A conversation may go on from one recording to the next, so all of those are one group. A session keeps its
    subagents. Sessions of one project stay together if they come within an hour of each other: a fork repeats its
    original's calls under their old times, and the alert on waste adds up an hour.
    """
    found: list[list[int]] = [[]]
    projects: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, job in enumerate(jobs):
        project, name = session(job.source)
        (projects[project][name] if is_transcript(job.source) else found[0]).append(index)
    for sessions in projects.values():
        ended = None
        for first, last, files in sorted((*_span([jobs[n].source for n in it]), it) for it in sessions.values()):
            if ended is None or first > ended + HOUR:
                found.append([])
            found[-1] += files
            ended = max(ended or last, last)
    parts = [[jobs[index] for index in sorted(group)] for group in found if group]
    return sorted(parts, key=lambda part: -sum(job.remaining for job in part))


def _span(sources: list[Source]) -> tuple[float, float]:
    """The earliest and latest time near the ends of these files."""
    texts = [text for source in sources for text in _TIME.findall(_ends(source))]
    with suppress(Damaged):
        if texts:  # Claude Code's are all in UTC, so they sort as text
            return moment(min(texts).decode()) or 0, moment(max(texts).decode()) or 0
    return 0, 0


def _ends(source: Source) -> bytes:
    with suppress(OSError), open(source.path, "rb", buffering=0) as file:  # noqa: PTH123
        head = file.read(_END_BYTES)
        file.seek(max(source.size - _END_BYTES, 0))
        return head + file.read(_END_BYTES)
    return b""
