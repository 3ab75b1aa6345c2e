"""What otelctx costs besides its work on calls: starting, the status line, waiting, relaying, and a test's fixture.

python -m benchmarks.commands [start] [statusline] [watch] [proxy] [pytest]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from benchmarks.import_speed import OTELCTX, generate, timed
from benchmarks.scale import row
from tests.support.transcripts import Session

ROUNDS = 5
WATCHED_SECONDS = 10
PYTHON = [sys.executable, "-c"]
DECORATED = "import otelctx; otelctx.observe(lambda: None)"
PEER = "from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor as it; it().instrument()"

# Prints the median milliseconds to the end of a reply, directly and then through the proxy.
CALLER = """
import http.client, json, os, statistics, sys, time
urls = sys.argv[1], os.environ["ANTHROPIC_BASE_URL"]
times = {http.client.HTTPConnection(url.removeprefix("http://")): [] for url in urls}
for turn in range(40):
    messages = [{"role": "user", "content": "word " * (int(sys.argv[2]) // 5)}, {"role": "user", "content": str(turn)}]
    body = json.dumps({"model": "claude-sonnet-4-6", "messages": messages}).encode()
    for connection, found in times.items():
        time.sleep(0.1)
        start = time.perf_counter()
        connection.request("POST", "/v1/messages", body)
        connection.getresponse().read()
        found.append(1000 * (time.perf_counter() - start))
print(*map(statistics.median, times.values()))
"""
TESTS = """
import anthropic, pytest
from otelctx.simulator import Simulator

@pytest.mark.parametrize("number", range({tests}))
def test_{name}(number, {fixture}):
    with Simulator() as bare:
        client, messages = anthropic.Anthropic(api_key="none", base_url={url}), []
        for turn in range(10):
            messages += [{{"role": "user", "content": f"Question {{turn}}. " * 500}}]
            reply = client.messages.create(
                model="claude-sonnet-4-6", max_tokens=9, cache_control={{"type": "ephemeral"}}, messages=messages
            )
            messages += [{{"role": "assistant", "content": reply.content}}]
    {check}
"""


def cpu(command, environment, rounds=ROUNDS, given=None):
    return 1000 * statistics.median(timed(command, environment, given)[1] for _ in range(rounds))


def bench_start(_, environment):
    print("Start-up, as the CPU time of a whole process")
    timing = "import anthropic, time; start = time.process_time(); {}; print(1000 * (time.process_time() - start))"
    added = [
        [float(timed([*PYTHON, timing.format(it)], environment)[2]) for it in (PEER, DECORATED)] for _ in range(ROUNDS)
    ]
    row("  added to the Anthropic SDK: OpenLLMetry, otelctx", *map(statistics.median, zip(*added, strict=True)), "ms")
    alone = cpu([*PYTHON, ""], environment)
    row("  Python alone, and with the decorator", alone, cpu([*PYTHON, DECORATED], environment), "ms")
    row("  Python alone, and otelctx --help", alone, cpu([*OTELCTX, "--help"], environment), "ms")


def bench_statusline(home, environment):
    print("CPU of otelctx statusline")
    figures = []
    for megabytes in 10, 100:
        generate(parts := home / str(megabytes), megabytes)
        (path := parts / "all").write_bytes(b"".join(it.read_bytes() for it in sorted(parts.glob("*/*.jsonl"))))
        command, given = [*OTELCTX, "statusline"], json.dumps({"transcript_path": str(path)})
        assert timed(command, environment, given)[2].startswith("cache")
        figures.append(cpu(command, environment, given=given))
    row("  a transcript of 10 MB, and of 100 MB", *figures, "ms")


def cpu_of(pid):
    """Seconds so far. Linux only."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def bench_watch(home, environment):
    print("otelctx import --watch while idle, in CPU a second")
    figures = []
    for files in 500, 5000:
        for number in range(files):
            session = Session(f"{number:08x}-0000-4000-8000-000000000000", 1_780_000_000 + number * 9_000, "/work")
            session.user("Hello")
            session.reply({"type": "text", "text": "Hello"})
            session.save(home / ".claude/projects" / f"project{number % 50}" / f"{number}.jsonl")
        with subprocess.Popen([*OTELCTX, "import", "--watch"], env=environment, stdout=subprocess.PIPE) as watch:
            next(line for line in watch.stdout if line.startswith(b"Watching"))
            before = cpu_of(watch.pid)
            time.sleep(WATCHED_SECONDS)
            figures.append(1000 * (cpu_of(watch.pid) - before) / WATCHED_SECONDS)
            watch.terminate()
    row("  500 transcripts, and 5,000", *figures, "ms")


class Upstream(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        reply = json.dumps({"id": f"msg_{time.time()}", "content": [], "usage": {"input_tokens": 500}}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(reply), reply))


def bench_proxy(_, environment):
    print("A call to a server on loopback: directly, and through otelctx run")
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        for size in 2_000, 400_000:
            command = [*OTELCTX, "run", "--", *PYTHON, CALLER, url, str(size)]
            output = timed(command, environment | {"ANTHROPIC_BASE_URL": url})[2]
            row(f"  {size // 1000} KB", *map(float, output.splitlines()[0].split()), "ms")
        server.shutdown()


def bench_pytest(home, environment):
    print("CPU of a pytest run, ten calls a test: against the bare simulator, and with the fixture")
    check = "otelctx_simulation.assert_keeps_cache()"
    ways = {"bare": ("", "bare.url", ""), "observed": ("otelctx_simulation", None, check)}
    for tests in 1, 30:
        figures = []
        for name, (fixture, url, check) in ways.items():
            text = TESTS.format(name=name, tests=tests, fixture=fixture, url=url, check=check)
            (path := home / f"test_{name}.py").write_text(text)
            figures.append(cpu([sys.executable, "-m", "pytest", "-q", str(path)], environment, rounds=2))
        row(f"  {tests} tests", *figures, "ms")


BENCHES = {
    "start": bench_start,
    "statusline": bench_statusline,
    "watch": bench_watch,
    "proxy": bench_proxy,
    "pytest": bench_pytest,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("which", nargs="*", help=f"some of: {', '.join(BENCHES)} (default: all)")
    for name in parser.parse_args().which or BENCHES:
        with tempfile.TemporaryDirectory() as home:
            BENCHES[name](Path(home), {"PATH": os.environ["PATH"], "HOME": home})
