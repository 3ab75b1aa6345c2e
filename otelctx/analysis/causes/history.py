"""How a request's messages differ from its parent's, and what the provider may have done to them."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from math import inf

from otelctx.analysis.causes.changes import edited, static_behind
from otelctx.analysis.causes.evidence import Evidence, Suspect
from otelctx.analysis.lineage.differences import describe, edit_between, grew, length, stretches_between, units
from otelctx.analysis.lineage.parents import STATIC_SIZE
from otelctx.analysis.lineage.request import FROM_MODEL, last_turn
from otelctx.records.prompt import Block, Kind

_NOUNS: dict[Kind, str] = {
    "user": "A user message",
    "assistant": "A reply of the model's",
    "thinking": "Thinking",
    "tool_call": "A tool call",
    "tool_result": "A tool result",
    "hosted_result": "A hosted tool's result",
    "image": "An image",
    "reminder": "An injected reminder",
    "summary": "The summary",
}
_TEMPLATE_ERROR = 0.1  # of the estimated tokens before the first thinking, for a read to have stopped there


def cleared(old: list[Block], new: list[Block]) -> list[Block]:
    """The tool results in `old` that `new` has replaced with a placeholder."""
    placeholders = {block.ref: block.size for block in new if block.kind == "cleared"}
    return [
        block
        for block in old
        if block.kind == "tool_result" and placeholders.get(block.ref, block.size) < block.size / 2
    ]


def in_history(found: Evidence) -> Iterator[Suspect]:
    """The first difference, if it is one that keeps repeated text from being read."""
    link, request = found.link, found.request
    if link.kind == "side_call":
        detail = "A side call, such as a summariser, sent the conversation again as one text, so it read none of it."
        yield Suspect("history_changed", found.new.path, detail, "flattened", request.head_length)
    elif link.diverges is not None and found.seen and link.kind == "continues":
        yield _difference(found, link.diverges)
    elif link.kind == "continues" and (found.parent.sent or inf) < found.lengths.shared < found.lengths.repeated:
        at = request.head_length + len(found.old_history)
        detail = "The read stopped inside the model's last reply, so it came back in another form than it was written."
        yield Suspect("history_changed", found.new.place(at), detail, "reply", at)
    elif link.diverges is not None and link.static_size and found.parent.head == request.head:
        at = request.head_length + link.diverges
        first = next(edited(found.old_history[link.diverges], request.blocks[at], at, found))
        detail = f"{first.detail} {static_behind(found)}"
        yield Suspect(
            "history_changed", found.new.place(at), detail, "static_behind", at, None, first.excerpt, first.lines
        )


def _difference(found: Evidence, at: int) -> Suspect:
    old, new = found.old_history, found.request.history
    position = found.request.head_length + at
    before, after = old[at], new[at] if at < len(new) else None
    same_block = after is not None and (after.kind == before.kind or after.ref == before.ref != 0)
    # When a message loses its last block, the next block of this request is already in the next message.
    shortened = at not in accumulate((len(message.blocks) for message in found.old.messages), initial=0)
    old_position = len(found.old.tools) + len(found.old.system) + at
    where = found.old.place(old_position) if shortened and not same_block else found.new.place(position)
    variant, detail = _what_happened(found, at, same_block)
    marked_unseen = found.usage.write and not found.new.markers and found.shows("markers")
    if variant in ("passing", "growing") and found.rules.needs_marker and (found.old.markers or marked_unseen):
        where = found.old.markers[-1].where if found.old.markers else found.old.last_place()
        marker = "The marker" if found.old.markers else "The marker that the server or a gateway puts at the end"
        return Suspect("marker_misplaced", where, f"{marker} never recurs. {detail}", variant, position)
    edit = edit_between(before, after, found.call) if after and same_block and variant != "slid" else None
    cause = "context_edit" if variant == "cleared" else "history_changed"
    lines = next((it.lines for it in stretches_between(before, after)), None) if after and same_block else None
    return Suspect(cause, where, detail, variant, position, None, edit.excerpt if edit else None, lines)


def _what_happened(found: Evidence, at: int, same_block: bool) -> tuple[str, str]:
    """A variant and a detail, for the history block `at`. The first test that fits decides."""
    old, new = found.old_history, found.request.history
    before, after = old[at], new[at] if at < len(new) else None
    # After the model's last turn, so it was never part of any earlier request.
    live = not any(block.kind in FROM_MODEL for block in old[at:])
    resumes = after is not None and any(block.digest == after.digest for block in old[at + 1 :])
    displaced = any(block.digest == before.digest for block in new[at + 1 :])

    if after and before.loose == after.loose:
        return "key_order", "Key order only."
    if before.kind in ("thinking", "image") and not displaced and not (after and after.kind == before.kind):
        return before.kind, f"{'Thinking' if before.kind == 'thinking' else 'An image'} was dropped."
    if after and before.kind == after.kind == "image" and before.mark and after.mark and not (resumes or displaced):
        signed = " Only its query differs, as when it is signed again." if before.mark == after.mark else ""
        return "url", f"An image's URL changed.{signed}"
    if after and cleared([before], [after]):
        return "cleared", f"Old tool results were cleared: {len(cleared(old, new))} of them."
    if after and cleared([after], [before]):
        return "restored", f"Cleared tool results came back in full: {len(cleared(new, old))} of them."
    if live and (moved := _moved_on(found, at)):
        tokens = found.tokens_in(moved)
        return "moved", f"The same {tokens:,} tokens have only moved: they follow the newest message on every call."
    if after and resumes and displaced and before.ref and after.ref:
        return "order", "Tool calls or their results came back in another order."
    # Most of a long message is gone, as when retrieved text is sent with a question only once.
    stripped = after is not None and before.size - after.size > max(STATIC_SIZE, after.size)
    if live and (not same_block or resumes or displaced or (stripped and not before.ref)):
        return "passing", "The last request ended with content that did not become history."
    stretch = next(iter(stretches_between(before, after)), None) if after else None
    if stretch and stretch.cut and not found.request.turns:
        return "slid", f"The history slid within one message: {describe(stretch, None)}"
    if live and after and (grew(before, after, found.call) or (after.size > before.size and not found.request.turns)):
        return "growing", f"The last block grows in place, by {after.size - before.size:,} characters."
    if dropped := _messages_dropped(found, at):
        return "slid", f"The window slid: {dropped} earlier message{'s were' if dropped > 1 else ' was'} dropped."
    noun = _NOUNS.get(before.kind, "A message")
    if resumes and displaced:
        return "moved", f"{noun} has only moved: it is sent again further down."
    if resumes or not after:
        return "edited", f"{noun} was removed."
    if displaced:
        return "edited", f"{_NOUNS.get(after.kind, 'A message')} was inserted."
    lead = "The newest message was edited once it became history." if live else f"{noun} was edited."
    first = next(edited(before, after, found.request.head_length + at, found))
    return "live" if live else "edited", f"{lead} {first.detail}"


def _moved_on(found: Evidence, at: int) -> int:
    """The characters of a long text that has left the parent's newest message for this request's newest."""
    old, question = found.old_history[at:], last_turn(found.new)[1]
    stayed = set(units(found.request.history[at : -len(question)])) if question else set()
    sent = set(units(old)) - stayed
    size = length(unit for unit in units(question) if unit in sent)
    return size if size >= STATIC_SIZE and found.request.turns else 0


def _messages_dropped(found: Evidence, at: int) -> int:
    """How far the first of the parent's later messages to come back has moved towards the start."""
    sent = Counter(message.digest for message in found.old.messages)  # one that recurs, such as "OK", has no one place
    places = {message.digest: index for index, message in enumerate(found.new.messages) if sent[message.digest] == 1}
    for index, message in enumerate(found.old.messages):
        at -= len(message.blocks)
        if at < 0 and (now := places.get(message.digest)) is not None:
            return max(0, index - now)
    # None came back, so the window is shorter than a turn, and only the reply links the two.
    turn = found.request.turns[0] if found.request.turns else 0
    return max(0, len(found.old.messages) - turn)


