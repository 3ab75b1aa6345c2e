"""Tests for differences from the parent in the model, route, tools, system prompt, parameters and markers."""

from collections.abc import Iterator, Sequence

from otelctx.analysis.causes.evidence import Evidence, Rank, Suspect
from otelctx.analysis.differences import describe
from otelctx.analysis.request import shared_prefix
from otelctx.analysis.wording import duration, listing
from otelctx.providers.params import ROUTING
from otelctx.records.prompt import Block, Marker

# A clock, a stray space, a shuffled list and a rewording are different faults, even in one block.
_SYSTEM_FAULTS = {"whitespace": "whitespace", "a reordering": "order", None: "wording"}


def model(found: Evidence) -> Iterator[Suspect]:
    parent, call = found.parent, found.call
    if parent.family != call.family:
        names = (parent.model, call.model) if parent.model != call.model else (parent.family, call.family)
        yield Suspect(Rank.CHANGE, "model", "From {} to {}.".format(*names), -2)
    elif parent.model != call.model and parent.route == call.route:
        yield Suspect(Rank.DOUBTFUL, "model", f"From {parent.model} to {call.model}.", -2)


def route(found: Evidence) -> Iterator[Suspect]:
    if found.seen and found.parent.route != found.call.route:
        yield Suspect(Rank.CHANGE, None, f"From {found.parent.route} to {found.call.route}.", -1)
    # Only a best-effort cache depends on the machine, and a new conversation is meant to have a new value.
    if found.seen and found.rules.best_effort and found.link.same_branch:
        old, new = found.old.params, found.new.params
        for name in {**old, **new}:
            if name.startswith(ROUTING) and old.get(name) != new.get(name):
                where = name.removeprefix(ROUTING)
                detail = f"{_param_change(where, old.get(name), new.get(name))} It steers calls to a machine."
                yield Suspect(Rank.DOUBTFUL, where, detail, -1, "routing")


def tools(found: Evidence) -> Iterator[Suspect]:
    if not found.seen:
        return
    old, new = found.old.tools, found.new.tools
    if not (found.shows("markers") or (old and new)):
        return  # a span with no tools may only have left them out
    if (at := _first_difference(old, new)) is not None:
        where = (new[at] if at < len(new) else old[at]).where
        variant, detail = _tool_changes(old, new)
        edited = at < min(len(old), len(new)) and old[at].name == new[at].name
        edit = found.edit(old[at], new[at]) if edited else None
        if edit and variant == "edited":
            detail += f" In {new[at].name}, {describe(edit)}."
        if found.link.hidden:
            detail += f" {static_behind(found)}"
        yield Suspect(Rank.CHANGE, where, detail, at, variant, edit)
    old, new = (tuple(block for block in prompt.aside if block.kind == "tool") for prompt in (found.old, found.new))
    if (at := _first_difference(old, new)) is not None:
        # The providers say that these are outside the prefix, so they are only ever mentioned.
        where = (new[at] if at < len(new) else old[at]).where
        yield Suspect(Rank.HARMLESS, where, f"Deferred tools only. {_tool_changes(old, new)[1]}")


def _first_difference(old: Sequence[Block], new: Sequence[Block]) -> int | None:
    at = shared_prefix(old, new)
    return None if at == len(old) == len(new) else at


def _tool_changes(old: Sequence[Block], new: Sequence[Block]) -> tuple[str, str]:
    before, after = {tool.name: tool for tool in old}, {tool.name: tool for tool in new}
    both = [name for name in after if name in before]
    rewritten = [name for name in both if before[name].digest != after[name].digest]
    moved = [name for name, was in zip(both, (name for name in before if name in after), strict=True) if name != was]
    kinds = (
        ("set", "Added", [name for name in after if name not in before]),
        ("set", "Removed", [name for name in before if name not in after]),
        ("edited", "Edited", [name for name in rewritten if before[name].loose != after[name].loose]),
        ("order", "Reordered", moved),
        ("key_order", "Key order only", [name for name in rewritten if before[name].loose == after[name].loose]),
    )
    present = [(variant, f"{label}: {listing(names)}.") for variant, label, names in kinds if names]
    if not present:
        return "set", "A tool is repeated."
    return present[0][0], " ".join(sentence for _, sentence in present)


