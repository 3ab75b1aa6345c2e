"""The `otelctx` command. Each module here is one subcommand, and imports what it needs only when it runs."""

from importlib import import_module

import typer

COMMANDS = ("demo", "report", "dashboard", "import_", "run", "prune")


def main() -> None:
    app = typer.Typer(
        help="Why your agent's prompt cache missed, where, what it cost and how to fix it.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for module in COMMANDS:
        # After the agent's name, options are the agent's own.
        parsing = {"allow_interspersed_args": module != "run"}
        app.command(module.rstrip("_"), context_settings=parsing)(import_module(f"otelctx.cli.{module}").command)
    app(prog_name="otelctx")
