"""Every shell example in the manual, run by bash in a folder that holds the files that the manual likes to name.

An example passes if each command succeeds, and each call that `app.py` makes arrives where the example sends it.
Every address is first pointed at a server of the test's own, and only the programs below are on the path.
"""

import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import time
import tomllib
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from otelctx.settings import Settings
from otelctx.storage import open_store, queries
from tests.support.commands import report
from tests.support.live import Canned, Server
from tests.support.manual import PAGES, blocks
from tests.support.needs import ROOT, program
from tests.support.receivers import Collector, Inbox, free_port
from tests.support.results import broke, result
from tests.support.serving import Serving

REAL = ("otelctx", "python", "opentelemetry-instrument", "openssl", "cat", "grep", "gzip", "sleep", "mkdir", "env")
STAND_INS = ("claude", "codex", "opencode", "gemini", "node")  # tests/agents drives the real ones
# These need a registry or a daemon. Only the files and the extras that they name are checked.
NOT_RUN = re.compile(r"^(?:\w+=\S* )*(?:\S*pip|uv|python3 -m venv|docker|kubectl|git|\.ci/\w+|\.venv/\S+) .*\n", re.M)

EXAMPLES = {
    f"{page.stem}-{number}": re.sub(r"\\\n|(?<=&&)\n", " ", block)
    for page in PAGES
    for number, block in enumerate(blocks("sh|bash|shell", page), 1)
}

APP = """
import json, os
import httpx2, otelctx

model = f"model-{os.getpid()}"
with open("runs.jsonl", "a") as runs:
    print(json.dumps({"model": model, **{name: it for name, it in os.environ.items() if "OTEL" in name}}), file=runs)

def ask():
    request = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    httpx2.post(os.environ["PROVIDER"] + "/v1/messages", json=request).raise_for_status()

(ask if "auto_instrumentation" in os.environ.get("PYTHONPATH", "") else otelctx.observe(ask))()
"""
REPLY = {"content": [{"type": "text", "text": "Hi."}], "usage": {"input_tokens": 8, "output_tokens": 4}}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    (folder / "bin").mkdir()
    for name in REAL:
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec "{program(name)}" "$@"\n')
    for name in STAND_INS:
        (folder / "bin" / name).write_text("#!/bin/sh\n")
    for file in (folder / "bin").iterdir():
        file.chmod(0o755)
    request = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    line = json.dumps({"url": "https://api.anthropic.com/v1/messages", "request": request, "response": REPLY}) + "\n"
    (folder / "tests/cassettes").mkdir(parents=True)
    for name in "calls.jsonl", "tests/cassettes/calls.jsonl":
        (folder / name).write_text(line)
    (folder / "calls.jsonl.gz").write_bytes(gzip.compress(line.encode()))
    (folder / "app.py").write_text(APP)
    certify = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *certify.split(), "-out", "cert.pem", "-keyout", "key.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


def stock_the_store(script):
    """Three weeks of calls with one problem, from each agent and release that the example names."""
    agents, releases = re.findall(r"--agent (\w+)", script) or ["support"], re.findall(r"\bv\d\d+\b", script) or ["v1"]
    calls = [
        result(f"{agent}{day}", time.time() - day * 86400, agent=agent, cache_break=broke(agent=agent), labels=labels)
        for agent in agents
        for day in range(21)
        for labels in [{"release": releases[day * len(releases) // 21]}]
    ]
    with closing(open_store(Settings(db=os.environ["OTELCTX_DB"]))) as store:
        store.sink.write(calls)


def run(script, folder, request):
    """Raises `AssertionError` if the example does not work."""
    with ExitStack() as stack:
        provider, others = stack.enter_context(Server()), stack.enter_context(Inbox())
        provider.replies = [Canned.json(REPLY)]
        collector = stack.enter_context(Collector("grpc" if ":4317" in script else "http/protobuf"))
        port = free_port()
        variables = {
            "PATH": str(folder / "bin"),
            "PROVIDER": provider.url,
            "SERVER_PORT": str(port),
            "DASHBOARD_PORT": str(free_port()),
            "SSL_CERT_FILE": str(folder / "cert.pem"),
            "OTEL_EXPORTER_OTLP_TIMEOUT": "2",  # a wrong protocol fails soon
            **({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"} if ":4317" in script else {}),  # which that port implies
        }

        def own(url):
            server = f"{url[1]}://127.0.0.1:{port}"
            return {":4317": collector.url, ":4318": collector.url, ":4319": server}.get(url[2], others.url)

        stock_the_store(script)
        script = re.sub(r"\b(https?)://[\w.-]+(:\d+)?", own, script).replace("0.0.0.0", "127.0.0.1")
        script = re.sub(r"clickhouse://\S+", lambda _: f"'{request.getfixturevalue('new_clickhouse')()}'", script)
        if re.search(problem_id := r"(?<= )[0-9a-f]{8}\b", script):
            script = re.sub(problem_id, report()["problems"][0]["id"][:8], script)
        if "OTELCTX_SERVER" in script and "otelctx serve" not in script:
            server = stack.enter_context(Serving(port=port, **dict(re.findall(r"(OTELCTX_TOKEN)=(\S+)", script))))
            stack.callback(server.stop)
        bash(script, folder, variables)

    runs = folder / "runs.jsonl"
    for ran in map(json.loads, runs.read_text().splitlines() if runs.exists() else []):
        if ran.get("OTEL_EXPORTER_OTLP_ENDPOINT") and not ran.get("OTELCTX_SERVER"):
            assert any(ran["model"].encode() in body for body in collector.bodies("traces")), "nothing was exported"
        elif not ran.get("OTELCTX_DISABLED"):
            with open_store(Settings(db=ran["OTELCTX_DB"])).reading() as db:
                assert ran["model"] in queries.call_counts(db, "model"), "nothing was stored"


def bash(script, folder, variables):
    command = [program("bash"), "-c", Path(__file__).with_name("shell.sh").read_text() + script]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, start_new_session=True, **quiet) as shell:
        try:
            errors = shell.communicate(timeout=180)[1].decode()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0 and "Traceback" not in errors, errors


@pytest.fixture
def folder(template, tmp_path, scratch_home):
    (logs := scratch_home / ".claude/projects/shop").mkdir(parents=True)
    shutil.copy(ROOT / "tests/storage/formats/1/session.jsonl", logs)
    return shutil.copytree(template, tmp_path / "project")


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_works(name, folder, request):
    script = EXAMPLES[name]
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for line in NOT_RUN.findall(script):
        assert {extra for named in re.findall(r"\[(.+?)\]", line) for extra in named.split(",")} <= extras.keys()
        assert [file for file in re.findall(r"\w[\w/]*\.(?:yml|txt)\b", line) if not (ROOT / file).exists()] == []
    run(NOT_RUN.sub("", script), folder, request)


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("otelctx report --sinse 7d --fail-on any", "No such option"),
        ("otelctx serve --tls-key key.pem", "needs --tls-cert"),
        ("OTELCTX_STORE=false python app.py", "nothing was stored"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT=http://collector:4138 python app.py", "nothing was exported"),
    ],
)
def test_a_wrong_example_fails(script, fault, folder, request):
    with pytest.raises(AssertionError, match=fault):
        run(script, folder, request)
