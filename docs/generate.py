"""Rewrites what stands between `<!-- generated: NAME -->` and `<!-- end -->` in the manual, from the code.

Run `python -m docs.generate` from the repository's root.
"""

import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import click
from msgspec import Struct
from msgspec.structs import asdict

from otelctx.analysis.causes import CAUSES
from otelctx.analysis.causes.triggers import TRIGGERS
from otelctx.analysis.plan.advice import ADVISERS
from otelctx.analysis.wording import duration
from otelctx.cli import app
from otelctx.export.telemetry import attributes as names
from otelctx.export.telemetry import events, metrics
from otelctx.providers.rules import rules_of
from otelctx.records.exchange import Fault
from otelctx.settings import ModelSettings, Settings
from otelctx.sources.registry import SOURCES

PAGES = sorted(Path(__file__).parent.rglob("*.md"))
GENERATED = re.compile(r"(<!-- generated: (\w+) -->).*?(<!-- end -->)", re.DOTALL)
SAMPLE_MODELS = ("claude-opus-5-5", "claude-sonnet-4-6", "claude-haiku-4-5", "gpt-5.6", "gpt-5", "gpt-4o")
SAMPLE_MODELS += ("gemini-2.5-pro", "gemini-3-pro", "nova-pro")


def table(headings: str, rows: Iterable[Iterable[object]]) -> str:
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in (headings.split(", "), *rows))
    return "\n".join(["", head, "|---" * (head.count("|") - 1) + "|", *body, ""])


def code(*words: object) -> str:
    return ", ".join(f"`{word}`" for word in words)


def fields(struct: Struct) -> list[tuple[str, str, str]]:
    """Each field's name, its default, and the comment on its line, which it must have."""
    comments = dict(re.findall(r"^    (\w+): .*?  # (.+)", inspect.getsource(type(struct)), re.MULTILINE))
    return [
        (code(name), code(repr(default)), comments[name][0].upper() + comments[name][1:])
        for name, default in asdict(struct).items()
    ]


def command(name: str, it: click.Command) -> tuple[str, str, str]:
    arguments = it.collect_usage_pieces(click.Context(it))[1:]
    options = [(each.secondary_opts or each.opts)[0] for each in it.params if isinstance(each, click.Option)]
    return code(" ".join([name, *arguments])), it.get_short_help_str(200), code(*options)


def cache_rules(model: str) -> tuple[str, ...]:
    rules = rules_of(model)
    marker = "In explicit mode" if rules.implicit_marker else "Yes" if rules.needs_marker else "No"
    lifetimes = [duration(it) for it in sorted({rules.lifetime, rules.longest_lifetime} - {None})]
    lifetime = ", up to ".join(lifetimes) or "Not published"
    return code(model), marker, f"{rules.minimum:,}", lifetime, "No" if rules.best_effort else "Yes"


def attributes() -> dict[str, tuple[str, ...]]:
    return {
        "Every span": (*names.CALL.names, *names.USAGE.names, names.ERROR_TYPE),
        "A span with a break": (*names.BREAK.names, names.ALSO),
        f"`{events.CACHE_BREAK}`, with `excerpts`": names.EXCERPT,
        code(events.CONTEXT_PRESSURE): (names.LINE, *names.CONTEXT.names, names.LARGEST_PART),
        code(events.COMPACTION): names.COMPACTION.names,
        code(events.ALERT): names.ALERT.names,
    }


def metric(name: str, it: metrics.Metric) -> tuple[str, ...]:
    who = metrics.WHO if set(metrics.WHO) <= set(it.attributes) else ()
    others = [code(each.removeprefix("otelctx.")) for each in it.attributes if each not in who]
    return code(name), it.type, code(it.unit), ", ".join(["who"] * bool(who) + others), it.description


def pieces() -> dict[str, str]:
    return {
        "advice": code(*(adviser.__name__ for adviser in ADVISERS)),
        "agents": ", ".join(f"{it.name.rpartition(' ')[0]} {' and '.join(it.tested)}" for it in SOURCES if it.tested),
        "attributes": table("On, Attributes", [(on, code(*each)) for on, each in attributes().items()]),
        "causes": table("Cause, Looks like, Fix", [(code(n), it.looks_like, it.fix) for n, it in CAUSES.items()]),
        "commands": table("Command, Does, Options", [command(*each) for each in app.commands.items()]),
        "faults": code(*get_args(Fault)),
        "metrics": table("Metric, Type, Unit, By, Measures", [metric(*each) for each in metrics.METRICS.items()]),
        "models": table("Field, Meaning", [(name, meaning) for name, _, meaning in fields(ModelSettings())]),
        "rules": table("Model, Needs a marker, Minimum tokens, Lifetime, Guaranteed", map(cache_rules, SAMPLE_MODELS)),
        "settings": table("Setting, Default, Meaning", fields(Settings())),
        "triggers": table("Trigger, The miss came just after", [(code(n), it.event) for n, it in TRIGGERS.items()]),
    }


def refreshed(text: str) -> str:
    return GENERATED.sub(lambda found: found[1] + pieces()[found[2]] + found[3], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(refreshed(page.read_text()))
