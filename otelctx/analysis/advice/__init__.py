"""What else would save money, worked out from the user's own calls. Pure: traffic in, advice out."""

from collections.abc import Iterable, Sequence

from otelctx.analysis.advice import lifetime, symptoms, trimming
from otelctx.analysis.advice.estimate import Advice
from otelctx.records.stored import Traffic

__all__ = ["Advice", "advise", "highlights"]

ADVISERS = (
    lifetime.five_minutes_or_an_hour,
    trimming.unused_tools,
    trimming.old_tool_results,
    trimming.full_early,
    trimming.past_compact_line,
    symptoms.never_read,
    symptoms.rewritten_every_turn,
    symptoms.unmarked_tail,
    symptoms.spike_on_resume,
)
# Where a problem counts the same waste, these add nothing to its fix.
_RESTATING = ("never_read", "rewritten_every_turn", "unmarked_tail")


def advise(traffic: Iterable[Traffic]) -> list[Advice]:
    """The largest saving first, and "stay as you are" last. Savings may overlap, so they do not add up."""
    found = [advice for one in traffic if one.calls for adviser in ADVISERS if (advice := adviser(one))]
    return sorted(found, key=lambda advice: (not advice.change, -(advice.saving_usd or 0), -advice.tokens))


def highlights(ranked: Sequence[Advice]) -> list[Advice]:
    """For a short list beside the problems: the best of each change, or else one "stay as you are"."""
    best: dict[str, Advice] = {}
    for advice in ranked:
        if advice.change and not (advice.in_waste and advice.kind in _RESTATING):
            best.setdefault(advice.title, advice)
    return list(best.values()) or [advice for advice in ranked if not advice.change][:1]
