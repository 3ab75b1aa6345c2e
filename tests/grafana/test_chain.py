"""Two decorated processes, Prometheus with the shipped rules, Alertmanager with the shipped routes, and a webhook."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from grafana.generator import FOLDER, promql
from grafana.generator.panels import VARIABLES
from otelctx.export.telemetry.metrics import METRICS
from otelctx.simulator import Simulator
from tests.support.needs import ROOT, program
from tests.support.receivers import Inbox, free_port, until

AGENTS = {
    "shop": """
        otelctx.observe(agent="triage")(fleet.chat)(3, stream=True)
        otelctx.observe(agent="steady")(fleet.chat)(3, clock=False, seed="steady", stream=True)
        otelctx.observe(agent="steady")(fleet.chat)(1, seed="own", model="claude-of-our-own")
    """,
    "research": """
        otelctx.observe(agent="reader")(fleet.thrash)()
        otelctx.observe(agent="reader")(fleet.fail_to_compact)()
        otelctx.observe(agent="reader")(fleet.stream_without_usage)()
    """,
}
BOARDS = [json.loads(path.read_text()) for path in sorted((FOLDER / "dashboards").iterdir())]


class Chain:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self.inbox = stack.enter_context(Inbox())
        provider = stack.enter_context(Simulator())
        agents = {service: self._agent(source, provider.url) for service, source in AGENTS.items()}
        # Prometheus starts last, so that it first sees every counter above zero: the case that `increase()` misses.
        for process, _ in agents.values():
            assert process.stdout.readline() == "done\n"
        self.url = self._prometheus({service: port for service, (_, port) in agents.items()}, self._alertmanager())
        until(lambda: len(self.query("otelctx_faults_total{otelctx_kind='dropped'}")) == 2)

    def _start(self, *command, **options):
        log = self._stack.enter_context((self._folder / "log").open("a"))
        process = self._stack.enter_context(subprocess.Popen(command, stderr=log, text=True, **options))
        self._stack.callback(process.kill)
        return process

    def _agent(self, source, provider):
        port = free_port()
        variables = {
            **{name: value for name, value in os.environ.items() if name.startswith(("PATH", "PYTHON"))},
            "HOME": str(self._folder),
            "CLAUDE_CONFIG_DIR": str(self._folder),
            "ANTHROPIC_BASE_URL": provider,
            "ANTHROPIC_API_KEY": "unused",
            "OTELCTX_STORE": "false",
            "OTELCTX_STRICT": "1",
            "OTELCTX_RELEASE": "v7",
            "OTEL_METRICS_EXPORTER": "prometheus",
            "OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1",
            "OTEL_EXPORTER_PROMETHEUS_PORT": str(port),
        }
        lines = ["import otelctx", "from tests.support import fleet", *map(str.strip, source.splitlines())]
        script = "\n".join([*lines, "otelctx.flush()", "print('done', flush=True)", "input()"])
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return self._start(sys.executable, "-c", script, env=variables, cwd=ROOT, **pipes), port

    def _serve(self, name, config, *flags):
        address, path = f"127.0.0.1:{free_port()}", self._folder / f"{name}.yml"
        path.write_text(yaml.safe_dump(config))
        self._start(program(name), f"--config.file={path}", f"--web.listen-address={address}", *flags)
        return address

    def _alertmanager(self):
        config = yaml.safe_load((FOLDER / "alertmanager.yml").read_text())
        config["receivers"][0]["webhook_configs"] = [{"url": self.inbox.url}]
        flags = (f"--storage.path={self._folder}/alerts", "--cluster.listen-address=")
        return self._serve("prometheus-alertmanager", config, *flags)

    def _prometheus(self, ports, alertmanager):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(FOLDER / "prometheus/rules.yml")],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
            "scrape_configs": [
                {"job_name": service, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
                for service, port in ports.items()
            ],
        }
        flags = (f"--storage.tsdb.path={self._folder}/tsdb", "--rules.alert.resend-delay=1s")
        return "http://" + self._serve("prometheus", config, *flags)

    def get(self, path, **parameters):
        with urlopen(f"{self.url}/api/v1/{path}?{urlencode(parameters)}") as response:
            return json.load(response)["data"]

    def query(self, expression, **chosen):
        """As Grafana would, with "All" for any variable that is not chosen."""
        values = {"__range": "6h", "__range_s": "21600", "__interval": "5m", "__interval_ms": "300000"}
        values |= dict.fromkeys(VARIABLES.values(), ".*") | chosen
        return self.get("query", query=re.sub(r"\$(\w+)", lambda found: values[found[1]], expression))["result"]

    def tile(self, title, **chosen):
        [panel] = [panel for board in BOARDS for panel in board["panels"] if panel["title"] == title]
        [sample] = self.query(panel["targets"][0]["expr"], **chosen)
        return float(sample["value"][1])


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    with ExitStack() as stack:
        yield Chain(stack, tmp_path_factory.mktemp("chain"))


def test_the_first_thrash_of_a_new_process_reaches_the_webhook(chain):
    [alert] = until(chain.inbox.json)[0]["alerts"]
    assert (alert["status"], alert["labels"]["alertname"]) == ("firing", "OtelctxCompactionThrash")
    assert alert["annotations"]["description"] == "Agent reader of research is thrashing (refill)."
    rules = chain.get("rules")["groups"][0]["rules"]
    assert {rule["health"] for rule in rules} == {"ok"}
    assert [rule["name"] for rule in rules if rule.get("state") == "firing"] == ["OtelctxCompactionThrash"]


def test_every_panel_returns_numbers_with_the_labels_it_shows(chain):
    for panel in (panel for board in BOARDS for panel in board["panels"]):
        columns = [name for step in panel.get("transformations", ()) for name in step["options"]["renameByName"]]
        for target in panel["targets"]:
            samples = chain.query(target["expr"].replace(" or vector(0)", ""))
            shown = {*re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]), *columns} - {"Value"}
            assert samples, panel["title"]
            assert all(float(each["value"][1]) >= 0 and set(each["metric"]) == shown for each in samples), panel[
                "title"
            ]


def test_every_variable_offers_values(chain):
    for board in BOARDS:
        offered = {}
        for variable in board["templating"]["list"][1:]:
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            samples = chain.query(selector, service="shop")
            offered[variable["name"]] = {sample["metric"].get(label) for sample in samples}
        assert offered == {
            "service": {"shop", "research"},
            "sender": {None},  # only a server's series have one
            "agent": {"triage", "steady"},
            "model": {"claude-sonnet-4-6", "claude-of-our-own"},
            "release": {"v7"},
        }


def test_the_figures_are_the_true_ones(chain):
    assert (chain.tile("Calls"), chain.tile("Calls", service="shop"), chain.tile("Processes reporting")) == (24, 7, 2)
    assert (chain.tile("Breaks"), chain.tile("Compactions"), chain.tile("Thrash episodes")) == (2, 5, 1)
    assert chain.tile("Hit rate", agent="triage") == 0
    assert chain.tile("Hit rate", agent="steady", model="claude-sonnet-4-6") == pytest.approx(2 / 3, abs=0.03)
    assert 0 < chain.tile("Waste") == chain.tile("Waste", agent="triage") < chain.tile("Spend", agent="triage")


def test_the_ledger_shows_what_was_possible(chain):
    assert chain.tile("Possible hit rate", agent="triage") == pytest.approx(2 / 3, abs=0.03)
    assert chain.tile("Cost of the gap", agent="triage") == pytest.approx(chain.tile("Waste", release="v7"))
    assert chain.tile("Unjudged", agent="triage") == chain.tile("Deploy cost") == 0


def test_each_new_release_is_marked(chain):
    marks = chain.query(BOARDS[0]["annotations"]["list"][0]["target"]["expr"], service="shop")
    assert [mark["metric"] for mark in marks] == [{"job": "shop", "otelctx_release": "v7"}]


def test_scraped_names_follow_the_rule_that_the_collector_applies(chain):
    # Braced units add nothing and "s" adds "_seconds" either way. Other units, and these words, are treated unalike.
    for name, metric in METRICS.items():
        assert re.fullmatch(r"s|\{\w+\}", metric.unit)
        assert not {"total", "seconds", "ratio", ""} & set(re.split(r"[._]", name))
        assert chain.query(promql.series(name)), name
