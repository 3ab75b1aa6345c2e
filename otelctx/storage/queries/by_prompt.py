"""The totals for each template. Only the latest calls are matched to one, and stand for the rest of their release."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

from msgspec.structs import replace

from otelctx.analysis.plan import Locate, Step, fit_templates
from otelctx.records.stored import Recorded
from otelctx.records.templates import Template
from otelctx.storage.queries.amounts import AMOUNT_COLUMNS, Amounts, add, amounts
from otelctx.storage.queries.calls import traffic
from otelctx.storage.queries.scope import Filter, facts
from otelctx.storage.queries.tables import Snapshot
from otelctx.storage.rows import CALL_COLUMNS, call_row

_PROGRAM = ("agent", "model", "release")


def by_prompt(
    db: Snapshot, scope: Filter, steps: Sequence[Step], locate: Locate
) -> tuple[dict[str, Amounts], dict[str, str], bool]:
    """The amounts by name, the name for each call that was matched, and whether those stand for others."""
    latest = traffic(db, replace(scope, tags={}))
    fitted = fit_templates(latest)
    templates = locate([it.template() for it in fitted])
    names, taken = dict[str, str](), Counter[tuple[str, str | None]]()
    for it, template in sorted(zip(fitted, templates, strict=True), key=lambda pair: -pair[1].calls):
        name = _name(template, it.calls)
        taken[name, template.release] += 1
        number = taken[name, template.release]
        names |= {call.id: f"{name} ({number})" if number > 1 else name for call, _ in it.calls}

    samples = defaultdict[tuple[str, ...], dict[str, Amounts]](lambda: defaultdict(Counter))
    for call in (call for one in latest for call in one.calls if scope.has_tags_of(call)):
        row = dict(zip(CALL_COLUMNS, call_row(call, 0), strict=True))
        add(samples[call.agent, call.model, call.release or ""][names.get(call.id, "")], row, steps)

    rows, found, estimated = facts(scope, "release", *AMOUNT_COLUMNS), defaultdict[str, Amounts](Counter), False
    for program, whole in amounts(db, rows, steps, *(it.label(f"its_{it.name}") for it in rows.c[_PROGRAM])).items():
        sample = samples.get(program, {})
        calls = [it["calls"] for it in sample.values()]
        estimated |= any(sample) and sum(calls) < whole["calls"] - whole["refused"] - whole["unmeasured"]
        for key, amount in whole.items() if sample else ():
            weights = [it[key] for it in sample.values()]
            for name, share in zip(sample, _shared_out(amount, weights if sum(weights) else calls), strict=True):
                found[name][key] += share
    return found, names, estimated


def _name(template: Template, calls: Sequence[Recorded]) -> str:
    """By the file that most of its regions come from, or else the line that sends it."""
    files = Counter(place.rpartition(":")[0] for region in template.regions if (place := region.source.place))
    sites = Counter(call.call_site for call, _ in calls if call.call_site)
    return " in ".join([template.agent, *(place for place, _ in (files or sites).most_common(1))])


def _shared_out(amount: int, weights: Sequence[int]) -> Iterator[int]:
    """In whole numbers that add up."""
    ends = (amount * so_far // sum(weights) for so_far in accumulate(weights, initial=0))
    return (end - start for start, end in pairwise(ends))
