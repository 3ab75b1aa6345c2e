"""Ways to send the same calls differently. Each takes the steps of a replay, and gives new ones."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from math import inf

from msgspec.structs import replace

from otelctx.analysis.replay import Mark, Step, tokens_at
from otelctx.analysis.reusable import FRAMING

Steps = list[Step]
Fix = Callable[[Steps], Steps]
Cut = tuple[int, int]  # where tokens are taken out of a prompt, and how many; fewer than none puts them in

GROWTH = 2  # times its present length, that a history which is no longer edited may reach before it is cut back
KEPT_SHARE = 0.2  # of a history, left after a compaction
SUMMARY_SHARE = 0.02  # of a context, that a summariser writes

_NO_CUT = (0, 0)


def applied(steps: Steps, fixes: Iterable[Fix]) -> Steps:
    return reduce(lambda steps, fix: fix(steps), fixes, steps)


def unblocked(steps: Steps, cause: str, calls: Collection[str]) -> Steps:
    """The cause no longer stops these calls from reading."""
    return [
        replace(step, barriers={name: at for name, at in step.barriers.items() if name != cause})
        if cause in step.barriers and step.id in calls
        else step
        for step in steps
    ]


def with_lifetimes(steps: Steps, head: float, history: float) -> Steps:
    """Markers on the tools and system prompt get one lifetime, and the rest another."""
    changed, before = [], -inf
    for step in steps:
        marks = tuple([Mark(at, head if _in_head(step, at) else history) for at, _ in step.marks])
        # What the model cannot explain was kept warm by some other call, so it needs a call within the lifetime.
        unused = step.time - before >= (head if step.floor <= step.head + FRAMING else history)
        lapsed = unused and any(new.lifetime < old.lifetime for new, old in zip(marks, step.marks, strict=True))
        changed.append(replace(step, marks=marks, floor=0 if lapsed else step.floor))
        before = step.time
    return changed


def _in_head(step: Step, tokens: int) -> bool:
    layout = step.call.layout
    # The last marker's place comes from the usage, and may be beyond the estimate of where the head ends.
    marks_head = layout and layout.markers and layout.markers[-1] <= layout.head
    return tokens <= step.head or bool(marks_head and tokens < step.prompt and tokens == step.marks[-1].tokens)


def marked(steps: Steps, places: Callable[[Step], Iterable[int]]) -> Steps:
    """Each call has its markers at these places. A new marker lasts as long as the next, or the default."""

    def moved(step: Step) -> Step:
        default = step.call.terms.lifetime or inf
        marks = tuple(
            Mark(at, next((mark.lifetime for mark in step.marks if mark.tokens >= at), default))
            for at in sorted({*places(step)} - {0})
        )
        return replace(step, marks=marks, floor=min(step.floor, marks[-1].tokens) if marks else 0)

    return [step if step.automatic else moved(step) for step in steps]


def marked_to_the_end(steps: Steps) -> Steps:
    return marked(steps, lambda step: [*([mark.tokens for mark in step.marks] or [step.head]), step.prompt])


def marked_where_shared(steps: Steps) -> Steps:
    """Calls that share a start and then go their own ways mark that start, and nothing after it."""
    by_id = {step.id: step for step in steps}
    shared: defaultdict[int, list[int]] = defaultdict(list)
    later_turns: defaultdict[int, int] = defaultdict(int)  # by head: how many more there are than openings
    for step in steps:
        later_turns[step.call.head] += 1 if step.call.link in ("continues", "rewinds", "compacts") else -1
        if step.parent and step.call.link == "shares_head":
            for head in {step.call.head, by_id[step.parent].call.head}:
                shared[head].append(step.shared)
    ends = {head: min(lengths) for head, lengths in shared.items()}

    def places(step: Step) -> list[int]:
        present, end = [mark.tokens for mark in step.marks], min(ends.get(step.call.head, 0), step.prompt)
        if later_turns[step.call.head] >= 0 or not step.call.layout:
            return present
        return [*(at for at in present if at < end - FRAMING), end]

    return marked(steps, places)


def marked_before_passing(steps: Steps, calls: Collection[str]) -> Steps:
    """The parents of these calls ended with content that was not sent again. It now follows the last marker."""
    by_id, passing = {step.id: step for step in steps}, {}
    for step in steps:
        if step.id in calls and step.parent:
            passing[step.parent] = passing[step.id] = max(by_id[step.parent].prompt - _inherited(step), 0)

    def places(step: Step) -> list[int]:
        end = step.prompt - passing.get(step.id, 0)
        return [min(mark.tokens, end) for mark in step.marks]

    return marked(steps, places)


def unmarked(steps: Steps) -> Steps:
    return marked(steps, lambda step: [])


def _inherited(step: Step) -> int:
    """The tokens before the model's last turn, as the call was really sent."""
    return tokens_at(step, step.call.layout.newest) if step.call.layout else step.shared


