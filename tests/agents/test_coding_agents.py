"""The real Codex and OpenCode compact under `otelctx run`. Only thrash reaches the webhook, and their logs agree."""

import pytest

from otelctx.simulator import ToolCall
from tests.sources.found import bills
from tests.support import agents
from tests.support.commands import otelctx, report
from tests.support.reading import SIZES, ReadingModel, assert_judged_rightly
from tests.support.receivers import Inbox


def run(model, command):
    with Inbox() as webhook:
        otelctx("run", "--", *command, "Read every module.", OTELCTX_WEBHOOK=webhook.url)
    return model.compactions, report(), webhook.json(), agents.own_log()


def play_codex(health, where):
    """Codex writes its own summary for a custom provider, and asks the built-in one for a compaction item."""
    with ReadingModel(lambda path: ToolCall("exec_command", {"cmd": f"cat {path}"}), health) as model:
        providers = {
            "locally": f'model_provider = "m"\nmodel_providers.m = {{name = "m", base_url = "{model.url}/v1"}}',
            "remotely": f'openai_base_url = "{model.url}/v1"',
        }
        return run(model, [*agents.codex(f"model_auto_compact_token_limit = 22000\n{providers[where]}"), "exec"])


@pytest.mark.parametrize("health", SIZES)
@pytest.mark.parametrize("where", ["locally", "remotely"])
def test_codex(health, where):
    compactions, proxied, posts, log = agents.offline(play_codex, "codex", health, where)
    assert_judged_rightly(health, "exec_command", compactions, proxied, posts)
    agents.assert_log_agrees("Codex", proxied, log)


def play_opencode(health, version):
    with ReadingModel(lambda path: ToolCall("read", {"filePath" if version == 1 else "path": path}), health) as model:
        models = {"claude-sonnet-4-6": {"limit": {"context": 26_000, "input": 26_000, "output": 4_000}}}
        provider = {"anthropic": {"models": models, "options": {"baseURL": f"{model.url}/v1"}}}
        return run(model, [*agents.opencode(version, provider=provider), "run", "--title", "Garden"])


@pytest.mark.parametrize("health", SIZES)
def test_opencode(health):
    compactions, proxied, posts, log = agents.offline(play_opencode, "opencode", health, 1)
    assert_judged_rightly(health, "read", compactions, proxied, posts)
    agents.assert_log_agrees("OpenCode", proxied, log)


@pytest.mark.parametrize("health", SIZES)
def test_opencode_2(health):
    compactions, proxied, _, log = agents.offline(play_opencode, agents.OPENCODE_2, health, 2)
    for found in proxied, log["alone"], log["both"]:
        assert (bills(found), len(found["compactions"])) == (bills(proxied), compactions)
        culprits = [alert["culprit"] for alert in found["alerts"] if alert["kind"] == "compaction_thrash"]
        assert culprits == ["results of read"] * (health == "thrashing")
