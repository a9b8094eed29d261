from datetime import timedelta

import pytest
import requests
from airflow.providers.snowflake.utils.sql_api_generate_jwt import JWTGenerator
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from tests.sandbox.support import TPCH, XS, ended
from tests.support.programs import until


@pytest.fixture
def submit(api):
    def post(statement, params=None, headers=None, **fields):
        body = {"statement": statement, "warehouse": XS, "database": "ANALYTICS", **fields}
        return api("POST", "statements", params=params, headers=headers, json=body)

    return post


def test_values_arrive_as_strings(sandbox, submit):
    reply = submit(
        "select ?, 1.50, true, null, '1970-01-03'::date, '1970-01-01 00:00:01'::timestamp_ntz",
        bindings={"1": {"type": "FIXED", "value": "7"}},
        parameters={"query_tag": "t"},
    )
    assert (reply.status_code, reply.json()["data"]) == (
        200,
        [["7", "1.50", "true", None, "2", "1.000000000"]],
    )
    assert sandbox.statements()[0].query_tag == "t"


def test_a_large_result_comes_in_partitions(api, submit):
    body = submit(f"select o_orderkey from {TPCH}.orders").json()
    keys = body["data"]
    for number in range(1, len(body["resultSetMetaData"]["partitionInfo"])):
        keys += api("GET", f"statements/{body['statementHandle']}?partition={number}").json()["data"]
    assert len({key for (key,) in keys}) == 15000


def test_poll_and_cancel(sandbox, api, submit):
    handle = submit("select system$wait(100)", {"async": True}).json()["statementHandle"]
    assert api("GET", f"statements/{handle}").status_code == 202
    assert api("POST", f"statements/{handle}/cancel").status_code == 200
    assert ended(sandbox, handle).error_code == 604
    until(lambda: api("GET", f"statements/{handle}").status_code == 422)
    assert api("POST", "statements/unknown/cancel").json()["code"] == "000709"


def test_a_batch_names_its_statements(api, submit):
    body = submit("set a = 5; select $a", parameters={"MULTI_STATEMENT_COUNT": 2}).json()
    assert api("GET", f"statements/{body['statementHandles'][1]}").json()["data"] == [["5"]]


@pytest.mark.parametrize(
    ("statement", "fields", "status", "code"),
    [
        ("select system$wait(100)", {"timeout": 1}, 408, "000630"),
        ("select 1", {"parameters": {"statement_timeout_in_seconds": 1}}, 400, "391917"),
        ("select 1; select 2", {}, 422, "000008"),
        ("use warehouse transforming_xl", {}, 422, "391911"),
        ("select system$wait(0.1)", {"warehouse": XS.lower()}, 422, "000606"),
        ("select 1", {"headers": {"Authorization": ""}}, 401, "390101"),
        (None, {}, 400, "390142"),
    ],
)
def test_failures(submit, statement, fields, status, code):
    reply = submit(statement, **fields)
    assert (reply.status_code, reply.json()["code"]) == (status, code)


def test_the_providers_jwt_logs_in_until_it_expires(sandbox, submit):
    key = load_pem_private_key(sandbox.key_file.read_bytes(), sandbox.passphrase.encode())

    def headers(minutes):
        token = JWTGenerator(sandbox.account, "airflow", key, lifetime=timedelta(minutes=minutes)).get_token()
        return {"Authorization": f"Bearer {token}", "X-Snowflake-Authorization-Token-Type": "KEYPAIR_JWT"}

    assert submit("select current_user()", headers=headers(5)).json()["data"] == [["AIRFLOW"]]
    assert submit("select 1", headers=headers(-5)).status_code == 401


@pytest.mark.parametrize(("retry", "count"), [(True, 1), (False, 2)])
def test_a_resend_after_a_lost_reply(sandbox, sql, submit, retry, count):
    sql("create table t (a int)")
    sandbox.fail_next_reply()
    with pytest.raises(requests.ConnectionError):
        submit("insert into t values (1)", {"requestId": "r"})
    assert submit("insert into t values (1)", {"requestId": "r", "retry": retry}).status_code == 200
    assert sql("select count(*) from t") == [(count,)]


def test_a_resend_of_a_running_statement_runs_it_again(sandbox, submit):
    sandbox.fail_next_reply(503)
    params = {"requestId": "r", "async": True, "retry": True}
    assert [submit("select system$wait(100)", params).status_code for _ in range(2)] == [503, 202]
    assert len(sandbox.statements()) == 2