def appended(steps: Steps, calls: Collection[str]) -> Steps:
    """These calls leave their parent's history as it was, and add their newest turn to it."""
    by_id, cuts, cut_back = {step.id: step for step in steps}, dict[str | None, Cut](), {}
    for step in steps:
        if not step.parent or step.call.link != "continues":
            continue
        kept = -cuts.get(step.parent, _NO_CUT)[1]
        if step.id in calls:
            kept += by_id[step.parent].prompt - _inherited(step)
        if kept > (GROWTH - 1) * (step.prompt - step.head):
            cut_back[step.id] = step.head
        else:
            cuts[step.id] = (step.head, -kept)
    return resized(steps, cuts, cut_back)


def continued(steps: Steps, calls: Collection[str]) -> Steps:
    """These side calls send their parent's request again, in place of a copy of its history as one text."""
    by_id = {step.id: step for step in steps}

    def changed(step: Step, parent: Step) -> Step:
        return replace(step, prompt=max(step.prompt, parent.prompt), shared=parent.prompt, marks=parent.marks)

    return [changed(step, by_id[step.parent]) if step.id in calls and step.parent else step for step in steps]


def resized(steps: Steps, cuts: Mapping[str | None, Cut], rewritten: Mapping[str, int] = {}) -> Steps:
    """Prompts change in length. `rewritten` gives the place from which a call now differs from its parent."""

    def moved(at: int, cut: Cut) -> int:
        start, tokens = cut
        return at if at <= start else max(at - tokens, start)

    def changed(step: Step) -> Step:
        own, parents = cuts.get(step.id, _NO_CUT), cuts.get(step.parent, _NO_CUT)
        shared, floor = moved(step.shared, parents), moved(step.floor, own)
        if step.id in rewritten:
            shared, floor = min(shared, rewritten[step.id]), min(floor, rewritten[step.id])
        return replace(
            step,
            prompt=moved(step.prompt, own),
            tools=moved(step.tools, own),
            head=moved(step.head, own),
            marks=tuple(Mark(moved(at, own), lifetime) for at, lifetime in step.marks),
            shared=shared,
            barriers={cause: moved(at, parents) for cause, at in step.barriers.items()},
            floor=floor,
        )

    return [changed(step) if step.id in cuts or step.parent in cuts or step.id in rewritten else step for step in steps]


def compacted(steps: Steps, due: Callable[[Step, int], bool]) -> Steps:
    """Compact straight after the parent of each call that is due, given the parent's length."""
    by_id, cuts, after = {step.id: step for step in steps}, dict[str | None, Cut](), []
    for step in steps:
        if step.parent and step.call.link == "continues":
            parent, (_, gone) = by_id[step.parent], cuts.get(step.parent, _NO_CUT)
            if due(step, parent.prompt - gone):
                gone += round((1 - KEPT_SHARE) * (parent.prompt - gone - parent.head))
                after.append(step)
            cuts[step.id] = (step.head, gone)
    changed, parents = [], {step.parent for step in after}
    for step in resized(steps, cuts, {step.id: step.head for step in after}):
        changed.append(step)
        if step.id in parents:
            output = round(SUMMARY_SHARE * step.prompt)
            changed.append(replace(step, id=f"summary of {step.id}", parent=step.id, shared=step.prompt, output=output))
    return changed