def rebuilt(found: Evidence) -> Suspect | None:
    """A compaction, after which nothing of the history could have been read."""
    if found.link.kind == "compacts" or found.call.edit.post_tokens:
        position = found.request.head_length + (found.link.diverges or 0)
        where = found.new.place(position) if found.seen else None
        return Suspect("compaction", where, "The history was replaced by a summary.", "", position)
    if found.call.edit.compaction and not found.call.prompt.tools and found.old.tools:
        return Suspect("compaction", None, "The provider's compaction endpoint does not share the agent's prefix.")
    return None


def by_provider(found: Evidence) -> Iterator[Suspect]:
    """Ways in which the provider renders an unchanged history differently."""
    edit, start, path, rules = found.call.edit, found.request.head_length, found.new.path, found.rules
    pending, added = found.branch.pending, found.request.history[len(found.old_history) :]
    if (freed := edit.cleared_tokens - found.parent.cleared_tokens) > 0:
        yield Suspect("context_edit", path, f"The server cleared {freed:,} tokens of old content.", "", start)
    elif pending and pending.kind == "context_edit":
        yield Suspect("context_edit", None, "The agent reports that it cleared old content.", "", start)
    elif any(block.kind == "cleared" and not block.ref for block in added):
        yield Suspect("context_edit", path, "The request asks the server to clear old content.", "", start)
    if where := edit.dropped_thinking:
        yield Suspect("history_changed", where, "The server reports that it dropped thinking.", "thinking_stripped")
    elif found.seen and (at := _stripped_thinking(found)) is not None:
        where, before = found.new.place(start + at), found.tokens_before(start + at)
        if not rules.keeps_thinking:
            detail = "This model drops earlier thinking when a new user turn begins."
            yield Suspect("history_changed", where, detail, "thinking_stripped", start + at)
        elif not rules.needs_marker and abs(found.read - before) <= _TEMPLATE_ERROR * before:
            detail = "A new user turn began, and the read stopped at the earlier reasoning: the chat template drops it."
            yield Suspect("history_changed", where, detail, "template", start + at)
    if (edit.may_clear and found.read) or edit.cleared_tokens or found.parent.cleared_tokens:
        yield Suspect("context_edit", path, "The request lets the server clear old content.", "", start)
    had, has = (any(block.kind == "image" for block in blocks) for blocks in (found.old_history, added))
    if has and not had and found.seen and rules.needs_marker and found.link.kind == "continues":
        detail = "This is the first request with an image, which makes the provider render all messages anew."
        yield Suspect("params_changed", path, detail, "images", start)


def _stripped_thinking(found: Evidence) -> int | None:
    """The first thinking block of the tool loop that this request's user turn has closed."""
    old = found.old_history
    spoken = ("user", "summary_request")
    if found.link.diverges is not None or not any(block.kind in spoken for block in found.request.history[len(old) :]):
        return None
    loop = max((index for index, block in enumerate(old) if block.kind in spoken), default=0)
    return next((index for index in range(loop, len(old)) if old[index].kind == "thinking"), None)
