"""Other processes that use a store."""

import subprocess
import sys
import textwrap

from tests.support.needs import ROOT

PRELUDE = """
import os, sys, pathlib
from otelctx.storage import Store, StoreError
from tests.support.results import *
store = Store(pathlib.Path(sys.argv[1]))
"""


def start(code, *args):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, args)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(code, *args):
    with start(code, *args) as child:
        out = child.communicate(timeout=120)[0]
    assert child.returncode == 0
    return out


def release(writers):
    """Let writers go all at once, when each has printed a line and is waiting for one."""
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
