import pytest

from airflow_dex.core.ledger.ledger import Ledger
from tests.cli.test_commands import command  # noqa: F401
from tests.fleet.conftest import airflow_variables, published  # noqa: F401
from tests.sharing.support import Desk


@pytest.fixture
def desk(ledger_url):
    return Desk(Ledger(ledger_url))
