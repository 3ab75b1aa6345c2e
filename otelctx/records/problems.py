"""What is remembered about a problem, beyond its breaks. These outlive releases, so a new field needs a default."""

from operator import add
from typing import Literal, NamedTuple

from msgspec import Struct

Status = Literal["new", "ongoing", "resolved", "regressed", "ignored"]

SHORT_ID = 8  # characters of a problem's id that people see; commands accept any unique start of one


class CallCounts(NamedTuple):
    """Calls, by how much they could show. Each count is a part of the one before."""

    calls: int = 0
    compared: int = 0  # had something to read from the cache
    continued: int = 0  # went on with a conversation
    paused: int = 0  # did so after more than the cache's default lifetime
    long_paused: int = 0  # and after more than its longest

    def plus(self, other: "CallCounts") -> "CallCounts":
        return tuple.__new__(CallCounts, map(add, self, other))  # twice as quick, and a report does this most


class Fault(NamedTuple):
    """A problem, as one call showed it. One that is "hidden" lost nothing there, since another came first."""

    problem: str  # empty for a hidden one that is known only by its cause
    cause: str
    shown: Literal["reported", "small", "hidden"]
    trigger: str = ""  # as in `Break`
    personal: bool = False  # in a person's own session with a coding agent


class Spell(Struct, frozen=True, kw_only=True):
    """A problem in one service, since it appeared or last regressed."""

    first: float
    last: float
    first_release: str | None = None
    last_release: str | None = None
    regressed: bool = False
    broken: CallCounts = CallCounts()  # the calls that showed it
    hidden: int = 0  # those on which it lost nothing
    covered: int = 0  # calls since its last loss on which another hid it, or may have
    unproven: bool = False  # the server's misses stopped, but with no new conversation, release or day
    # The same agent's calls that did not show it:
    before: CallCounts = CallCounts()  # from the spell before this one, if it regressed
    between: CallCounts = CallCounts()  # from the first break to the last
    longest: CallCounts = CallCounts()  # the most in a row after which it came back
    since: CallCounts = CallCounts()  # after the last break


class Watched(Struct, frozen=True):
    """A spell, and how near it is to being announced."""

    cause: str
    spell: Spell
    repeats: int = 0  # breaks that began after the one before had ended
    busy_until: float = 0.0  # when the last of those ended
    announced: bool = False
    trigger: str = ""  # these two as in `Fault`
    personal: bool = False
    tokens: int = 0  # lost in this spell
    usd: float | None = None
    calls: int = 0  # of its agent in this spell, of any kind
    longest_pause: float = 0.0  # seconds between two breaks
    uncovered: bool = False  # it was hidden when the spell began


class Ignore(Struct, frozen=True, kw_only=True):
    """Accepts the problems that match every field given."""

    id: str | None = None  # or the start of one
    agent: str | None = None
    cause: str | None = None
    where: str | None = None  # or the start of it, so that "tools" covers "tools[3]"
    reason: str = ""
    until: float | None = None

    def covers(self, id: str, agent: str, cause: str, where: str | None, now: float) -> bool:
        return (
            id.startswith(self.id or "")
            and self.agent in (None, agent)
            and self.cause in (None, cause)
            and (where or "").startswith(self.where or "")
            and (self.until is None or now < self.until)
        )
