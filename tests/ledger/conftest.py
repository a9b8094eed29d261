import pytest

from airflow_dex.core.ledger.ledger import Ledger


@pytest.fixture
def ledger(ledger_url):
    ledger = Ledger(ledger_url)
    yield ledger
    ledger.database.engine.dispose()
