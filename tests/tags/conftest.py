from tests.instrumentation.conftest import claude, found, simulator, unobserved  # noqa: F401
from tests.report.conftest import cli, db, store  # noqa: F401
from tests.telemetry.conftest import backend  # noqa: F401
