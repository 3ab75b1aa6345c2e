"""`otelctx import` against ccusage 20.0.24, on the same transcripts in the same run.

    npm install --prefix .tools ccusage@20.0.24
    python -m benchmarks.import_speed [--real FOLDER] [--megabytes 250] [--rounds 3] [--ccusage PATH] [--keep FOLDER]

Give `--real` a folder of Claude Code's transcripts: they are copied, with new ids, until there are enough. Otherwise
they are generated, with about 90 calls and 400 lines a megabyte, which is easier. The commands take turns, each first
import into an empty store, and a figure is the median time of the whole command.
"""

import argparse
import json
import math
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.support.transcripts import Session

ROOT = Path(__file__).resolve().parents[1]
OTELCTX = [sys.executable, "-m", "otelctx"]
PROSE = Path(argparse.__file__).read_text() + "naïve → ✓\n"  # source code, so with quotes and line breaks to escape
ID = re.compile(rb'(-[0-9a-f]{12}|"(msg|req|toolu)_[\w-]+)(?=")')  # a UUID's end, or an id that the API gave
EXTRA_USAGE = {"server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0}, "service_tier": "standard"}


def conversation(number: int, project: str, dice: random.Random) -> Session:
    def text(median: int, spread: float = 1.0) -> str:
        length = min(int(median * dice.lognormvariate(0, spread)), 50_000)
        start = dice.randrange(len(PROSE) - length)
        return PROSE[start : start + length]

    common = {"userType": "external", "entrypoint": "cli", "gitBranch": "main", "slug": "quiet-green-river"}
    session = Session(f"{number:08x}-0000-4000-8000-000000000000", 1_780_000_000 + number * 9_000, project, **common)
    session.user(text(300))
    for step in range(int(dice.lognormvariate(4.3, 0.9)) + 1):
        content = [{"type": "thinking", "thinking": text(200), "signature": "A" * 700}] * (dice.random() < 0.45)
        content += [{"type": "text", "text": text(150)}] * (dice.random() < 0.45)
        tool = dice.choice(["Read", "Read", "Bash", "Bash", "Edit", "Grep", "mcp__browser__snapshot"])
        content.append({"type": "tool_use", "id": f"toolu_{number}_{step}", "name": tool, "input": {"a": text(200)}})
        expired = dice.random() < 0.015
        session.clock += 900 if expired else 5
        if expired or dice.random() < 0.1:
            session.user(text(200))
            session.records.append({"type": "last-prompt", "lastPrompt": text(100), "sessionId": session.name})
        id = session.reply(*content, read=0 if expired else None, stop_reason="tool_use", diagnostics=None)
        for record in session.records[-len(content) :]:
            record["requestId"] = id.replace("msg", "req")
            usage = record["message"]["usage"]
            usage |= EXTRA_USAGE | {"iterations": [usage | {"type": "message"}]}
        if dice.random() < 0.7:
            session.add("progress", data={"type": "bash_progress", "output": text(250), "fullOutput": text(250)})
        result = text(1_150, 1.4)
        block = {"type": "tool_result", "tool_use_id": content[-1]["id"], "content": result}
        session.user([block], toolUseResult={"stdout": result, "stderr": "", "interrupted": False})
        if dice.random() < 0.15:
            session.add("attachment", attachment={"type": "edited_text_file", "snippet": text(1_500)})
        if dice.random() < 0.5:
            session.records.append({"type": "permission-mode", "permissionMode": "default", "sessionId": session.name})
        if session.cached > 160_000:
            session.compact(text(6_000, 0.3))
    return session


def generate(folder: Path, megabytes: int) -> None:
    dice, size, number = random.Random(0), 0, 0
    while size < megabytes * 10**6:
        number += 1
        session = conversation(number, f"/home/dev/project{number % 7}", dice)
        size += session.save(folder / f"-home-dev-project{number % 7}" / f"{session.name}.jsonl").stat().st_size


def copy(real: Path, folder: Path, megabytes: int) -> None:
    files = [path.read_bytes() for path in sorted(real.rglob("*.jsonl"))]
    for number in range(math.ceil(megabytes * 10**6 / sum(map(len, files)))):
        (project := folder / f"-home-dev-project{number}").mkdir(parents=True)
        for name, data in enumerate(files):
            (project / f"{name}.jsonl").write_bytes(ID.sub(rb"\g<0>%04x" % number, data))


def timed(command: list[str], environment: dict[str, str], given: str | None = None) -> tuple[float, float, str]:
    """Seconds on the clock, seconds of CPU in all its processes, and its output."""
    started, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(command, input=given, env=environment, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--real", type=Path)
    parser.add_argument("--megabytes", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ccusage", default=str(ROOT / ".tools/node_modules/.bin/ccusage"))
    parser.add_argument("--keep", type=Path, help="generate the transcripts here, or use those that are here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        config = (options.keep or Path(home, ".claude")).resolve()
        if not (config / "projects").exists():
            (partial(copy, options.real) if options.real else generate)(config / "projects", options.megabytes)
        runs: dict[str, list[tuple[float, float, str]]] = {}
        for attempt in range(options.rounds):
            environment = {"PATH": os.environ["PATH"], "HOME": home, "CLAUDE_CONFIG_DIR": str(config)}
            environment["OTELCTX_DB"] = f"{home}/{attempt}.db"
            for name, command in {
                "ccusage daily": [options.ccusage, "claude", "daily", "--offline", "--json"],
                "first import": [*OTELCTX, "import"],
                "import, nothing new": [*OTELCTX, "import"],
                "otelctx --help": [*OTELCTX, "--help"],
                "import otelctx": [sys.executable, "-c", "import otelctx"],
                "python alone": [sys.executable, "-c", ""],
            }.items():
                runs.setdefault(name, []).append(timed(command, environment))

        ours = json.loads(timed([*OTELCTX, "report", "--json"], environment)[2])["calls"]
        theirs = json.loads(runs["ccusage daily"][0][2])["totals"]["cacheReadTokens"]
        if sum(call["cache_read_tokens"] for call in ours) != theirs:
            sys.exit("The two tools did not read the same tokens.")
        files = list(config.rglob("*.jsonl"))
        size, lines = sum(it.stat().st_size for it in files), sum(it.read_bytes().count(b"\n") for it in files)

    print(f"{size / 1e6:.0f} MB, {len(files)} files, {lines:,} lines, {len(ours):,} calls, {os.cpu_count()} cores")
    print(f"{'':22}{'clock':>8}{'CPU':>9}{'x ccusage':>11}{'x, in CPU':>11}")
    medians = {name: [statistics.median(it[column] for it in runs[name]) for column in (0, 1)] for name in runs}
    peer_clock, peer_cpu = medians["ccusage daily"]
    for name, (clock, cpu) in medians.items():
        print(f"{name:22}{clock:7.2f}s{cpu:8.2f}s{clock / peer_clock:11.2f}{cpu / peer_cpu:11.2f}")


if __name__ == "__main__":
    main()
