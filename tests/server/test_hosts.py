"""Real hosts and a real server, as a user would run them."""

import pytest

from otelctx.simulator import Simulator
from otelctx.storage import queries
from tests.support.commands import report
from tests.support.live import finish, start, write_script
from tests.support.serving import Serving, stored

CLOCK = """
otelctx.instrument()
ask("Hello", system=f"It is 09:4{sys.argv[1]}.\\n" + "Follow the manual.\\n" * 900)
"""


@pytest.fixture
def provider():
    with Simulator() as simulator:
        yield simulator


def test_a_change_between_two_short_lived_hosts_is_found(provider, tmp_path):
    script, unused = write_script(tmp_path, CLOCK), tmp_path / "host.db"
    with Serving() as server:
        for host in "12":
            names = {"OTEL_RESOURCE_ATTRIBUTES": f"service.name=shop,host.name=web-{host}"}
            _, errors = finish(
                start(script, provider.url, host, OTELCTX_SERVER=server.url, OTELCTX_DB=str(unused), **names)
            )
            assert errors == ""
        assert "system_changed" in server.stop()
    first, second = report()["calls"]
    assert (first["host"], second["host"], second["service"]) == ("web-1", "web-2", "shop")
    assert "Line 1 changed" in second["break"]["detail"]
    assert sorted(it.host for it in stored(queries.hosts)) == ["web-1", "web-2"]
    assert not unused.exists()
