import pytest

from airflow_dex.integration.task import settings
from tests.cli.test_commands import command  # noqa: F401


@pytest.fixture
def ledger(dex):
    return settings.ledger()
