"""The source of grafana/dashboards/ and grafana/prometheus/rules.yml. Run `python -m grafana.generator`."""

import json
from pathlib import Path

import yaml

from grafana.generator.dashboards import dashboards
from grafana.generator.rules import rules

FOLDER = Path(__file__).resolve().parents[1]


def files() -> dict[Path, str]:
    made = {
        FOLDER / "dashboards" / f"{board['uid']}.json": json.dumps(board, indent=2) + "\n" for board in dashboards()
    }
    header = "# Generated from grafana/generator/rules.py by `python -m grafana.generator`.\n"
    return made | {FOLDER / "prometheus" / "rules.yml": header + yaml.safe_dump(rules(), sort_keys=False, width=116)}
