"""A problem's status, from evidence: later calls that would have shown it, and did not.

Here x is a call that broke, and a dot is one that could have:

    xxxxxxxxxx........        resolved: it broke every call, so a few clean ones are enough
    x...x....x........        open: it broke one call in five, so this may be luck
    xxxxxxxxxx                open, however long ago that was: silence is no evidence
    xxxxxxxxxx........x       regressed

Reports fold stored calls through `after_breaks` and `after_clean`, and notices fold live ones.
"""

from collections.abc import Callable

from msgspec.structs import replace

from otelctx.records.findings import Break
from otelctx.records.problems import CallCounts, Fault, Spell, Status
from otelctx.records.stored import StoredCall

FEWEST_CLEAN = 8  # calls that can ever resolve a problem
USUAL_GAPS = 10  # a fault that strikes at random stays away for ten of its mean gaps once in 22,000 times
ASSUMED_CLEAN = 5  # calls added to the gaps seen, since a few breaks in a row say little about the true rate
LONGEST_GAPS = 3  # for a fault that comes in bursts, as a clock's does when its minute turns
REPEATS = 3  # breaks after which a problem is more than an accident, and so can regress
SLOWEST_CYCLE = 2 * 86400  # seconds; a date in a prompt breaks it daily, so a longer quiet was a real fix
SIDE_BY_SIDE = 3600  # seconds; a release that breaks again this soon was running all along, as a canary does
NEW_FOR = 86400  # seconds
MONTH = 30 * 86400
SHORTEST_RATE = 600  # seconds; a rate over less is taken over this, or one short script would cost millions a month
# The kinds of call, narrowest first: after a pause, within a conversation, at the start of one, and any.
_KINDS: tuple[Callable[[CallCounts], int], ...] = (
    lambda n: n.paused,
    lambda n: n.continued,
    lambda n: n.compared - n.continued,
    lambda n: n.compared,
    lambda n: n.calls,
)


def counts_of(call: StoredCall) -> CallCounts:
    reported = call.usage is not None and call.usage.read is not None
    compared = bool(call.losses or (reported and call.reusable_tokens))
    continued = compared and call.link not in (None, "shares_head")
    paused = continued and (call.idle or 0) > (call.terms.lifetime or float("inf"))
    return CallCounts(1, int(compared), int(continued), int(paused))


def faults_of(call: StoredCall) -> list[Fault]:
    """Those that lost tokens come first, in the order of `losses`."""
    faults = [
        Fault(it.problem, it.cause, "reported" if it.reported else "small") for it in call.losses if not it.expected
    ]
    lost = {loss.problem for loss in call.losses}
    others = (other for loss in call.losses for other in loss.also)
    return faults + [Fault(it.problem, it.cause, "hidden") for it in others if it.problem not in lost]


def spell_of(call: StoredCall, broke: Break, at: float) -> Spell:
    """One call's loss."""
    return Spell(
        first=at,
        last=at,
        first_release=call.release,
        last_release=call.release,
        tokens=broke.total_tokens,
        usd=broke.total_usd,
        broken=counts_of(call),
    )


def hidden_causes(call: StoredCall) -> set[str]:
    """Faults that this call may still have, though another was blamed. It is no evidence that they are gone."""
    return {fault.cause for fault in faults_of(call) if fault.shown == "hidden"}


def after_clean(spell: Spell, clean: CallCounts) -> Spell:
    return replace(spell, since=spell.since.plus(clean))


def after_breaks(spell: Spell | None, new: Spell) -> Spell:
    """The spell goes on with `new`, or `new` begins another."""
    if not spell:
        return new
    quiet, same_release = new.first - spell.last, new.first_release == spell.last_release
    longest = CallCounts(*map(max, spell.longest, spell.since))
    repeated = spell.broken.calls >= REPEATS or spell.regressed
    if resolved(spell):
        if not same_release or quiet >= SLOWEST_CYCLE:
            return replace(new, regressed=repeated)
        if repeated and not (new.first_release and quiet < SIDE_BY_SIDE):
            # With no new release, it may never have been fixed. So it must stay away for longer next time.
            return replace(new, regressed=True, longest=longest)
    return replace(
        spell,
        first=min(spell.first, new.first),
        last=max(spell.last, new.last),
        last_release=new.last_release,
        tokens=spell.tokens + new.tokens,
        usd=spell.usd if new.usd is None else (spell.usd or 0) + new.usd,
        broken=spell.broken.plus(new.broken),
        between=spell.between.plus(spell.since).plus(new.between),
        longest=longest,
        since=CallCounts(),
    )


def evidence(spell: Spell) -> tuple[int, int]:
    """How many later calls would have shown the problem, and how many it takes to resolve it.

    Only the narrowest kind of call that every break was counts: an expiry is not cured by calls that never pause.
    """
    kind = next(kind for kind in _KINDS if kind(spell.broken) == spell.broken.calls)
    usual_gap = (kind(spell.between) + ASSUMED_CLEAN) / spell.broken.calls
    return kind(spell.since), max(
        FEWEST_CLEAN, round(USUAL_GAPS * usual_gap), LONGEST_GAPS * max(kind(spell.longest), 0)
    )


def resolved(spell: Spell) -> bool:
    clean, needed = evidence(spell)
    return clean >= needed


def status(spell: Spell, now: float) -> Status:
    """`now` is the time of the agent's latest call."""
    if resolved(spell):
        return "resolved"
    if spell.regressed:
        return "regressed"
    return "new" if now - spell.first < NEW_FOR and spell.first_release == spell.last_release else "ongoing"


def monthly(amount: float, seconds: float) -> float:
    return amount * MONTH / max(seconds, SHORTEST_RATE)
