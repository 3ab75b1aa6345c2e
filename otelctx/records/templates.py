"""What calls that are built alike have in common, and where they differ. There is no text in it."""

from typing import Literal

from msgspec import Struct

from otelctx.records.call import Looks

# A "group" has few values that many conversations share, as tenants, workers and a pool of documents do.
Varies = Literal["group", "conversation", "sometimes", "call"]


class SourceLine(Struct, frozen=True):
    """Where a region comes from in the user's repository."""

    place: str | None = None  # "prompts/system.j2:12"
    text: str | None = None  # that line, only where it holds a placeholder
    note: str = ""  # why there is no place, or what the place is if it is not the one placeholder


class Region(Struct, frozen=True, kw_only=True):
    where: str
    first_line: int  # from 1, within that block, on a recent call that had it
    last_line: int
    more_blocks: int = 0  # that it runs on into
    varies: Varies
    looks: Looks | None
    values: int  # different ones that were seen
    tokens: int  # on average
    static_behind: int  # tokens of static text between it and the history
    problems: tuple[str, ...] = ()
    source: SourceLine = SourceLine()
    # The rest is what its source is found by.
    before: tuple[int, ...] = ()  # the digests of the static chunks on either side, in reading order
    after: tuple[int, ...] = ()
    tool: tuple[int, ...] = ()  # and of the start of its tool's description
    chunks: int = 1  # the most that it had; 0 for the list of tools, which is no text


class StaticLines(Struct, frozen=True):
    first_line: int
    last_line: int
    tokens: int


class TemplateBlock(Struct, frozen=True):
    where: str
    lines: int
    tokens: int
    static: tuple[StaticLines, ...] = ()


class Template(Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    release: str | None
    calls: int  # of those that were compared
    key_id: int  # of the key that its digests were made with
    blocks: tuple[TemplateBlock, ...]  # the system prompt's, and those of a tool or opening that has a region
    regions: tuple[Region, ...]
