"""The `otelctx` command, as a user runs it."""

import json
import os
import subprocess
import sys

OTELCTX = [sys.executable, "-m", "otelctx"]


def otelctx(*arguments, status=0, input="", **variables):
    command = [*OTELCTX, *map(str, arguments)]
    done = subprocess.run(command, input=input, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done


def report(*paths):
    return json.loads(otelctx("report", *paths, "--json").stdout)
