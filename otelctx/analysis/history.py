"""Tests for differences from the parent in the messages."""

from collections.abc import Iterator
from itertools import accumulate

from otelctx.analysis.changes import edited
from otelctx.analysis.evidence import Evidence, Rank, Suspect
from otelctx.analysis.spans import span_of
from otelctx.records.prompt import Block


def cleared(old: list[Block], new: list[Block]) -> list[Block]:
    """The tool results in `old` that `new` has replaced with a placeholder."""
    placeholders = {block.ref: block.size for block in new if block.kind == "cleared"}
    return [
        block
        for block in old
        if block.kind == "tool_result" and placeholders.get(block.ref, block.size) < block.size / 2
    ]


def difference(found: Evidence) -> Suspect | None:
    """The first one. Its variant is "cleared" or "passing" where another cause may own it."""
    at = found.link.diverges
    if at is None or found.link.kind != "continues":
        return None
    old, new = found.old_history, found.request.history
    position = found.request.head_length + at
    before, after = old[at], new[at] if at < len(new) else None
    span = span_of(before, after, found.text_of) if after else None
    # After the model's last turn, so it was never part of any earlier request.
    live = not any(block.kind in ("assistant", "tool_call", "thinking") for block in old[at:])
    resumes = next((index for index in range(at + 1, len(old)) if after and old[index].digest == after.digest), None)
    displaced = any(block.digest == before.digest for block in new[at + 1 :])
    same_block = after is not None and (after.kind == before.kind or after.ref == before.ref != 0)

    # When a message loses its last block, the next block of this request is already in the next message.
    shortened = at not in accumulate((len(message.blocks) for message in found.old.messages), initial=0)
    where = found.old.place(found.old_head_length + at) if shortened and not same_block else found.new.place(position)
    if after and before.loose == after.loose:
        variant, detail = "key_order", "Key order only."
    elif before.kind in ("thinking", "image") and not displaced and not (after and after.kind == before.kind):
        variant, detail = before.kind, f"{'Thinking' if before.kind == 'thinking' else 'An image'} was dropped."
    elif after and cleared([before], [after]):
        variant, detail = "cleared", f"{len(cleared(old, new))} old tool results were cleared."
    elif live and (not same_block or resumes or displaced):
        variant, detail = "passing", "The last request ended with content that did not become history."
    elif live and span and span.start == len(span.old):
        variant, detail = "growing", f"The last block grows in place, by {len(span.new) - len(span.old):,} characters."
    elif dropped := _messages_dropped(found, at):
        variant, detail = (
            "slid",
            f"The window slid: {dropped} earlier message{'s were' if dropped > 1 else ' was'} dropped.",
        )
    elif resumes or not after:
        variant, detail = "edited", "A block was removed."
    elif displaced:
        variant, detail = "edited", "A block was inserted."
    else:
        lead = "The newest message was edited once it became history." if live else "The message was edited."
        variant, detail = "live" if live else "edited", f"{lead} {edited(before, after, found)}"
    return Suspect(Rank.CHANGE, where, detail, position, variant, span if same_block and variant != "slid" else None)


def _messages_dropped(found: Evidence, at: int) -> int:
    """How far the first of the parent's later messages to come back has moved towards the start."""
    places = {message.digest: index for index, message in reversed(list(enumerate(found.new.messages)))}
    for index, message in enumerate(found.old.messages):
        at -= len(message.blocks)
        if at < 0 and (now := places.get(message.digest)) is not None:
            return max(0, index - now)
    # None came back, so the window is shorter than a turn, and only the reply links the two.
    turn = found.request.turns[0] if found.request.turns else 0
    return max(0, len(found.old.messages) - turn)


def under_marker(found: Evidence, change: Suspect) -> bool:
    return change.variant in ("passing", "growing") and found.rules.needs_marker and bool(found.old.markers)


def history(found: Evidence) -> Iterator[Suspect]:
    change = difference(found)
    if change and change.variant != "cleared" and not under_marker(found, change):
        yield change
    if path := found.call.edit.dropped_thinking:
        yield Suspect(
            Rank.CIRCUMSTANCE, path, "The server reports that it dropped thinking.", variant="thinking_stripped"
        )
    elif found.seen and not found.rules.keeps_thinking and (at := _stripped_thinking(found)) is not None:
        detail = "This model drops earlier thinking when a new user turn begins."
        position = found.request.head_length + at
        yield Suspect(Rank.CIRCUMSTANCE, found.new.place(position), detail, position, "thinking_stripped")


def _stripped_thinking(found: Evidence) -> int | None:
    """The first thinking block of the tool loop that this request's user turn has closed."""
    old = found.old_history
    spoken = ("user", "summary_request")
    if found.link.diverges is not None or not any(block.kind in spoken for block in found.request.history[len(old) :]):
        return None
    loop = max((index for index, block in enumerate(old) if block.kind in spoken), default=0)
    return next((index for index in range(loop, len(old)) if old[index].kind == "thinking"), None)


def context_edit(found: Evidence) -> Iterator[Suspect]:
    change, edit, start = difference(found), found.call.edit, found.request.head_length
    pending = found.thread.pending
    if change and change.variant == "cleared":
        yield change
    elif edit.cleared_tokens > found.parent.cleared_tokens:
        freed = edit.cleared_tokens - found.parent.cleared_tokens
        yield Suspect(Rank.CHANGE, found.new.path, f"The server cleared {freed:,} tokens of old content.", start)
    elif pending and pending.kind == "context_edit":
        yield Suspect(Rank.CIRCUMSTANCE, None, "The agent reports that it cleared old content.", start)
    elif any(block.kind == "cleared" and not block.ref for block in found.request.history[len(found.old_history) :]):
        yield Suspect(Rank.CIRCUMSTANCE, found.new.path, "The request asks the server to clear old content.", start)
    elif (edit.may_clear and found.read) or edit.cleared_tokens or found.parent.cleared_tokens:
        yield Suspect(Rank.DOUBTFUL, found.new.path, "The request lets the server clear old content.", start)


def compaction(found: Evidence) -> Iterator[Suspect]:
    if found.link.kind == "compacts" or found.call.edit.post_tokens:
        where = found.new.place(found.request.head_length + (found.link.diverges or 0)) if found.seen else None
        yield Suspect(Rank.DECISIVE, where, "The history was replaced by a summary.", -3)
