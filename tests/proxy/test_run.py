import os
import pty
import select
import signal
import subprocess
import sys

import pytest

from otelctx.simulator import Simulator
from tests.support.commands import OTELCTX, otelctx, report
from tests.support.gemini import GeminiSimulator
from tests.support.receivers import Collector, until

CANARY = "canary-52be07"
AGENT = f"""
import sys, anthropic, openai

manual = "Be careful. " * 2000
client = anthropic.Anthropic(api_key="{CANARY}", default_query={{"key": "{CANARY}"}})
messages = [{{"role": "user", "content": "{CANARY}"}}]
for hour in (10, 11):
    system = f"{CANARY} It is {{hour}}:00. {{manual}}"
    options = dict(model="claude-sonnet-4-5", max_tokens=9, cache_control={{"type": "ephemeral"}})
    with client.messages.stream(system=system, messages=messages, **options) as stream:
        messages += [{{"role": "assistant", "content": stream.get_final_text()}}, {{"role": "user", "content": "More"}}]
answer = openai.OpenAI(api_key="{CANARY}").chat.completions.create(model="gpt-4o", messages=messages)
print(len(answer.choices), "answer")
print("the agent's last words", file=sys.stderr)
sys.exit(3)
"""
ONE_CALL = """
import json, os, sys, urllib.request
body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode()).read()
"""


@pytest.fixture(autouse=True)
def simulator(monkeypatch):
    """Both upstreams are always named, so that no test can reach a vendor."""
    with Simulator(default=f"Reply {CANARY}") as simulator:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", simulator.url)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{simulator.url}/v1")
        yield simulator


def python(source):
    return "run", "--agent", "shop", "--", sys.executable, "-c", source


def test_an_agent_runs_unchanged_and_the_report_follows(simulator, tmp_path):
    with Collector() as collector:
        done = otelctx(*python(AGENT), status=3, **collector.variables)
        assert len([span for span in collector.spans() if "otelctx.agent" in str(span)]) == 3
    assert done.stdout == "1 answer\n"
    assert done.stderr.startswith("the agent's last words\n\n$")
    assert "system_changed" in done.stderr
    assert CANARY in str(simulator.requests[0].headers)
    calls = report()["calls"]
    assert [(call["agent"], call["provider"]) for call in calls] == [("shop", "anthropic")] * 2 + [("shop", "openai")]
    kept = [file.read_bytes() for file in tmp_path.glob("otelctx.db*")]
    assert CANARY not in repr([kept, done.stderr, collector.bodies()])


def test_a_broken_store_is_mentioned_only_afterwards(tmp_path):
    (tmp_path / "otelctx.db").write_text("This is not a database. " * 100)
    # The agent ends only once the failed write has been counted, by when the warning has been logged.
    ending = f"{ONE_CALL}input(); sys.exit('last words')"
    with Collector() as collector:
        variables = os.environ | collector.variables | {"OTEL_METRIC_EXPORT_INTERVAL": "100"}
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*OTELCTX, *python(ending)], env=variables, **pipes) as process:
            until(lambda: any(collector.totals("otelctx.faults").values()))
            _, said = process.communicate("\n", timeout=120)
    assert said.startswith("last words\n")
    assert "not being stored" in said
    assert "for 1 call." in said


def test_input_and_arguments_are_the_commands_own():
    done = otelctx("run", "--", "sh", "-c", 'cat; echo "$@"', "sh", "--help", "--", "a  b", input="typed\n")
    assert done.stdout == "typed\n--help -- a  b\n"
    assert "no model call came through the proxy" in done.stderr


def test_what_cannot_be_run_is_one_line():
    assert otelctx("run", "--", "no-such-agent", status=127).stderr.count("\n") == 1
    assert "Permission denied" in otelctx("run", "--", "/", status=126).stderr
    said = otelctx("run", "--", "true", status=2, OPENAI_BASE_URL="http://[::1").stderr
    assert said == "otelctx: OPENAI_BASE_URL is not an http:// or https:// URL\n"


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 7)])
def test_a_signal_reaches_the_command_and_the_status_is_its_own(number, status):
    source = "import os, signal, time; signal.signal(2, lambda *_: os._exit(7)); print(flush=True); time.sleep(60)"
    with subprocess.Popen([*OTELCTX, *python(source)], stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == status


def test_the_terminal_is_the_commands_own(tmp_path):
    (tmp_path / "agent.py").write_text("""
import os, signal, time
heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(os.write(1, b"interrupted\\n")))
print("tty", os.isatty(0), os.isatty(1))
while not heard:
    time.sleep(0.01)
input()
os.kill(os.getpid(), signal.SIGSTOP)
print("resumed")
raise SystemExit(5)
""")
    screen, terminal = pty.openpty()
    seen = b""

    def after(text, keys):
        nonlocal seen
        while text not in seen:
            assert select.select([screen], [], [], 60)[0], seen
            seen += os.read(screen, 4096)
        os.write(screen, keys)

    login = "import os; os.login_tty(0); os.execvp('sh', ['sh', '-i'])"
    with subprocess.Popen([sys.executable, "-c", login], stdin=terminal) as shell:
        try:
            after(b"", f"{' '.join(OTELCTX)} run -- {sys.executable} {tmp_path}/agent.py\n".encode())
            after(b"tty True True", b"\x03")
            after(b"interrupted", b"\n")
            after(b"Stopped", b"fg; exit $?\n")
            after(b"no model call", b"")
            assert (shell.wait(60), seen.count(b"interrupted"), b"resumed" in seen) == (5, 1, True)
        finally:
            os.close(screen)
            os.close(terminal)


def test_a_company_proxy_is_used_for_the_upstream_and_not_for_ours(simulator):
    variables = {"http_proxy": simulator.url, "no_proxy": "intranet.invalid", "NO_PROXY": ""}
    with Simulator() as upstream:
        subprocess.run([*OTELCTX, *python(ONE_CALL)], env=os.environ | variables | {"ANTHROPIC_BASE_URL": upstream.url})
    assert [request.path for request in simulator.requests] == [f"{upstream.url}/v1/messages"]


def test_calls_on_geminis_google_login_are_read(tmp_path):
    (gemini := tmp_path / "gemini").write_text(f"""#!{sys.executable}
import json, os, urllib.request
url = os.environ["CODE_ASSIST_ENDPOINT"] + "/v1internal:streamGenerateContent?alt=sse"
system = {{"parts": [{{"text": "Be careful. " * 2000}}]}}
request = {{"systemInstruction": system, "contents": [{{"role": "user", "parts": [{{"text": "Hello"}}]}}]}}
body = json.dumps({{"model": "gemini-2.5-pro", "project": "garden", "request": request}}).encode()
for _ in range(2):
    urllib.request.urlopen(url, body).read()
""")
    gemini.chmod(0o755)
    with GeminiSimulator() as upstream:
        otelctx("run", "--", gemini, CODE_ASSIST_ENDPOINT=upstream.url, GOOGLE_GEMINI_BASE_URL=upstream.url)
    _, second = report()["calls"]
    assert (second["provider"], second["model"]) == ("gcp.gemini", "gemini-2.5-pro")
    assert second["cache_read_tokens"] == second["prompt_tokens"] > 6000
    assert second["cost_usd"] > 0
