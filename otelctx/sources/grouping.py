"""Divide an import into groups of files that can be read in any order, or at the same time."""

import os
import re
from collections import defaultdict
from contextlib import suppress

from otelctx.sources.files import Source, session
from otelctx.sources.jsonl import Damaged, moment
from otelctx.sources.reading import BATCH_BYTES, Job, is_transcript, remaining

SHARE_BYTES = 16 * 2**20  # less is not worth a process
MOST_PROCESSES = 4  # more would only queue for the store
_QUIET = 3_600  # the same as `waste.HOUR`, whose import would delay the price server
_END_BYTES = 16 * 2**10
_TIME = re.compile(rb'"timestamp": ?"(\d{4}-[-\w:.+ ]+)')


def helpers(jobs: list[Job]) -> int:
    """How many processes to start for these jobs. With none, this one reads them."""
    count = min(remaining(jobs) // SHARE_BYTES, os.cpu_count() or 1, MOST_PROCESSES)
    return count if count > 1 and all(job.source.regular for job in jobs) else 0  # a pipe cannot be looked at first


def groups(jobs: list[Job]) -> list[list[Job]]:
    """The largest first, and each in the order given.

    A conversation may go on from one recording to the next, so all of those are one group. A session keeps its
    subagents. Sessions of one project stay together if they come within an hour of each other: a fork repeats its
    original's calls under their old times, and the alert on waste adds up an hour.
    """
    found: list[list[int]] = [[]]
    projects: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    times = [_times(job.source) for job in jobs]
    for index, job in enumerate(jobs):
        project, name = session(job.source)
        (found[0] if times[index] is None else projects[project][name]).append(index)
    for sessions in projects.values():
        ended = None
        spans = [(*_span([time for n in files for time in times[n] or ()]), files) for files in sessions.values()]
        for first, last, files in sorted(spans):
            if ended is None or first > ended + _QUIET:
                found.append([])
            found[-1] += files
            ended = max(ended or last, last)
    parts = [[jobs[index] for index in sorted(group)] for group in found if group]
    return sorted(parts, key=remaining, reverse=True)


def _times(source: Source) -> list[bytes] | None:
    """Those near the two ends of a transcript. None for any other file."""
    with suppress(OSError), open(source.path, "rb") as file:  # noqa: PTH123
        if is_transcript(first := file.readline(BATCH_BYTES)):
            head = first + file.read(_END_BYTES)
            file.seek(max(source.size - _END_BYTES, 0))
            return _TIME.findall(head + file.read(_END_BYTES))
    return None


def _span(times: list[bytes]) -> tuple[float, float]:
    with suppress(Damaged):
        if times:  # Claude Code's are all in UTC, so they sort as text
            return moment(min(times).decode()) or 0, moment(max(times).decode()) or 0
    return 0, 0
