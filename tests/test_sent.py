"""The check that the product sends only what its table lists."""

from contextlib import suppress

import pytest
from requests import HTTPError

from airflow_dex.core.gate.session import Session
from airflow_dex.core.snowflake import catalog
from airflow_dex.core.snowflake import sent as table
from airflow_dex.core.snowflake.metadata import MetadataSession
from airflow_dex.executions.sql_api.hook import SqlApiHook
from tests.sandbox.support import ended, start
from tests.support import faulty_network
from tests.support.deployment import XS, Deployment
from tests.support.sent import Sent


@pytest.fixture
def account(shared_sandbox, tmp_path, monkeypatch):
    """As `dex`, without its check."""
    deployment = Deployment(shared_sandbox, tmp_path, monkeypatch)
    deployment.grant("reconcile")
    deployment.grant("suspend", XS)
    return deployment


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("show primary keys", "statement SHOW PRIMARY KEYS"),
        (
            "alter warehouse transforming_xs abort all queries",
            "statement ALTER WAREHOUSE TRANSFORMING_XS ABORT",
        ),
        ("select current_version()", "function CURRENT_VERSION"),
        (
            "select * from snowflake.account_usage.warehouse_events_history",
            "view SNOWFLAKE.ACCOUNT_USAGE.WAREHOUSE_EV",
        ),
    ],
)
def test_what_a_client_may_send_fails_when_the_product_sends_it(account, sql, named):
    with Sent().checked():
        account.hook().run(sql)
    with pytest.raises(pytest.fail.Exception, match=named), Sent().checked():
        MetadataSession(account.sandbox.connect).rows(sql)


def test_a_statement_that_the_gate_adds_to_a_client_s_session_is_checked(account, monkeypatch):
    monkeypatch.setattr(
        Session, "settings_for", lambda *_: [] if account.sent("planted") else ["set planted = 1"]
    )
    with pytest.raises(pytest.fail.Exception, match="statement SET PLANTED"), Sent().checked():
        account.hook().run("select * from values (1)")


def test_a_statement_through_the_sql_api_is_checked(account):
    with pytest.raises(pytest.fail.Exception, match="function CURRENT_VERSION"), Sent().checked():
        SqlApiHook("snowflake_default").select(
            "select current_version()", role=None, warehouse=XS, query_tag=""
        )


def test_a_look_for_an_object_sends_only_a_show_that_snowflake_has(account):
    metadata = MetadataSession(account.sandbox.connect)
    for kind in ("FAILOVER GROUP", "PROVISIONED THROUGHPUT"):
        assert not catalog.has(metadata, kind, ("X",))
    assert [each.sql for each in account.sandbox.statements()] == ["show FAILOVER GROUPS"]


def test_an_http_call_is_checked(account, monkeypatch):
    monkeypatch.setattr(faulty_network, "SENT", sent := Sent())
    with (
        pytest.raises(pytest.fail.Exception, match="call GET /api/v2/warehouses"),
        sent.checked(),
        suppress(HTTPError),
    ):
        SqlApiHook("snowflake_default").get("warehouses", {}, role=None, warehouse="")


def test_a_row_is_unused_until_the_product_sends_it(account):
    with (sent := Sent()).checked():
        account.sandbox.connect().cursor().execute("show locks")
        assert "SHOW LOCKS" in sent.unused()
        MetadataSession(account.sandbox.connect).rows("show locks")
    assert "SHOW LOCKS" not in sent.unused()


def test_only_the_drivers_own_calls_have_no_page():
    rows = (*table.STATEMENTS, *table.FUNCTIONS, *table.VIEWS, *table.ENDPOINTS)
    paths = {row.syntax.split("/")[1] for row in rows if not row.page}
    assert paths == {"session", "queries", "monitoring", "telemetry"}


def test_the_role_cancels_its_user_s_query_with_no_grant(dex):
    def connect():
        return dex.sandbox.connect(user="AIRFLOW")

    query_id = start(dex.sandbox, connect(), "select system$wait(60)")
    assert MetadataSession(connect).cancel_query(query_id)
    assert ended(dex.sandbox, query_id).error_code == 604
