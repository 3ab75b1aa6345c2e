"""What else would save money, worked out from the user's own calls. Pure: traffic in, advice out."""

from collections.abc import Iterable

from otelctx.outputs.advice import lifetime, symptoms, trimming
from otelctx.outputs.advice.estimate import Advice
from otelctx.outputs.queries import Traffic

__all__ = ["Advice", "advise"]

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


def advise(traffic: Iterable[Traffic]) -> list[Advice]:
    """The largest saving first, and "stay as you are" last. Savings may overlap, so they do not add up."""
    found = [advice for one in traffic if one.calls for adviser in ADVISERS if (advice := adviser(one))]
    return sorted(found, key=lambda advice: (not advice.change, -(advice.saving_usd or 0), -advice.tokens))
