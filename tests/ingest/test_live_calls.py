import math
import socket

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from otelctx.export.telemetry import Telemetry
from otelctx.faults import Faults
from otelctx.ingest import Ingest
from otelctx.settings import Settings, load
from otelctx.storage import Store
from tests.support.exchanges import HELLO, MESSAGES, exchange, tokens

CALL = exchange(MESSAGES, {"model": "claude-sonnet-4-6", "messages": HELLO}, {"usage": tokens(5)}, started=1.8e9)


class Kept(list):
    write = list.extend


def origin(*outputs):
    ingest = Ingest(load(), [kept := Kept(), *outputs], Faults(strict=True))
    ingest.take(CALL)
    ingest.write()
    found = kept[0].analysed.call.origin
    return found.service, found.host, found.release


@pytest.mark.parametrize(
    ("variables", "service", "release"),
    [
        ({}, None, None),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=my%20shop, service.version=1.2"}, "my shop", "1.2"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=a", "OTEL_SERVICE_NAME": "b"}, "b", None),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.version=1.2", "OTELCTX_RELEASE": "41"}, None, "41"),
    ],
)
def test_the_environment_names_the_deployment(monkeypatch, variables, service, release):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert origin() == (service, socket.gethostname(), release)


def test_the_applications_resource_names_it_too():
    resource = Resource({"service.name": "shop", "service.version": "7", "host.name": "pod-1"})
    assert origin(Telemetry(TracerProvider(resource=resource))) == ("shop", "pod-1", "7")
    assert origin(Telemetry(TracerProvider()))[0] is None


def test_flush_says_once_that_calls_were_not_stored(tmp_path):
    (tmp_path / "file").touch()
    ingest = Ingest(Settings(), [Store(tmp_path / "file" / "otelctx.db")], Faults(strict=False))
    ingest.take(CALL)
    ingest.write()
    assert [ingest.flush(math.inf), ingest.flush(math.inf)] == [False, True]