def system(found: Evidence) -> Iterator[Suspect]:
    if not found.seen:
        return
    old, new, start = found.old.system, found.new.system, len(found.new.tools)
    if (at := _first_difference(old, new)) is not None:
        if at == len(new) or (at + 1 < len(old) and old[at + 1].digest == new[at].digest):
            yield Suspect(Rank.CHANGE, old[at].where, "The block was removed.", start + at, "rebuilt")
        elif at == len(old) or (at + 1 < len(new) and new[at + 1].digest == old[at].digest):
            yield Suspect(Rank.CHANGE, new[at].where, "The block was added.", start + at, "rebuilt")
        else:
            edit = found.edit(old[at], new[at])
            variant = _SYSTEM_FAULTS.get(edit.looks, "") if edit else ""
            detail = edited(old[at], new[at], found)
            if found.link.hidden:
                variant, detail = "static_behind", static_behind(found)
            yield Suspect(Rank.CHANGE, new[at].where, detail, start + at, variant, edit)
    billing = [[block for block in prompt.aside if block.kind == "billing"] for prompt in (found.old, found.new)]
    if not found.rules.strips_billing and all(billing) and billing[0][0].digest != billing[1][0].digest:
        detail = "Claude Code's billing block changed, and this endpoint may not strip it."
        yield Suspect(Rank.DOUBTFUL, billing[1][0].where, detail, start, "billing")


def edited(old: Block, new: Block, found: Evidence) -> str:
    if edit := found.edit(old, new):
        said = describe(edit)
        return f"{said[0].upper()}{said[1:]}."
    return f"The block changed, from {old.size:,} to {new.size:,} characters."


def static_behind(found: Evidence) -> str:
    tokens = found.tokens_before(0, found.link.hidden)
    return f"About {tokens:,} tokens of static text stand behind text that changes on every call."


def params(found: Evidence) -> Iterator[Suspect]:
    old, new = found.old.params, found.new.params
    starts = {"tools": 0, "system": len(found.new.tools), "messages": found.request.head_length}
    for name in {**old, **new} if bool(found.parent.head) == bool(found.request.head) else ():
        if old.get(name) != new.get(name) and not name.startswith(ROUTING):
            tier = found.rules.voids.get(name)
            stated = found.seen or (name in old and name in new)  # a log may leave out a setting that was sent
            rank = Rank.CHANGE if tier and stated else Rank.DOUBTFUL
            variant = "cache_key" if name == "prompt_cache_key" else ""
            yield Suspect(
                rank, name, _param_change(name, old.get(name), new.get(name)), starts[tier or "messages"], variant
            )
    if found.seen and found.rules.needs_marker and found.link.kind == "continues":
        had, has = (
            any(block.kind == "image" for block in blocks) for blocks in (found.old_history, found.request.history)
        )
        if has and not had:
            detail = "This is the first request with an image, which makes the provider render all messages anew."
            yield Suspect(Rank.DOUBTFUL, found.new.path, detail, starts["messages"], "images")


def _param_change(name: str, old: str | None, new: str | None) -> str:
    if name == "anthropic-beta":
        before, after = (set(filter(None, (value or "").split(","))) for value in (old, new))
        changes = (("added", after - before), ("removed", before - after))
        return " ".join(f"Betas {verb}: {listing(sorted(names))}." for verb, names in changes if names)
    if (old or "").startswith("#") or (new or "").startswith("#"):
        return f"`{name}` {'changed' if old and new else 'was added' if new else 'was removed'}."
    return f"`{name}` went from {old or 'its default'} to {new or 'its default'}."


def markers(found: Evidence) -> Iterator[Suspect]:
    if not (found.seen and found.old.markers and found.new.markers):
        return
    before = {marker.position: marker for marker in found.old.markers}
    pairs = [(before[marker.position], marker) for marker in found.new.markers if marker.position in before]
    for old, new in (*pairs, (found.old.markers[-1], found.new.markers[-1])):
        if (old.lifetime, old.scope) != (new.lifetime, new.scope):
            yield Suspect(Rank.CIRCUMSTANCE, new.where, f"From {_marker(old)} to {_marker(new)}.", new.position)
            return


def _marker(marker: Marker) -> str:
    return f"a lifetime of {duration(marker.lifetime)}" + (f" with {marker.scope} scope" if marker.scope else "")
