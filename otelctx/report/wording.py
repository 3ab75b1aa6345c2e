"""Sentences that the terminal and the dashboard share."""

from otelctx.storage.queries import BreakTotals, Totals
from otelctx.text import counted, dollars, share

NOTICEABLE = 0.005  # of the tokens; less would not move a whole percentage


def headline(totals: Totals) -> str:
    """The hit rate, the hit rate that was possible, and the dollars between them."""
    ledger, actual, possible = totals.ledger, totals.hit_rate, totals.possible_hit_rate
    if actual is None or possible is None:
        return "Hit rate unknown: cache reads are not reported."
    partly = totals.unmeasured or totals.unreported_tokens
    rate = f"Hit rate {share(actual)}{' on the calls that report their reads' if partly else ''}"
    floor = "at least " if totals.untraced_tokens > NOTICEABLE * totals.prompt_tokens else ""
    if not ledger.lost:
        return f"{rate}. What was possible is unknown." if floor else f"{rate}, which is all that was possible."
    gap = f"{ledger.lost:,} tokens (price unknown)" if ledger.lost_usd is None else dollars(ledger.lost_usd)
    unpriced = "at least " if totals.unpriced and ledger.lost_usd is not None else ""
    return f"{rate}, where {floor}{share(possible)} was possible. The gap cost {unpriced}{gap}."


def unjudged(totals: Totals) -> list[str]:
    """What could not be judged, and how to get it judged."""
    found = []
    if totals.unmeasured:
        found.append(
            f"{counted(totals.unmeasured, 'call')} had no usage in the response. Read each stream to its end, and on "
            "Chat Completions set `include_usage` in `stream_options`."
        )
    if totals.unreported_tokens:
        found.append(
            f"Cache reads are not reported for {share(totals.unreported_tokens / totals.prompt_tokens)} of prompt "
            "tokens. Have the server or gateway report them, as `--enable-prompt-tokens-details` does in vLLM."
        )
    if totals.untraced_tokens > NOTICEABLE * totals.prompt_tokens:
        found.append(
            f"{share(totals.untraced_tokens / totals.prompt_tokens)} of prompt tokens follow calls that were not seen. "
            "Record each conversation from its start, with times, and send every host's calls to one place."
        )
    return found


def loss(totals: BreakTotals) -> str:
    if totals.usd is None:
        return f"{totals.tokens:,} tokens (price unknown)"
    return f"{'at least ' if totals.unpriced else ''}{dollars(totals.usd)} ({totals.tokens:,} tokens)"
