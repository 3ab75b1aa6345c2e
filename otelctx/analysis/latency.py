"""How much longer a call waits for each token that is not read from the cache, learnt from the user's own calls.

    uncached tokens   200    300    9,000   9,400        a line through these rises by
    first token       0.5 s  0.6 s  1.4 s   1.5 s        0.1 ms a token

The length of the reply is always allowed for: it is most of the wait where calls are not streamed, and a model may
reason before its first chunk. The length of the whole prompt is allowed for where it matters, since a prompt that is
read must still be sent. A slope that chance could explain is no figure.
"""

from collections.abc import Callable, Iterable, Sequence
from math import inf, sqrt
from operator import mul
from statistics import median
from typing import NamedTuple

from msgspec import Struct

FEWEST_CALLS = 10
EVIDENT = 4  # standard errors, so that a figure is seldom out by half
DIFFERENT = 2  # standard errors between two slopes
MOST_SAY = 0.6  # of one call in a slope. A process's first call both misses and is slow for other reasons.
OUTLYING = 3  # times the median error, beyond which a call weighs less: it was queued, or the model was loading
REFITS = 5
CALLS_FOR_P95 = 20

Column = Sequence[float]
Delay = Callable[[str, str], float | None]  # seconds for each uncached token, by model and route


class Timing(NamedTuple):
    first_byte: float | None
    duration: float | None
    uncached: int  # tokens, whether or not they were written
    prompt: int
    output: int


class Wait(Struct, frozen=True):
    """What some misses added."""

    seconds: float
    per_call: float
    partial: bool  # it leaves out calls to a model or route whose delay is unknown

    def times(self, scale: float) -> "Wait":
        """For so many times the calls."""
        return Wait(scale * self.seconds, self.per_call, self.partial)


class Percentiles(Struct, frozen=True):
    """In seconds."""

    median: float
    p95: float | None


class _Slope(NamedTuple):
    value: float
    error: float

    @property
    def evident(self) -> bool:
        return self.value > EVIDENT * self.error


def seconds_per_token(calls: Sequence[Timing]) -> float | None:
    """For one model on one route. Some servers send a first chunk before they read the prompt, so the end may tell."""
    streamed = [(it.first_byte, it) for it in calls if it.first_byte]
    return _learnt(streamed) or _learnt([(it.duration, it) for it in calls if it.duration])


def wait(lost: Iterable[tuple[str, str, int, int]], delay: Delay) -> Wait | None:
    """From tokens and calls, each after their model and route. None if tokens were lost, and none can be timed."""
    seconds, timed, known, unknown = 0.0, 0, False, False
    for model, route, tokens, calls in lost:
        if (per_token := delay(model, route) if tokens else 0) is None:
            unknown = True
        else:
            seconds, timed, known = seconds + tokens * per_token, timed + calls, known or bool(tokens)
    return None if unknown and not known else Wait(seconds, seconds / (timed or 1), unknown)


def together(waits: Sequence[Wait | None]) -> Wait | None:
    known = [it for it in waits if it and it.seconds]
    if not known:
        return next(filter(None, waits), None)
    seconds = sum(it.seconds for it in known)
    per_call = seconds / sum(it.seconds / it.per_call for it in known)
    return Wait(seconds, per_call, any(it is None or it.partial for it in waits))


def percentiles(seconds: Iterable[float | None]) -> Percentiles | None:
    if not (known := sorted(it for it in seconds if it is not None)):
        return None
    return Percentiles(median(known), known[(95 * len(known) - 1) // 100] if len(known) >= CALLS_FOR_P95 else None)


def _learnt(calls: Sequence[tuple[float, Timing]]) -> float | None:
    if len(calls) < FEWEST_CALLS:
        return None
    waits = [seconds for seconds, _ in calls]
    uncached, prompt, output = ([getattr(it, name) for _, it in calls] for name in Timing._fields[2:])
    plain, for_its_size = _slope(waits, uncached, output), _slope(waits, uncached, output, prompt)
    # Where every call misses, the two lengths go together, and what is read is taken to cost no time.
    differs = abs(plain.value - for_its_size.value) > DIFFERENT * for_its_size.error
    if not (slope := for_its_size if differs or for_its_size.evident else plain).evident:
        return None
    # A long prompt's last tokens are its slowest, so the line can promise to save more than the whole wait.
    per_output = _slope(waits, output, uncached)
    before_output = sum(waits) - per_output.value * sum(output) * per_output.evident
    return min(slope.value, before_output / sum(uncached)) if before_output > 0 else None


def _slope(y: Column, x: Column, *allowed_for: Column) -> _Slope:
    """Huber's regression: least squares, again and again, with less weight on the calls that were far out."""
    weights = [1.0] * len(y)
    for _ in range(REFITS):
        roots = [sqrt(it) for it in weights]
        basis: list[Column] = []
        for column in [[1.0] * len(y), *allowed_for, x]:
            weighted = [*map(mul, roots, column)]
            own = _without(weighted, basis)
            if (size := sqrt(_dot(own, own))) > 1e-6 * sqrt(_dot(weighted, weighted)):  # more than rounding
                basis.append([it / size for it in own])
            elif column is x:
                return _Slope(0, inf)
        weighted = [*map(mul, roots, y)]
        left = _without(weighted, basis)
        errors = [abs(it / root) for it, root in zip(left, roots, strict=True)]
        bound = OUTLYING * median(errors)
        weights = [bound / it if it > bound > 0 else 1 for it in errors]
    if max(it * it for it in basis[-1]) > MOST_SAY:
        return _Slope(0, inf)
    # Each call's error is what it would be had the call been left out (HC3), since misses vary more than hits.
    leverages = [_dot(row, row) for row in zip(*basis, strict=True)]
    pulls = [at * it / max(1 - leverage, 1e-12) for at, it, leverage in zip(basis[-1], left, leverages, strict=True)]
    return _Slope(_dot(basis[-1], weighted) / size, sqrt(_dot(pulls, pulls)) / size)


def _without(column: Column, basis: Sequence[Column]) -> Column:
    """What is left of it that the orthonormal `basis` does not explain."""
    for other in basis:
        along = _dot(column, other)
        column = [it - along * theirs for it, theirs in zip(column, other, strict=True)]
    return column


def _dot(a: Column, b: Column) -> float:
    return float(sum(map(mul, a, b)))
