"""The ledger is away, or is not one that every worker shares."""

import pytest

from tests.gate.test_budgets import QUERY, refusal
from tests.support import postgres as pg


@pytest.fixture
def own_postgres(dex, postgres):
    with pg.Postgres() as server:
        dex.use_ledger(server.new_database())
        yield server


def test_billed_work_is_refused_as_retryable_and_free_work_goes_on(dex, own_postgres):
    own_postgres.stop()
    refused = refusal(dex.hook().run, QUERY)
    assert (refused.code, refused.retryable) == ("ledger_unreachable", True)
    dex.hook().run(["create table t (id int)", "show tables", "drop table t"])
    assert dex.state() == "SUSPENDED"
    own_postgres.start()
    dex.hook().run(QUERY)
    dex.assert_ledger_equals_meter()


def test_an_outage_at_settlement_loses_no_charge_and_fails_nothing(dex, own_postgres):
    assert dex.hook().run(QUERY, handler=lambda cursor: own_postgres.stop() or "done") == "done"
    own_postgres.start()
    assert dex.entries() == []
    dex.hook(warehouse="transforming_xl").run(QUERY)
    assert [entry["kind"] for entry in dex.entries()] == ["settlement", "settlement"]
    dex.assert_ledger_equals_meter()


def test_observe_mode_runs_without_a_ledger(dex):
    dex.policy(budget={"mode": "observe"})
    dex.setenv(AIRFLOW__DEX__LEDGER_CONN_ID="missing")
    assert dex.hook().get_first(QUERY)[0] > 0


@pytest.mark.parametrize(
    "variables",
    [
        {"AIRFLOW__CORE__EXECUTOR": "CeleryExecutor"},
        {"AIRFLOW__CORE__EXECUTOR": "LocalExecutor,batch:my.company.BatchExecutor"},
        {"AIRFLOW_IS_K8S_EXECUTOR_POD": "True"},
    ],
)
def test_sqlite_is_refused_under_an_executor_that_spans_hosts(dex, variables):
    dex.setenv(**variables)
    refused = refusal(dex.hook().run, QUERY)
    assert (refused.code, refused.retryable) == ("ledger_not_shared", False)
    assert "ledger_conn_id" in refused.message
    assert not (dex.folder / "dex" / "ledger.db").exists()
