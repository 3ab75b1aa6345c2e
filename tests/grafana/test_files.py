"""The shipped files are fresh, and valid by their own tools' lights."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from grafana.generator import FOLDER, files
from tests.support.needs import missing, program

RULES = yaml.safe_load((FOLDER / "prometheus/rules.yml").read_text())["groups"][0]["rules"]
ALERTS = [rule for rule in RULES if "alert" in rule]
BOARDS = sorted((FOLDER / "dashboards").iterdir())
PANELS = {"stat": "Stat", "table": "Table", "timeseries": "TimeSeries", "bargauge": "BarGauge"}


def run(*command, **options):
    done = subprocess.run([program(command[0]), *command[1:]], capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


def test_the_generated_files_are_not_stale():
    made = files()
    stale = [path.name for path in {*made, *BOARDS} if not path.exists() or path.read_text() != made.get(path)]
    assert not stale, "run `python -m grafana.generator`"


@pytest.mark.parametrize(
    "command",
    [
        "promtool test rules prometheus/rules.test.yml",
        "promtool check config prometheus/prometheus.yml",
        "amtool check-config alertmanager.yml",
    ],
)
def test_prometheus_tools_accept(command):
    status, said = run(*command.split(), cwd=FOLDER)
    assert status == 0, said


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
def test_each_alert_has_a_runbook_and_is_tested_quiet_firing_and_recovered(alert):
    assert f"\n## {alert['alert']}\n" in (FOLDER / "runbooks.md").read_text()
    stories = [
        [bool(step.get("exp_alerts")) for step in test["alert_rule_test"] if step["alertname"] == alert["alert"]]
        for test in yaml.safe_load((FOLDER / "prometheus/rules.test.yml").read_text())["tests"]
    ]
    assert any(any(story) and not story[0] and not story[-1] for story in stories)


def test_compose_publishes_on_loopback_and_mounts_what_exists():
    for service in yaml.safe_load((FOLDER / "compose.yml").read_text())["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        assert all((FOLDER / mount.split(":")[0]).exists() for mount in service["volumes"] if mount.startswith("./"))


@pytest.mark.parametrize("name", ["collector", "relay"])
def test_each_collector_is_given_all_that_its_configuration_needs(name):
    """No Collector is run. Its image holds no writable folder, and runs as user 10001."""
    services, text = (
        yaml.safe_load((FOLDER / "compose.yml").read_text())["services"],
        (FOLDER / f"{name}.yml").read_text(),
    )
    service, config = services[name], yaml.safe_load(text)
    assert set(re.findall(r"\$\{env:(\w+)\}", text)) <= service.get("environment", {}).keys()
    for parts in *config["service"]["pipelines"].values(), {"extensions": config["service"].get("extensions", [])}:
        assert all(set(names) == set(names) & config.get(kind, {}).keys() for kind, names in parts.items())
    assert not {exporter.partition("/")[0] for exporter in config["exporters"]} & {"otlp", "otlphttp"}  # deprecated
    before = [services[other] for other in service.get("depends_on", ())]
    owned = [
        it["command"][2]
        for it in before
        if it["command"][:2] == ["chown", "10001:10001"] and set(it["volumes"]) <= set(service["volumes"])
    ]
    for folder in re.findall(r"^ +directory: (\S+)", text, re.MULTILINE):
        assert any(Path(folder).is_relative_to(volume) for volume in owned)


# JSON has no enums, so each of the schema's becomes the union of its values. The schema leaves a panel's options and
# queries open, so they are checked apart, against the panel's own type.
PRELUDE = """
import type { Dashboard } from "@grafana/schema";
type Json<T> = 0 extends 1 & T ? any : T extends string ? `${T}` : T extends number ? number
  : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
"""


def type_errors(boards, folder):
    modules = next((up for up in Path(program("tsc")).resolve().parents if (up / "@grafana/schema").exists()), None)
    (folder / "node_modules").symlink_to(modules or missing("@grafana/schema is not installed beside tsc"))
    lines = [PRELUDE]
    for kind, name in PANELS.items():
        module = f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{name}PanelCfg_types.gen"
        lines.append(f'import type * as {kind} from "{module}";')
    for board in boards:
        # An annotation's query and title belong to the data source, which has no schema here.
        marks = [{key: it[key] for key in it.keys() - {"target", "titleFormat"}} for it in board["annotations"]["list"]]
        lines.append(f"({json.dumps(board | {'annotations': {'list': marks}}, indent=1)}) satisfies Json<Dashboard>;")
        for panel in board["panels"]:
            lines.append(f"({json.dumps(panel['options'])}) satisfies Json<Partial<{panel['type']}.Options>>;")
            if custom := panel["fieldConfig"]["defaults"].get("custom"):
                lines.append(f"({json.dumps(custom)}) satisfies Json<Partial<{panel['type']}.FieldConfig>>;")
    (folder / "check.ts").write_text("\n".join(lines))
    options = "--strict --noEmit --skipLibCheck --module preserve --moduleResolution bundler"
    status, said = run("tsc", *options.split(), "check.ts", cwd=folder)
    return (re.findall(r"error TS.*", said) or [said]) if status else []


def test_the_dashboards_pass_grafanas_schema(tmp_path):
    assert type_errors([json.loads(path.read_text()) for path in BOARDS], tmp_path) == []


def test_the_schema_check_can_fail(tmp_path):
    board = json.loads(BOARDS[0].read_text())
    board["panels"][0]["gridPos"]["w"] = "wide"
    board["panels"][0]["options"]["graphMode"] = "pie"
    assert len(type_errors([board], tmp_path)) == 2
