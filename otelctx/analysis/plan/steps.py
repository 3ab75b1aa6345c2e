"""The steps that stop one program paying twice for the same text, best first.

Every fix that the calls suggest is tried together with all the others, and one that adds nothing is dropped. The rest
are taken in turn, each for what it adds to those before it, so their savings sum. A step that makes a later one pay
better than itself is joined to it.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.plan import layout, recipes, rewrites
from otelctx.analysis.plan.replay import Billed, Draft, Replay, cost
from otelctx.analysis.plan.rewrites import Rewrite
from otelctx.analysis.problems.status import faults_of
from otelctx.analysis.templates.regions import Fitted
from otelctx.records.findings import Break

WORTH = 0.01  # of the cost of the prompts; a step that saves less is not worth anyone's time
PATTERN = 3  # calls, before a change of settings or a diagnosis of the server is more than chance
MOST_FIXES = 8  # of the costliest problems
# Edits to the history that also change its length, so that undoing them does too.
RESIZING = ("slid", "thinking", "image", "live", "edited", "restored", "cleared")
_BY_LAYOUT = ("no_marker", "marker_misplaced", "ttl_expired")
_REWRITES = {
    "params_changed": rewrites.same_settings,
    "route_changed": rewrites.same_settings,
    "concurrent_write": rewrites.one_at_a_time,
    "lookback_exceeded": rewrites.looking_far_back,
}


class Fix(NamedTuple):
    title: str
    how: str
    problems: tuple[str, ...]
    rewrite: Rewrite | None = None  # of what is sent
    adjust: Rewrite | None = None  # of caps and floors alone, which needs no new replay


class Saved(NamedTuple):
    fixes: list[Fix]
    cost: float
    tokens: int  # that are read, or are no longer written
    problems: list[str]  # on whose calls more is read


def plan(replay: Replay, templates: Mapping[str, Fitted], closed: Container[str]) -> tuple[list[Saved], list[Billed]]:
    """With the calls as they would then be billed. `closed` problems are left as they are."""
    faults = _faults(replay, closed)
    fixes = [*_of_tools(templates, faults, closed), *_of_problems(replay, templates, faults)][:MOST_FIXES]
    fixes += _of_layout(replay, _rewritten(replay.drafts, fixes), templates, faults, closed)

    @cache
    def served(chosen: frozenset[int]) -> tuple[list[Draft], list[Billed]]:
        drafts = _rewritten(replay.drafts, [fixes[n]._replace(adjust=None) for n in sorted(chosen)])
        return drafts, replay.serve(drafts)

    @cache
    def billed(chosen: frozenset[int]) -> list[Billed]:
        drafts, calls = served(frozenset(n for n in chosen if fixes[n].rewrite))
        return replay.held(_rewritten(drafts, [fixes[n]._replace(rewrite=None) for n in chosen]), calls)

    price = cache(lambda chosen: cost(billed(chosen)))
    chosen, done = frozenset(range(len(fixes))), frozenset[int]()
    least = WORTH * price(done)
    while (
        chosen and price(chosen - {(spare := min(chosen, key=lambda n: price(chosen - {n})))}) < price(chosen) + least
    ):
        chosen -= {spare}
    turns = [done]
    while done != chosen:
        turns.append(done := done | {min(chosen - done, key=lambda n: price(done | {n}))})
        while len(turns) > 2 and price(turns[-3]) - price(turns[-2]) < max(price(turns[-2]) - price(done), least):
            del turns[-2]
    steps = [_saved([fixes[n] for n in sorted(new - old)], billed(old), billed(new)) for old, new in pairwise(turns)]
    return ([], billed(frozenset())) if price(done) > price(frozenset()) - least else (steps, billed(done))


def _rewritten(drafts: Sequence[Draft], fixes: Sequence[Fix]) -> list[Draft]:
    for rewrite in filter(None, [each for fix in fixes for each in (fix.rewrite, fix.adjust)]):
        drafts = rewrite(drafts)
    return list(drafts)


def _saved(fixes: list[Fix], before: Sequence[Billed], after: Sequence[Billed]) -> Saved:
    pairs = [*zip(before, after, strict=True)]
    read = sum([(old.prompt - old.read) - (new.prompt - new.read) for old, new in pairs])
    written = sum([max(old.stored - old.read, 0) - max(new.stored - new.read, 0) for old, new in pairs])
    helped = {fault.problem for old, new in pairs if new.read > old.read for fault in faults_of(old.call)}
    problems = dict.fromkeys(problem for fix in fixes for problem in fix.problems if problem in helped)
    return Saved(fixes, cost(before) - cost(after), max(read, written, 0), [*problems])


def _faults(replay: Replay, closed: Container[str]) -> dict[str, list[tuple[Draft, Break]]]:
    """The open problems, costliest first. One that was hidden on a call counts there too, with nothing lost."""
    found = defaultdict(list)
    for draft in replay.drafts:
        for loss in draft.call.losses:
            lost = {each.problem for each in draft.call.losses}
            for each in loss.changes:
                own = each is loss or not (each.problem in lost or CAUSES[each.cause].expected)
                if own and not (each.expected or each.problem in closed):
                    found[each.problem].append((draft, each))
    return dict(sorted(found.items(), key=lambda item: -sum([loss.lost_tokens for _, loss in item[1]])))


def _with_cause(faults: Mapping[str, list[tuple[Draft, Break]]], *causes: str) -> tuple[str, ...]:
    return tuple(problem for problem, [(_, loss), *_] in faults.items() if loss.cause in causes)


def _of_tools(
    templates: Mapping[str, Fitted], faults: Mapping[str, list[tuple[Draft, Break]]], closed: Container[str]
) -> Iterator[Fix]:
    fitted = [
        it for it in dict.fromkeys(templates.values()) if it.calls[-1].call.framework not in recipes.CODING_AGENTS
    ]
    regions = [it.region for template in fitted for it in template.varying if it.section == "tools"]
    if not regions or any(problem in closed for region in regions for problem in region.problems):
        return
    sentences = []
    for region in regions[: recipes.LISTED_REGIONS]:
        source = f" ({region.source.place})" if region.source.place else ""
        if "[" in region.where:
            sentences.append(f"Take {recipes.named(region)} out of the tool, and say it in the newest message.")
        elif region.looks:
            sentences.append(f"Sort the tools by name before sending them{source}.")
        else:
            sentences.append(f"Send every tool on every call, sorted by name{source}, and express modes in messages.")
    problems = tuple(dict.fromkeys(problem for region in regions for problem in region.problems))
    rewrite = partial(rewrites.same_tools, templates=templates)
    yield Fix("Send the same tools every time", " ".join(dict.fromkeys(sentences)), problems, rewrite)


def _of_problems(
    replay: Replay, templates: Mapping[str, Fitted], faults: Mapping[str, list[tuple[Draft, Break]]]
) -> Iterator[Fix]:
    """Those that no region of a template accounts for."""
    fitted = [it for it in {*templates.values()} if it.calls[-1].call.framework not in recipes.CODING_AGENTS]
    movable = [it for own in fitted for it in own.varying if it.section != "opening" or not own.opening_changes]
    in_regions = {problem for it in movable for problem in it.region.problems}
    for problem, shown in faults.items():
        draft, loss = shown[-1]
        cause, calls = CAUSES[loss.cause], {draft.call.id for draft, _ in shown}
        if cause.unplanned or loss.by_server or loss.cause in _BY_LAYOUT or (draft.sent and problem in in_regions):
            continue
        diagnosed = next((it for _, it in reversed(shown) if it.variant), loss) if loss.cause == "server_side" else loss
        fix = Fix(cause.step, diagnosed.fix or cause.fix_for(loss.cause, loss.variant, None, True), (problem,))
        if loss.cause == "server_side":
            yield from [fix._replace(adjust=rewrites.uncapped)] * (len(shown) >= PATTERN)
        elif draft.sent and loss.cause in ("history_changed", "context_edit") and loss.variant in RESIZING:
            yield fix._replace(rewrite=partial(rewrites.appended, edited=calls))
        elif draft.sent and loss.variant == "flattened":
            yield fix._replace(rewrite=partial(rewrites.continued, calls=calls))
        else:
            rewrite = _REWRITES.get(loss.cause) if draft.sent else None
            lifted = not rewrite or any(draft.cap < loss.reusable_tokens for draft, loss in shown)
            yield fix._replace(
                rewrite=rewrite, adjust=partial(rewrites.read_in_full, problem=problem) if lifted else None
            )


def _of_layout(
    replay: Replay,
    drafts: list[Draft],
    templates: Mapping[str, Fitted],
    faults: Mapping[str, list[tuple[Draft, Break]]],
    closed: Container[str],
) -> list[Fix]:
    """The simplest change of text, markers or lifetimes that is nearly as good as any."""
    terms, framework, options = replay.terms, drafts[-1].call.framework, list[Fix]()
    problems = _with_cause(faults, *_BY_LAYOUT)
    accepted = {loss.cause for it in drafts for loss in it.call.losses if loss.problem in closed}
    if (len(drafts) < PATTERN and not faults) or accepted.intersection(_BY_LAYOUT):
        return []
    short, long = terms.lifetime or 0, terms.longest_lifetime or 0
    editable = framework not in recipes.CODING_AGENTS and any(draft.sent for draft in drafts)
    for head, history in ((short, short), (long, long), (long, short))[: 2 + editable] if short < long else ():
        title, how = recipes.lasting(head, history, terms, framework)
        if how and not replay.automatic:
            rewrite = partial(rewrites.lasting, head=head, history=history)
            options.append(Fix(title, how, _with_cause(faults, "ttl_expired"), rewrite))
    if editable:
        fitted = dict.fromkeys(templates.values())
        left = {it for it in fitted if any(id in closed for each in it.varying for id in each.region.problems)}
        free = {call: template for call, template in templates.items() if template not in left}
        best = layout.best(replay, drafts, free)
        moves = [move for it in fitted if it not in left and best.kept for move in layout.moves(it, best.kept)]
        # Releases have templates of their own, with the same regions.
        regions = {recipes.named(it.region): (it.region, place) for it, place in moves}
        sentences = recipes.moving([*regions.values()]) + recipes.marking(best.lifetimes, terms) * (
            not replay.automatic
        )
        problems += tuple(dict.fromkeys(id for it, _ in moves for id in it.region.problems))
        title = (
            "Put the text that changes last"
            if moves
            else "Move the cache markers"
            if best.lifetimes
            else "Drop the markers"
        )
        if sentences:
            options.append(
                Fix(title, " ".join(sentences), problems, partial(layout.applied, templates=free, layout=best))
            )
    prices = [cost(replay.bill(_rewritten(drafts, [fix]))) for fix in options]
    return [fix for fix, price in zip(options, prices, strict=True) if price <= min(prices) * (1 + WORTH)][:1]
