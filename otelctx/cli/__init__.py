"""The `otelctx` command. Each module here is one subcommand, and imports what it needs only when it runs."""

import atexit
import gc

import click

from otelctx.cli import compare, dashboard, demo, explain, ignore, import_, prune, report, run, serve, statusline

_MODULES = demo, report, explain, dashboard, compare, ignore, import_, run, statusline, serve, prune


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order that a newcomer needs them

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise SystemExit(130) from None  # click would exit with 1, which means that --fail-on matched


app = _Commands(
    commands=[module.command for module in _MODULES],
    help="Why your agent's prompt cache missed, where, what it cost and how to fix it.",
)
click.version_option(package_name="otelctx", message="%(prog)s %(version)s")(app)


def main() -> None:
    # Or a tenth of a short command's time goes on looking for cycles, as it loads and as it exits.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    app(prog_name="otelctx")
