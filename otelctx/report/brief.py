"""One problem as Markdown, for a ticket or a coding agent. It holds no text from the traffic, not even an excerpt."""

import re
import shlex
from collections.abc import Iterable, Iterator

from otelctx.analysis.plan import Appraisal
from otelctx.records.problems import SHORT_ID
from otelctx.report import templates, waiting, wording
from otelctx.storage.queries import Problem
from otelctx.text import counted, period, printable

_CODE_OR_SIGN = re.compile(r"(`[^`]+`)(?!`)|([\\`*\[\]<>&~|#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.)")


def brief(problem: Problem, appraisal: Appraisal, paths: Iterable[str] = ()) -> str:
    """`paths` are the files that it was found in, if it is not from the store."""
    template, regions = templates.of_problem(appraisal.templates, problem.id)
    sections = {
        "Evidence": _listed(_evidence(problem)),
        "Template": template and _verbatim(line for line, _ in templates.drawing(template, problem.id)),
        "Source": _verbatim(templates.source_lines(regions)),
        "Steps": "\n".join(_steps(problem, appraisal)),
        "Saving": _text(_saving(problem, appraisal)),
        "Proof": problem.standing.status != "resolved" and _proof(problem, [*paths]),
    }
    parts = [f"## {name}\n\n{text}" for name, text in sections.items() if text]
    return "\n\n".join([f"# {_text(f'{wording.title(problem)}, in {problem.agent}')}", *parts]) + "\n"


def _evidence(problem: Problem) -> Iterator[str]:
    yield f"Problem {problem.id[:SHORT_ID]}, of cause `{problem.cause}`, on {', '.join(problem.models)}."
    yield problem.detail
    seen = period(problem.first_seen, problem.last_seen)
    yield f"Lost {wording.loss(problem.loss)} on {counted(problem.calls, 'call')}{seen and ', '}{seen}."
    if problem.wait:
        yield f"Waiting: {waiting.added(problem.wait)}."
    yield f"Status: {wording.status(problem)}"
    if falls := wording.falls_on(problem):
        yield f"Falls {falls}"
    if problem.call_site:
        yield f"Called from {problem.call_site}."
    if problem.server_reasons:
        yield f"The server said: {', '.join(problem.server_reasons)}."
    for other in problem.also:
        yield f"Also on that call, `{other.cause}`{f' at {other.where}' if other.where else ''}: {other.detail}"


def _steps(problem: Problem, appraisal: Appraisal) -> Iterator[str]:
    """With those that come before its own, which its saving counts on."""
    steps = [it for it in appraisal.plan.steps if problem.agent in it.agents]
    last = max((number for number, step in enumerate(steps, 1) if problem.id in step.problems), default=0)
    if not last:
        yield _text(problem.fix)
    for number, step in enumerate(steps[:last], 1):
        yield f"{number}. **{_text(step.title)}.** {_text(step.how)} This saves {_text(step.summary)}."


def _saving(problem: Problem, appraisal: Appraisal) -> str:
    if saved := problem.standing.fix_saves:
        return f"Its fix has saved {wording.fix_saves(saved)}."
    if problem.standing.status == "resolved":
        return "None is claimed: it was too brief to have a rate, or the bill has not fallen since."
    found = appraisal.saving(problem.id, problem.cause)
    if not found.steps:
        return f"None is known: {found.basis}."
    return f"This problem's share is {wording.saving(appraisal, problem)}."


def _proof(problem: Problem, paths: list[str]) -> str:
    calls = counted(problem.standing.calls_to_resolve, "call")
    how = (
        f"record {calls} that could have shown it into new.jsonl"
        if paths
        else f"let it make {calls} that could have shown it"
    )
    command = ["otelctx", "explain", problem.id[:SHORT_ID], *paths, *["new.jsonl"] * bool(paths)]
    outcome = "Its status must be Resolved. The saving is then given, if the bill shows one."
    return f"After the change, {how}, and run:\n\n{_verbatim([shlex.join(command)])}\n\n{outcome}"


def _listed(items: Iterable[str]) -> str:
    return "\n".join(f"- {_text(item)}" for item in items)


def _verbatim(lines: Iterable[str]) -> str:
    """Indented, since no text can end such a block."""
    return "\n".join(f"    {printable(line)}" for line in lines)


def _text(words: str) -> str:
    """Code spans stay. No other sign acts as Markdown, HTML, a link or a mention."""
    return _CODE_OR_SIGN.sub(lambda found: found[1] or f"\\{found[2]}", printable(words))
