"""Sentences that the terminal and the dashboard share."""

from collections import Counter

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.causes.triggers import TRIGGERS
from otelctx.analysis.plan import Appraisal, Plan
from otelctx.analysis.problems.verdict import MOST_UNJUDGED
from otelctx.analysis.window.budget import SOURCES
from otelctx.analysis.wording import listing
from otelctx.records.events import Alert
from otelctx.records.findings import Lines
from otelctx.records.tags import LIMITS
from otelctx.storage.queries import (
    BreakTotals,
    ConversationSummary,
    FixSaving,
    Headline,
    HostStatus,
    Overview,
    Problem,
    Totals,
)
from otelctx.text import counted, dollars, period, share, when

NOTICEABLE = 0.005  # of the tokens; less would not move a whole percentage
MUCH_REBUILT = 0.1  # of the tokens; beyond this, compactions and deploys are what holds the hit rate down

HEALTH = {
    "dropped": "dropped because the queue was full (OTELCTX_MAX_QUEUE_BYTES), or by a relay",
    "oversized": "too large to analyse (OTELCTX_MAX_BODY_BYTES), or to send",
    "failed": "met a fault in otelctx, which the agent's log names",
    "unstored": "could not be written to the store",
    "other_key": "could not be compared with others: the hash key changed, or differs between hosts (OTELCTX_HASH_KEY)",
}


def bill(totals: Totals, appraisal: Appraisal) -> str:
    """What was spent, and how much of it need not be."""
    calls, plan = counted(totals.calls, "call"), appraisal.plan
    floor = "At least " * bool(totals.unpriced + totals.unmeasured)
    spent = f"{calls}, cost unknown." if totals.cost_usd is None else f"{floor}{dollars(totals.cost_usd)} for {calls}."
    if plan.saving_usd and totals.cost_usd:
        return f"{spent} The plan saves about {dollars(plan.saving_usd)} ({share(plan.saving_usd / totals.cost_usd)})."
    if plan.steps:
        return f"{spent} The plan has about {counted(sum(it.tokens for it in plan.steps), 'more token')} read."
    if best := next((it.saving_usd for it in appraisal.advice), None):
        return f"{spent} The best advice saves about {dollars(best)}."
    return spent


def hit_rate(totals: Totals, plan: Plan) -> str:
    """And the hit rate that was possible."""
    if totals.hit_rate is None:
        return "Hit rate unknown: cache reads are not reported."
    partly = " on the calls that report their reads" * bool(totals.unmeasured or totals.unreported_tokens)
    rate, possible = f"Hit rate {share(totals.hit_rate)}{partly}", possible_hit_rate(totals)
    if totals.ledger.lost and possible != share(totals.hit_rate):
        return f"{rate}, where {possible} was possible."
    if plan.steps:
        return f"{rate}."
    if totals.untraced_tokens > MOST_UNJUDGED * totals.prompt_tokens:
        return f"{rate}. What was possible is unknown."
    return f"{rate}, which is {'nearly ' * bool(totals.ledger.lost)}all that was possible{_provisos(totals)}."


def plan_heading(plan: Plan) -> str:
    steps = counted(len(plan.steps), "step")
    monthly = per_month(plan.saving_per_month_usd) if plan.saving_per_month_usd else ""
    return f"Plan: {steps}, to save about {dollars(plan.saving_usd)}{monthly}" if plan.saving_usd else f"Plan: {steps}"


def per_month(usd: float | None) -> str:
    """Follows an amount."""
    if usd is None:
        return " (a month's worth is unknown: it takes a day of calls, or --calls-per-month)"
    return f", or {dollars(usd)} a month"


def saving(appraisal: Appraisal, *problems: Problem) -> str:
    """Their share of the plan."""
    found = [appraisal.saving(problem.id, problem.cause) for problem in problems]
    if not (step := next(filter(None, (appraisal.step_for(problem.id) for problem in problems)), None)):
        return f"nothing that is known: {found[0].basis}"
    tokens, usd = sum(it.tokens or 0 for it in found), sum(it.usd or 0 for it in found)
    amount = counted(tokens, "token") if step.saving_usd is None else dollars(usd)
    return f"about {amount}, with step {appraisal.plan.steps.index(step) + 1} of the plan"


def possible_hit_rate(totals: Totals) -> str:
    if totals.possible_hit_rate is None:
        return "unknown"
    return f"{'at least ' if _untraced(totals) else ''}{share(totals.possible_hit_rate)}"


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
            "tokens. Have the server or gateway report them, as --enable-prompt-tokens-details does in vLLM."
        )
    if _untraced(totals):
        found.append(
            f"{share(totals.untraced_tokens / totals.prompt_tokens)} of prompt tokens follow calls that were not seen. "
            "Record each conversation from its start, with times, and send every host's calls to one place."
        )
    return found


