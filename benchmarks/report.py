"""How long the commands that read a store take, and how much memory they need.

    python -m benchmarks.report [agents] [growth] [--keep FOLDER]
    python -m benchmarks.report --real TRANSCRIPTS --against CHECKOUT

`agents` sets 50,000 calls of 12,500 agents against the same calls of ten. `growth` runs each command on 20,000 calls
and on ten times as many. `--real` imports a folder of transcripts, and times the report against another version's.
Each figure is of the whole command, and is the least of a few runs that take turns. Times are CPU times.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.pages import MONTH_AGO, filled
from benchmarks.scale import row

ROUNDS = 3
SMALL = 20_000
ROOT = Path(__file__).parents[1]
COMMANDS = {
    "report": ["report"],
    "report --json": ["report", "--json"],
    "report --by tenant": ["report", "--by", "tenant"],
    "report --by user, a value for each call": ["report", "--by", "user"],
    "compare": ["compare", f"..{MONTH_AGO}", f"{MONTH_AGO}.."],
    "explain": ["explain", "agent-3:system_changed"],
}
# A child's peak of memory starts from its parent's, so a small parent measures it.
MEASURE = """
import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "otelctx", *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(1e3 * (used.ru_utime + used.ru_stime), used.ru_maxrss / 1024)
"""


def run(arguments, db, checkout=ROOT):
    """Milliseconds and megabytes."""
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "OTELCTX_DB": str(db), "PYTHONPATH": str(checkout)}
        output = subprocess.check_output([sys.executable, "-c", MEASURE, *arguments], env=environment, cwd=home)
    return [*map(float, output.split())]


def side_by_side(name, arguments, sides, target=""):
    rounds = [[run(arguments, *side) for side in sides] for _ in range(ROUNDS)]
    times, sizes = ([min(it[side][figure] for it in rounds) for side in (0, 1)] for figure in (0, 1))
    row(name, *times, "ms", target)
    row("  its memory", *sizes, "MB")


def agents(folder):
    sides = [[filled(folder, 50_000, agents=count, turns=[4])] for count in (10, 12_500)]
    side_by_side("report, 10 agents and 12,500", COMMANDS["report"], sides, "<= 2x")
    side_by_side("compare, which lists all their problems", COMMANDS["compare"], sides)


def growth(folder):
    sides = [[filled(folder, count)] for count in (SMALL, 10 * SMALL)]
    print(f"On {SMALL:,} calls and on {10 * SMALL:,}")
    for name, arguments in COMMANDS.items():
        side_by_side(name, arguments, sides, "<= 10x")


def real(folder, transcripts, checkout):
    sides = [(folder / "other.db", checkout.resolve()), (folder / "this.db", ROOT)]
    for side in sides:
        run(["import", str(transcripts.resolve())], *side)
    side_by_side("report, the other version and this", ["report"], sides)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="agents|growth")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the stores here, and reuse them")
    parser.add_argument("--real", type=Path, metavar="TRANSCRIPTS")
    parser.add_argument("--against", type=Path, default=ROOT, metavar="CHECKOUT")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stores = (args.keep or Path(scratch)).resolve()
        if args.real:
            real(stores, args.real, args.against)
        for part in args.parts or ([] if args.real else ["agents", "growth"]):
            {"agents": agents, "growth": growth}[part](stores)
