"""docs/releases.md as a user would follow it, with real processes: on one machine, and through a server."""

import json
from contextlib import ExitStack

import pytest

from otelctx.simulator import Simulator
from tests.support.commands import otelctx
from tests.support.live import finish, start, write_script
from tests.support.receivers import Inbox
from tests.support.serving import Serving

SERVICE = """
import time

@otelctx.observe
def support():
    texts = [f"Ticket {os.getpid()}"]
    for turn in range(10):
        clock = f"It is {time.time():.6f}." * (os.environ["OTELCTX_RELEASE"] in ("v2", "v4"))
        text = f"{clock} " + "Follow the manual. " * 900
        usage = ask(*texts, system=[{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}])["usage"]
        print(3 * usage["input_tokens"] + 3.75 * usage["cache_creation_input_tokens"]
              + 0.3 * usage["cache_read_input_tokens"] + 15 * usage["output_tokens"])
        texts += ["ok", f"Question {turn}"]

support()
otelctx.flush()
"""


@pytest.mark.parametrize("through_a_server", [False, True])
def test_each_notice_is_sent_once_and_the_fix_is_proved(tmp_path, through_a_server):
    script, bills = write_script(tmp_path, SERVICE), {}
    with ExitStack() as stack:
        provider, inbox = stack.enter_context(Simulator()), stack.enter_context(Inbox())
        shared = {"OTELCTX_WEBHOOK": inbox.url}

        def deploy(*releases):
            """Two workers run each release at once. A server is restarted for each call of this."""
            server = stack.enter_context(Serving(**shared)) if through_a_server else None
            for release in releases:
                names = shared | {"OTELCTX_RELEASE": release} | ({"OTELCTX_SERVER": server.url} if server else {})
                hosts = (f"service.name=shop,host.name=web-{n}" for n in (1, 2))
                workers = [start(script, provider.url, OTEL_RESOURCE_ATTRIBUTES=host, **names) for host in hosts]
                bills[release] = sum(float(cost) for it in workers for cost in finish(it)[0].split()) / 1e6
            if server:
                server.stop()

        def statuses(*options):
            found = json.loads(otelctx("report", "--json", *options).stdout)["problems"]
            return [it["status"] for it in found if it["cause"] == "system_changed"]  # a cold start may race

        deploy("v1", "v2", "v2", "v3")
        assert statuses("--service", "shop", "--host", "web-2", "--release", "v2") == ["resolved"]
        compared = json.loads(otelctx("compare", "v2", "v3", "--json").stdout)
        assert compared["saving_usd"] == pytest.approx(bills["v2"] - bills["v3"], rel=0.05)
        deploy("v4")
        assert statuses() == ["regressed"]
    assert [post["alert"]["kind"] for post in inbox.json()] == ["new_problem", "regression"]
    assert "release v2 of shop" in inbox.json()[0]["text"] and "app.py:" in inbox.json()[0]["text"]
