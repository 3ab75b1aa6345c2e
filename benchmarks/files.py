"""The CPU time of `otelctx report` on a file of each format, against only decoding that file, and its peak memory.

    python -m benchmarks.files [--megabytes 70] [--keep FOLDER] [FORMAT]...

Each is read at a tenth of that size too. Linux only.

Where a format holds requests, conversations have eight turns, and each adds 10 KB of new text as the user's words.
That is the hard case, since each of its lines is hashed. The text is from Python's own library. The peer is a process
that decodes the same JSON with msgspec, or the YAML with libyaml.
"""

import argparse
import json
import random
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from functools import cache
from itertools import count, islice, product
from pathlib import Path
from types import SimpleNamespace

import yaml

from benchmarks.import_speed import conversation, timed
from tests.sources import test_captures, test_spans
from tests.sources.chat import START, TOOL, URL, Sent
from tests.support import logs

TURNS, NEW_CHARACTERS = 8, 10_000
DECODE = """
import pathlib, sqlite3, sys, msgspec, yaml
for path in filter(pathlib.Path.is_file, pathlib.Path(sys.argv[1]).rglob("*")):
    if path.suffix == ".yaml":
        yaml.load(path.read_bytes(), yaml.CSafeLoader)
    elif path.suffix == ".db":
        for (data,) in sqlite3.connect(path).execute("SELECT data FROM message UNION ALL SELECT data FROM part"):
            msgspec.json.decode(data)
    elif path.suffix in (".jsonl", ".har"):
        for line in path.open("rb", buffering=2**18):
            msgspec.json.decode(line)
"""
REPORT = """
import atexit, otelctx.cli
atexit.register(lambda: print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]))
otelctx.cli.main()
"""


@cache
def library() -> str:
    folder = Path(sysconfig.get_path("stdlib"))
    files = sorted([*folder.glob("*.py"), *folder.glob("[!t]*/*.py")])
    return "".join(path.read_text(errors="replace") for path in files)


def chat(number: int) -> Iterator[Sent]:
    dice, messages, cached = random.Random(number), [], 0
    for turn in range(TURNS):
        start = dice.randrange(len(library()) - NEW_CHARACTERS)
        messages = [*messages, {"role": "user", "content": library()[start : start + NEW_CHARACTERS]}]
        request = {"model": "claude-sonnet-4-6", "max_tokens": 99, "cache_control": {"type": "ephemeral"}}
        request |= {"tools": [TOOL], "system": library()[:8000], "messages": messages}
        tokens, said = len(json.dumps(request)) // 4, f"That is part {turn} of document {number}, and I have read it."
        usage = {"input_tokens": 0, "output_tokens": 15, "cache_read_input_tokens": cached}
        usage["cache_creation_input_tokens"], cached = tokens - cached, tokens
        reply = {"id": f"msg_{number}_{turn}", "type": "message", "content": [{"type": "text", "text": said}]}
        yield Sent(request, SimpleNamespace(data=reply | {"usage": usage}), START + 4000 * number + 10 * turn)
        messages = [*messages, {"role": "assistant", "content": said}]


def recording(calls: list[Sent]) -> list[dict]:
    return [{"url": URL, "request": it.request, "response": it.response.data, "time": str(it.date)} for it in calls]


def captured(suffix, records):
    def write(folder: Path, number: int) -> None:
        found, name = records([*chat(number)]), 0 if suffix == "jsonl" else number
        with (folder / f"{name}.{suffix}").open("a") as file:
            for record in found:
                file.write(
                    yaml.dump(record, Dumper=yaml.CSafeDumper) if suffix == "yaml" else json.dumps(record) + "\n"
                )

    return write


def logged(agent):
    def write(folder: Path, number: int) -> None:
        log = agent(start=START + 4000 * number)
        for step in range(60):
            log.tool() if step % 10 else (log.user(), log.reply())
        log.save(folder)

    return write


# Each adds one conversation to a folder.
FORMATS = {
    "recording": captured("jsonl", recording),
    "har": captured("har", lambda calls: [test_captures.har(calls)]),
    "cassette": captured("yaml", lambda calls: [test_captures.cassette(calls)]),
    "litellm": captured("jsonl", test_captures.spend_log),
    "spans": captured("jsonl", lambda calls: [test_spans.export(calls, test_spans.gen_ai)]),
    "claude-code": lambda folder, n: conversation(n, "/work", random.Random(n)).save(folder / f"{n}.jsonl"),
    "codex": logged(logs.Codex),
    "gemini": logged(logs.Gemini),
    "opencode": logged(logs.OpenCode),
}


def size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", help=f"some of: {', '.join(FORMATS)} (default: all)")
    parser.add_argument("--megabytes", type=float, default=70)
    parser.add_argument("--keep", type=Path, help="write the files here, or use those that are here")
    options = parser.parse_args()
    print(f"{'':14}{'MB':>6}{'decoding':>10}{'report':>9}{'ratio':>7}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as home:
        for name, megabytes in product(options.formats or FORMATS, (options.megabytes / 10, options.megabytes)):
            (folder := Path(options.keep or home, f"{name}-{megabytes:g}")).mkdir(parents=True, exist_ok=True)
            numbers = count(1)
            while size(folder) < megabytes * 1e6:
                for number in islice(numbers, 1 + int(megabytes / 10)):
                    FORMATS[name](folder, number)
            _, peer, _ = timed([sys.executable, "-c", DECODE, str(folder)], {"HOME": home})
            _, ours, output = timed([sys.executable, "-c", REPORT, "report", str(folder)], {"HOME": home})
            figures = f"{peer:9.2f}s{ours:8.2f}s{ours / peer:7.1f}{int(output.split()[-1]) / 2**10:9.0f}"
            print(f"{name:14}{size(folder) / 1e6:6.0f}{figures}", flush=True)


if __name__ == "__main__":
    main()
