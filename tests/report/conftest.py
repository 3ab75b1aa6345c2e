import json
import os
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from otelctx.cli import app
from otelctx.storage import Store
from tests.sources.recorded import Recorded
from tests.support.service import Service
from tests.support.traffic import Agent
from tests.support.wires import WIRES


@pytest.fixture
def cli():
    """The commands in this process, which is much quicker than starting one for each."""

    def run(*arguments, status=0, **variables):
        done = CliRunner().invoke(app, map(str, arguments), env={"COLUMNS": "100"} | variables, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


@pytest.fixture
def db():
    return Path(os.environ["OTELCTX_DB"])


@pytest.fixture
def store(db):
    def write(*results):
        with closing(Store(db)) as opened:
            opened.sink.write(results)

    return write


@pytest.fixture
def agent():
    return Agent(Recorded(), WIRES["messages"])


@pytest.fixture
def service(db):
    with closing(Store(db)) as store:
        yield Service(store)


@pytest.fixture
def problems(cli):
    return lambda *options: json.loads(cli("report", "--json", *options).stdout)["problems"]
