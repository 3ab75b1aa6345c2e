"""The text that a call sends again, wherever it now stands. A better-built request could have read it all."""

from collections.abc import Sequence
from itertools import takewhile

from otelctx.analysis.cache.ruler import CHARACTERS_PER_TOKEN, Ruler
from otelctx.analysis.lineage.differences import length, units
from otelctx.analysis.lineage.parents import Link
from otelctx.analysis.lineage.request import FROM_MODEL, Request, history_of, last_turn, weight_of
from otelctx.records.prompt import Block

SLIGHT = 200  # characters, such as a closing tag, behind text that has changed
REPLY_READ = 0.25  # of a reply's estimated tokens; a longer read may have been all of it
# A side call should have gone on from its conversation if it is this large a share of it. A judge that quotes only the
# last turns is not at fault, so it takes more where nothing says that the call is a summariser.
SUMMARISER_SHARE, SIDE_CALL_SHARE = 0.25, 0.75


def repeated(request: Request, link: Link, ruler: Ruler, shared: int) -> int:
    """In tokens. `shared` is the prefix, in units, that some earlier call sent too."""
    parent, footprint = link.parent, request.footprint
    if link.kind == "side_call":
        return (parent.cached or 0) if _could_go_on(request, link) else 0
    if link.kind == "compacts":
        return parent.cached or 0
    old_head, new_head = ([*prompt.tools, *prompt.system] for prompt in (parent.prompt, request.prompt))
    if link.kind == "continues" and link.diverges is None and request.same_head(parent):
        return max(parent.sent or 0, _reply_read_in_part(request, link, ruler, shared))
    if link.kind == "continues":
        # A turn that slid out or was rewritten counts: had the history only been added to, it would have been read.
        old = history_of(parent.prompt)
        whole, (asked, left_out) = weight_of([*old_head, *old]), _last_question(request, old, link.diverges)
        if (
            request.same_head(parent)
            and len(asked) == len(old[link.diverges :])
            and _behind(request, shared, asked) < SLIGHT
        ):
            return ruler(shared)
        replaced = 0 if parent.head == request.head else min(_unlike(old_head, new_head), _unlike(new_head, old_head))
        return round(
            (whole - replaced - left_out) * (parent.sent / whole if parent.sent and whole else 1 / CHARACTERS_PER_TOKEN)
        )
    # In a new conversation, count the chunks of the head and of the shared opening that the parent sent too.
    tokens, last = ruler(shared), len(new_head) + (link.diverges if link.diverges is not None else len(request.history))
    if link.head_mostly_differs:
        last = 0
    known = (
        {*units([*old_head, *history_of(parent.prompt)[: link.diverges]])} if footprint.position(shared) < last else ()
    )
    for position in range(footprint.position(shared), min(last, len(footprint.blocks))):
        start, end = footprint.start(position), footprint.ends[position]
        chunks = units([footprint.blocks[position]])[max(shared - start, 0) :]
        again = length(chunk for chunk in chunks if chunk in known) / max(length(chunks), 1)
        tokens += round(again * (ruler(end) - ruler(max(start, shared))))
    return tokens + round(link.static_size * ruler(footprint.length) / max(sum(b.size for b in footprint.blocks), 1))


def _reply_read_in_part(request: Request, link: Link, ruler: Ruler, shared: int) -> int:
    """Where the last reply ends, if the read stopped early in it: this server keeps what it wrote, as it wrote it."""
    sent, read = link.parent.sent or 0, (request.usage and request.usage.read) or 0
    if not (link.direct and 0 < sent == ruler(shared) < read) or request.rules.needs_marker:
        return 0
    end = ruler(request.footprint.start(len(request.blocks) - len(last_turn(request.prompt)[1])))
    return end if read + request.rules.step - sent < REPLY_READ * (end - sent) else 0


def _unlike(blocks: Sequence[Block], others: Sequence[Block]) -> int:
    """The characters of `blocks` that `others` lack."""
    loose = {block.loose for block in others}
    known = {*units(others)}
    return length(chunk for chunk in units(b for b in blocks if b.loose not in loose) if chunk not in known)


def _last_question(request: Request, old: list[Block], diverges: int | None) -> tuple[list[Block], int]:
    """What the parent's request ended with, from the first change on. And the weight of it that is not sent again."""
    if diverges is None:
        return [], 0
    new = request.history[diverges:]
    addresses, known = {block.mark for block in new if block.kind == "image"} - {0}, {*units(new)}
    asked = [*takewhile(lambda block: block.kind not in FROM_MODEL and not block.ref, reversed(old[diverges:]))]
    asked = [block for block in asked if block.mark not in addresses]  # such an image has only been signed again
    chunks = units(asked)
    return asked, weight_of(asked) * length(chunk for chunk in chunks if chunk not in known) // max(length(chunks), 1)


def _behind(request: Request, shared: int, blocks: list[Block]) -> int:
    """The characters of these blocks that the request holds beyond its shared prefix."""
    footprint, known = request.footprint, {*units(blocks)}
    position = footprint.position(shared)
    chunks = units(footprint.blocks[position:])[max(shared - footprint.start(position), 0) :]
    return length(chunk for chunk in chunks if chunk in known)


def _could_go_on(request: Request, link: Link) -> bool:
    """Whether a side call could have read its conversation's cache, and would have gained by it."""
    parent, call = link.parent, request.call
    idle = call.started - parent.started if call.started and parent.started else 0
    share = SUMMARISER_SHARE if request.mentions_summary else SIDE_CALL_SHARE
    quotes_most = (request.tokens or 0) >= share * (parent.sent or 0)
    same_cache = (parent.family, parent.route) == (call.family, call.route)
    return same_cache and idle <= (parent.lifetime or idle) and quotes_most and parent.warm
