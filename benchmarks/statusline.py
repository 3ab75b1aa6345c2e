"""Time the whole of `otelctx statusline` on one generated transcript of 100 MB."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.import_speed import generate

MEGABYTES, ROUNDS = 100, 15


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        generate(parts := Path(home, "parts"), MEGABYTES)
        path = Path(home, "session.jsonl")
        path.write_bytes(b"".join(part.read_bytes() for part in sorted(parts.glob("*/*.jsonl"))))
        given, times = json.dumps({"transcript_path": str(path)}), []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            command = [sys.executable, "-m", "otelctx", "statusline"]
            line = subprocess.check_output(command, input=given, text=True, env={"HOME": home})
            times.append(time.perf_counter() - start)
        size = path.stat().st_size / 1e6
    print(f"{size:.0f} MB, {os.cpu_count()} cores: {statistics.median(times):.2f} s for {line!r}")


if __name__ == "__main__":
    main()
