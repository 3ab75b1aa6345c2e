"""The manual lists what is really emitted: no more, no less."""

import re

from docs import generate
from otelctx.export.telemetry import attributes
from otelctx.export.telemetry.metrics import METRICS
from tests.support.emitted import everything
from tests.support.needs import ROOT


def listed(*places):
    """The attributes in the rows of the generated table whose first cell holds one of these."""
    return {name for on, names in generate.attributes().items() if any(it in on for it in places) for name in names}


def test_span_attributes(backend):
    backend.write(everything())
    assert {name for span in backend.spans() for name in span.attributes} == listed("span")


def test_events_and_their_attributes(backend):
    backend.write(everything())
    section = (ROOT / "docs/reference/telemetry.md").read_text().partition("## Events")[2].partition("\n## ")[0]
    assert {event.event_name for event in backend.events()} == set(re.findall(r"^\| `(.+?)`", section, re.MULTILINE))
    of_the_span = set(backend.spans()[0].attributes)
    for event in backend.events():
        repeats = set() if event.event_name in ("otelctx.compaction", "otelctx.alert") else of_the_span
        assert set(event.attributes) == listed(event.event_name) | repeats


def test_the_sample_fills_every_table(backend):
    backend.write(everything())
    declared = {name for table in vars(attributes).values() if type(table) is attributes.Table for name in table.names}
    assert declared <= {name for event in backend.events() for name in event.attributes}


def test_metrics(backend):
    backend.write(everything())
    emitted = backend.metrics()
    assert set(emitted) == set(METRICS)
    for name, metric in METRICS.items():
        assert metric.unit == emitted[name].unit
        assert set(metric.attributes) - {attributes.SERVICE} == set(emitted[name].data.data_points[0].attributes)
