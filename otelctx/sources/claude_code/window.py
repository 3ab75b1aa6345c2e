"""The window that Claude Code works to. A transcript does not state it, and it may be a fifth of the model's."""

from msgspec import Struct

from otelctx.providers.rules import CLAUDE_CODE_WINDOW, claude_code_window, family_of
from otelctx.sources.drift import numbers

_LARGE_BY_DEFAULT = (2, 1, 75)  # from this version on, some plans get 1M tokens without asking
_COMPACT_LINE = 167_000  # in the standard window


class WindowClues(Struct):
    due: set[str] = set()  # the threads whose latest call was past the standard window's compact line
    outgrown: bool = False  # such a thread has gone on without compacting, so the window is not the standard one

    def window(self, thread: str, tokens: int, version: str | None, requested_model: str | None) -> int | None:
        """For each call in turn."""
        if requested_model:  # only newer versions log it
            return claude_code_window(family_of(requested_model), "[1m]" in requested_model)
        self.outgrown |= thread in self.due
        if tokens >= _COMPACT_LINE:
            self.due.add(thread)
        return CLAUDE_CODE_WINDOW if () < numbers(version) < _LARGE_BY_DEFAULT and not self.outgrown else None
