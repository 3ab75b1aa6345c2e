"""What a pass over some files came to, and how to say it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field

from otelctx.sources.files import BadInput
from otelctx.sources.registry import READS
from otelctx.sources.source import Batch
from otelctx.text import counted, printable

LINES_NAMED = 20


class FileTally(Struct):
    understood: bool  # something in it is a call or a conversation
    format: str = ""  # a `Source.name`
    damaged: int = 0
    examples: list[str] = []  # the first damaged lines
    passed_over: int = 0
    waiting: bool = False

    def add(self, batch: Batch) -> None:
        self.understood |= batch.started or bool(batch.unread)
        self.damaged += len(batch.damaged)
        self.examples += [f"line {n} ({why})" for n, why in sorted(batch.damaged)[: LINES_NAMED - len(self.examples)]]
        self.passed_over += batch.passed_over
        self.waiting = batch.waiting

    def damage(self) -> str:
        more = f" and {self.damaged - len(self.examples):,} more" if self.damaged > len(self.examples) else ""
        return f"skipped {counted(self.damaged, 'damaged line')}: {', '.join(self.examples)}{more}"

    def why_unusable(self) -> str:
        return f"no model call could be read: {self.examples[0]}" if self.examples else "no line holds a model call"


class Tally(Struct):
    formats: Counter[str] = field(default_factory=Counter)  # the files that were read, by `Source.name`
    unchanged: int = 0  # files that had nothing new
    calls: int = 0
    repeats: int = 0  # calls that were known already
    damaged: int = 0  # lines
    passed_over: int = 0  # lines of recordings that are not model calls
    unread: int = 0  # records that look like calls, in unchanged files too
    waiting: int = 0  # files whose last line is still being written
    refused: list[str] = []  # files in a folder that could not be used, each with the reason

    @property
    def files(self) -> int:
        return self.formats.total()

    def add(self, file: FileTally) -> None:
        self.formats[file.format] += 1
        self.damaged += file.damaged
        self.passed_over += file.passed_over
        self.waiting += file.waiting

    def nothing_in(self, paths: Sequence[Path]) -> BadInput:
        places = " or ".join(printable(str(path)) for path in paths)
        return BadInput(f"Found no model calls in {places}. {READS}")

    def __str__(self) -> str:
        notes = (
            (self.repeats, f"{counted(self.repeats, 'call')} counted before"),
            (self.unchanged, f"{counted(self.unchanged, 'file')} unchanged"),
            (self.damaged, f"{counted(self.damaged, 'damaged line')} skipped"),
            (self.unread, f"{counted(self.unread, 'record')} not understood"),
            (self.passed_over, f"{counted(self.passed_over, 'line')} with no model call"),
            (self.waiting, f"{counted(self.waiting, 'half-written line')} left for next time"),
        )
        aside = ", ".join(note for number, note in notes if number)
        return f"{counted(self.calls, 'new call')} from {counted(self.files, 'file')}" + (aside and f" ({aside})")