def not_measured(overview: Overview) -> list[str]:
    totals = overview.totals
    models = ", ".join(overview.unpriced_models)
    how = "Give prices in OTELCTX_MODELS, or name a gateway's provider in OTELCTX_HOSTS"
    gaps = {
        "refused by the provider": totals.refused,
        f"with no price, left out of the spend: {models}. {how}": totals.unpriced,
        **{text: overview.health.get(what, 0) for what, text in HEALTH.items()},
    }
    lines = [f"{counted(n, 'call')} {text}." for text, n in gaps.items() if n]
    if totals.dropped_tags:
        lines.append(f"{counted(totals.dropped_tags, 'tag')} left out: {LIMITS}.")
    if unreadable := overview.health.get("unreadable"):
        lines.append(f"Skipped as damaged lines or unreadable requests: {unreadable:,}.")
    if batches := overview.health.get("batched"):
        lines.append(f"{batches:,} batch{'es' * (batches > 1)} went unseen. A batch's calls are in no figure here.")
    if bypassed := overview.health.get("bypassed"):
        lines.append(f"{counted(bypassed, 'call')} or more went unseen, by a route that the agent's log names.")
    if totals.from_transcripts and totals.waste.breaks:
        lines.append(
            "Agents' logs lack the system prompt and tools. Try: otelctx run -- claude (or codex, gemini, opencode)"
        )
    return lines


def window(lines: Lines) -> str:
    learnt = " The compact line is where this agent last compacted." if lines.learnt else ""
    return f"The window of {lines.window:,} comes from {SOURCES[lines.source]}.{learnt}"


def session(found: ConversationSummary) -> str:
    """What a person knows a coding agent's session by. It is empty for any other conversation."""
    if not (label := found.session):
        return ""
    place = f"{label.project} on {label.branch}" if label.branch else label.project
    return f"{place}, started {when(found.first)} in {label.program} {', '.join(found.releases)}".rstrip()


def loss(totals: BreakTotals) -> str:
    if totals.usd is None:
        return f"{totals.tokens:,} tokens (price unknown)"
    return f"{'at least ' if totals.unpriced else ''}{dollars(totals.usd)} ({totals.tokens:,} tokens)"


def cause_title(problem: Headline) -> str:
    return CAUSES[problem.cause].title if problem.cause in CAUSES else "Cache break"


def title(problem: Headline) -> str:
    after = f" after {TRIGGERS[problem.trigger].event}" if problem.trigger in TRIGGERS else ""
    return cause_title(problem) + (f" at {problem.where}" if problem.where else after)


def falls_on(problem: Problem) -> str:
    return "; ".join(f"{share(it.share)} on {it.tag} {listing(it.values)}" for it in problem.falls_on)


def status(problem: Problem) -> str:
    """The status, with the releases and the evidence behind it."""
    standing, first, last = problem.standing, problem.first_release, problem.last_release
    if ignore := standing.ignore:
        until = f" until {when(ignore.until)}" if ignore.until else ""
        return f"Ignored{'' if ignore.id else ' in otelctx.toml'}{until}{ignore.reason and ': '}{ignore.reason or '.'}"
    words = standing.status.capitalize()
    if standing.status == "regressed":
        words += f" in {standing.regressed_in}" if standing.regressed_in else f" at {when(standing.regressed_at)}"
    later = counted(standing.clean_calls, "later call") + " after such an event" * bool(problem.trigger)
    sentences = [words]
    if standing.status == "resolved":
        sentences = [f"{words}: {later} would have shown it, and did not"]
    elif 2 * standing.clean_calls >= standing.calls_to_resolve:
        sentences.append(f"It may be gone: {later} did not show it, and {standing.calls_to_resolve:,} would resolve it")
    elif standing.hidden_calls >= standing.calls_to_resolve and not standing.clean_calls:
        sentences.append(f"Another problem may hide it on {counted(standing.hidden_calls, 'later call')}")
    if first != last:
        sentences.append(f"Seen from release {first or 'unknown'} to {last or 'unknown'}")
    elif first and first != standing.regressed_in:
        sentences.append(f"Seen in release {first}")
    return ". ".join(sentences) + "."


def alert_period(alert: Alert) -> str:
    """Thrash that only timed out was not cured, and did not last until then."""
    if alert.kind == "compaction_thrash" and alert.ended and alert.ended == alert.expires:
        return f"{when(alert.started)}, until the conversation stopped"
    return period(alert.started, alert.ended)


def differing_keys(hosts: list[HostStatus]) -> dict[HostStatus, str]:
    """A name for each host's hash key, in the services that have several."""
    keys = Counter(service for service, _ in {(it.service, it.key_id) for it in hosts if it.key_id})
    return {it: f"{it.key_id:08x}" for it in hosts if it.key_id and keys[it.service] > 1}


def host(status: HostStatus, key: str | None) -> str:
    dropped = f"{counted(status.skipped, 'call')} dropped" if status.skipped else "none dropped"
    name = " on ".join(filter(None, [status.service, status.host]))
    return f"{name}: last reported {when(status.last_seen)}, {dropped}{f', hash key {key}' if key else ''}"


def fix_saves(saving: FixSaving) -> str:
    if saving.usd_per_call is None:
        return f"about {saving.tokens_per_call:,} tokens a call"
    return f"about {dollars(saving.usd_per_call)} a call{per_month(saving.usd_per_month)}"


def _provisos(totals: Totals) -> str:
    rebuilt = totals.ledger.deliberate > MUCH_REBUILT * totals.prompt_tokens
    return ", given its deliberate rebuilds" * rebuilt + ", as far as could be judged" * _untraced(totals)


def _untraced(totals: Totals) -> bool:
    return totals.untraced_tokens > NOTICEABLE * totals.prompt_tokens
