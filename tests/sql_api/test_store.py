"""What a retry does with the request that an earlier try stored."""

import pytest

from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator
from tests.sql_api.by_hand import Store, Tries

SQL = "select system$wait(1)"


class Unreadable(Store):
    def get(self, key):
        raise ConnectionError("the API server is away")


@pytest.fixture
def tries(dex):
    return Tries(DexSnowflakeSqlApiOperator, access="write", sql=SQL)


def test_a_retry_that_cannot_read_the_store_sends_nothing_and_the_next_reconnects(dex, tries):
    tries.defer()
    kept, tries.store = tries.store, Unreadable()
    with pytest.raises(ConnectionError):
        tries.execute()
    tries.store = kept
    tries.execute()

    assert len(dex.sent(SQL)) == 1
    dex.assert_ledger_equals_meter()


def test_in_observe_mode_a_store_that_cannot_be_read_fails_nothing(dex, tries):
    dex.policy(budget={"mode": "observe"})
    tries.execute()
    tries.store = Unreadable()
    tries.execute()

    assert (len(dex.sent(SQL)), tries.ledger["status"]) == (2, "success")


def test_a_retry_that_does_not_reconnect_names_the_query_that_it_repeats(dex, tries, caplog):
    tries.fire(tries.defer())
    tries.execute(durable=False)

    earlier, _ = dex.sent(SQL)
    assert f"Query {earlier.query_id} of an earlier try has succeeded" in caplog.text
