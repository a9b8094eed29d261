import pytest

from airflow_dex.core.ledger.ledger import Ledger
from tests.ledger.relay import Relay
from tests.support.postgres import with_driver


@pytest.fixture
def ledger(ledger_url):
    ledger = Ledger(ledger_url)
    yield ledger
    ledger.database.engine.dispose()


@pytest.fixture(params=["psycopg", "psycopg2"])
def driver(request):
    return request.param


@pytest.fixture
def postgres_url(postgres, driver):
    """A Postgres ledger that has its tables."""
    url = with_driver(postgres.new_database(), driver)
    with Ledger(url).database.transaction():
        return url


@pytest.fixture
def relay(postgres_url):
    with Relay(postgres_url) as relay:
        yield relay
