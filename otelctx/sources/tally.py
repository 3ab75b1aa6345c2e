"""What a pass over some files came to."""

from collections.abc import Sequence
from operator import add
from pathlib import Path

from msgspec import Struct
from msgspec.structs import astuple

from otelctx.sources.files import BadInput
from otelctx.text import counted, printable


class Tally(Struct):
    files: int = 0  # recordings and transcripts that were read
    unchanged: int = 0  # those that had nothing new
    calls: int = 0
    repeats: int = 0  # calls that were known already
    damaged: int = 0  # lines
    passed_over: int = 0  # lines of recordings that are not model calls
    waiting: int = 0  # files whose last line is still being written
    refused: list[str] = []  # files in a folder that could not be used, each with the reason

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, astuple(self), astuple(other)))

    def require_input(self, paths: Sequence[Path]) -> None:
        if not (self.files or self.unchanged or self.waiting):
            places = " or ".join(printable(str(path)) for path in paths)
            raise BadInput(f"Found no Claude Code transcripts or recordings (*.jsonl) in {places}")

    def __str__(self) -> str:
        notes = (
            (self.repeats, f"{counted(self.repeats, 'call')} counted before"),
            (self.unchanged, f"{counted(self.unchanged, 'file')} unchanged"),
            (self.damaged, f"{counted(self.damaged, 'damaged line')} skipped"),
            (self.passed_over, f"{counted(self.passed_over, 'line')} with no model call"),
            (self.waiting, f"{counted(self.waiting, 'half-written line')} left for next time"),
        )
        aside = ", ".join(note for number, note in notes if number)
        return f"{counted(self.calls, 'new call')} from {counted(self.files, 'file')}" + (aside and f" ({aside})")
