"""`otelctx statusline`."""

import gc
import sys
import time
from contextlib import suppress

import click

SETTING = '"statusLine": {"type": "command", "command": "otelctx statusline", "refreshInterval": 15}'


@click.command("statusline", epilog=f"\b\nAdd this to ~/.claude/settings.json:\n{SETTING}")
@click.pass_context
def command(context: click.Context) -> None:
    """Show the cache's time left in Claude Code's status line.

    It also shows what the next message will cost once the cache has gone, and the cause of the last miss. It writes
    no file.
    """
    if sys.stdin and sys.stdin.isatty():  # a person, and not Claude Code
        click.echo(context.get_help())
        return
    gc.disable()  # the process is gone before a collection could help
    from otelctx.settings import is_disabled, load
    from otelctx.sources.claude_code import status

    with suppress(Exception):  # an error would stand on the user's screen for the whole session
        if not is_disabled() and (line := status.line(sys.stdin.buffer.read(), load(), time.time())):
            click.echo(line.encode())
