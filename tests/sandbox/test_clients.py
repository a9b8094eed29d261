"""The sandbox itself, and the stock clients that reach it over TLS."""

import json
import ssl
import stat
import urllib.request
from pathlib import Path

import pytest
import sqlalchemy
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

from airflow_dex.sandbox import Sandbox
from tests.sandbox.support import XL, XS, fails, start


def stock_hook(sandbox, monkeypatch):
    for name, value in sandbox.env.items():
        monkeypatch.setenv(name, value)
    return SnowflakeHook()


def test_the_stock_hook(sandbox, monkeypatch):
    hook = stock_hook(sandbox, monkeypatch)
    hook.run("create table t (a int primary key, b varchar(5)); insert into t values (1, 'x')")
    hook.insert_rows("t", [(2, "y"), (3, None)])
    assert hook.get_df("select a from t order by a").to_dict("list") == {"A": [1, 2, 3]}
    with hook.get_sqlalchemy_engine({"poolclass": sqlalchemy.NullPool}).connect() as connection:
        assert [column["name"] for column in sqlalchemy.inspect(connection).get_columns("t")] == ["a", "b"]
        assert connection.execute(sqlalchemy.text("select b from t where a = :a"), {"a": 2}).scalar() == "y"
        assert sqlalchemy.inspect(connection).has_table("t")
    assert {login.method for login in sandbox.logins()} == {"key_pair"}


def test_the_key_is_encrypted_and_private(sandbox):
    key = Path(json.loads(sandbox.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"])["extra"]["private_key_file"])
    assert "ENCRYPTED PRIVATE KEY" in key.read_text()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("password", {}),
        ("oauth", {"authenticator": "oauth", "token": "t"}),
        ("programmatic_access_token", {"authenticator": "programmatic_access_token", "token": "t"}),
    ],
)
def test_logins_record_their_method(sandbox, method, arguments):
    connection = sandbox.connect(**arguments)
    assert [(login.method, login.session_id) for login in sandbox.logins()] == [
        (method, connection.session_id)
    ]


def test_a_workload_identity_login(sandbox):
    """Sent without the connector, which offers a workload identity to Snowflake's own hosts only."""
    body = {"data": {"AUTHENTICATOR": "WORKLOAD_IDENTITY", "PROVIDER": "OIDC", "TOKEN": "t"}}
    url = f"https://{sandbox.host}:{sandbox.port}/session/v1/login-request"
    context = ssl.create_default_context(cafile=sandbox.ca_file)
    with urllib.request.urlopen(url, json.dumps(body).encode(), context=context) as reply:
        assert json.load(reply)["success"]
    assert [login.method for login in sandbox.logins()] == ["workload_identity"]


def test_a_login_sets_the_sessions_context(sandbox):
    context = {
        "warehouse": XL.lower(),
        "database": "snowflake_sample_data",
        "schema": "tpch_sf1",
        "role": "r",
    }
    parameters = {"query_tag": "tag", "STATEMENT_TIMEOUT_IN_SECONDS": 9, "TIMEZONE": "Asia/Tokyo"}
    connection = sandbox.connect(**context, session_parameters=parameters)
    query = "select current_role(), current_session(), '2024-01-01'::timestamp_ltz from region"
    role, session, midnight = connection.cursor().execute(query).fetchone()
    assert (role, session, midnight.isoformat()) == (
        "R",
        str(connection.session_id),
        "2024-01-01T00:00:00+09:00",
    )
    assert [(each.warehouse, each.query_tag, each.timeout) for each in sandbox.statements()] == [
        (XL, "tag", 9)
    ]


def test_reset_starts_afresh(sandbox, monkeypatch, connection, sql):
    sql("create table t (a int)", f"drop warehouse {XL}")
    start(sandbox, connection, "select system$wait(100)")
    outsider = stock_hook(sandbox, monkeypatch).get_conn()
    sandbox.reset()
    with outsider, fails(390111):
        outsider.cursor().execute("select 1")
    assert (sandbox.statements(), sandbox.logins(), sandbox.billed_seconds(XS)) == ([], [], 0)
    cursor = sandbox.connect().cursor()
    assert (cursor.execute("show tables").rowcount, cursor.execute("show warehouses").rowcount) == (0, 2)


def test_a_second_sandbox_is_another_account(sandbox, sql, monkeypatch, tmp_path):
    sql("create table t (a int)")
    with Sandbox(account="second", scale=0.001, directory=tmp_path, names=["localhost"]) as second:
        hook = stock_hook(second, monkeypatch)
        assert hook.get_first("select current_account_name()") == ("SECOND",)
        assert hook.get_records("show tables") == []
        assert hook.get_first("select count(*) from snowflake_sample_data.tpch_sf1.orders") == (1500,)
    assert sql("select current_account_name()") == [(sandbox.account,)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ca.pem", "rsa_key.p8"]
