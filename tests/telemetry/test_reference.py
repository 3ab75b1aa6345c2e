"""docs/telemetry.md lists what is really emitted: no more, no less."""

import re

from otelctx.export.telemetry import attributes
from otelctx.export.telemetry.metrics import METRICS
from tests.support.emitted import everything
from tests.support.needs import ROOT

NAME = re.compile(r"`((?:otelctx|gen_ai|error)\.[\w.]+)`")


def tables():
    """The rows under each heading, as lists of cells."""
    found = {}
    for section in re.split(r"^#+ ", (ROOT / "docs/telemetry.md").read_text(), flags=re.MULTILINE)[1:]:
        heading, *lines = section.splitlines()
        found[heading.strip("`")] = [line.split("|")[1:-1] for line in lines if line.startswith("| `")]
    return found


def listed(*headings):
    return {name for heading in headings for row in tables()[heading] for name in NAME.findall(row[0])}


def test_span_attributes(backend):
    backend.write(everything())
    assert {name for span in backend.spans() for name in span.attributes} == listed("Spans")


def test_events_and_their_attributes(backend):
    backend.write(everything())
    assert {event.event_name for event in backend.events()} == listed("Log events")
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
    assert set(emitted) == set(METRICS) == listed("Metrics")
    who = {"otelctx.agent", "gen_ai.provider.name", "gen_ai.request.model"}
    for name, kind, unit, labels, _ in tables()["Metrics"]:
        [name] = NAME.findall(name)
        documented = set(NAME.findall(labels)) | (who if "who" in labels else set())
        assert (kind.strip(), unit.strip(" `")) == (METRICS[name].type, emitted[name].unit)
        assert documented == set(METRICS[name].attributes) - {attributes.SERVICE}
        assert documented == set(emitted[name].data.data_points[0].attributes)
