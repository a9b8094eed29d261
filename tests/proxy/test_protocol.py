"""Each part of the drivers' protocol, through the proxy to the sandbox over TLS."""

import gzip
import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pandas
import pytest
import requests
from snowflake.connector.errors import DatabaseError, ProgrammingError
from snowflake.connector.pandas_tools import write_pandas

from airflow_dex.executions.proxy import proxy, queries
from airflow_dex.sandbox.wire import replies
from tests.gate.test_budgets import QUERY, wait
from tests.support.deployment import TPCH, XS
from tests.support.programs import until
from tests.support.sent import SENT
from tests.support.timing import while_running


def call(served, token, path, body=None, method="POST", **more):
    with requests.Session() as http:
        http.trust_env = False
        headers = {"Authorization": f'Snowflake Token="{token}"', **more.pop("headers", {})}
        return http.request(method, served.url + path, json=body, headers=headers, timeout=30, **more)


def submit(served, token, sql, request_id=None, **more):
    path = f"/queries/v1/query-request?requestId={request_id or uuid.uuid4()}"
    return call(served, token, path, {"sqlText": sql, **more}).json()


def test_a_client_gets_the_connections_login_and_its_own_choices(dex, serve):
    dex.admin("create schema staging")
    served = serve(budget=20)
    connection = served.connect(
        schema="staging", application="mine", session_parameters={"query_tag": '{"a": 1}'}
    )
    assert connection.cursor().execute(QUERY).fetchall()
    [login] = [login for login in dex.sandbox.logins() if login.session_id == connection.session_id]
    [statement] = dex.sent(QUERY)
    assert (login.user, login.method, login.application, connection.schema) == (
        "AIRFLOW",
        "key_pair",
        "mine",
        "STAGING",
    )
    assert (statement.session_id, statement.timeout, statement.warehouse) == (connection.session_id, 20, XS)
    assert json.loads(statement.query_tag)["a"] == 1
    served.close()
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    ("password", "extra", "method"),
    [
        ("a-password", {}, "password"),
        ("a-token", {"authenticator": "programmatic_access_token"}, "programmatic_access_token"),
        ("", {"authenticator": "oauth", "grant_type": "client_credentials"}, "oauth"),
    ],
)
def test_it_logs_in_by_the_connections_method(dex, serve, monkeypatch, password, extra, method):
    monkeypatch.setattr(
        "airflow.providers.snowflake.hooks.snowflake._SnowflakeOAuthManager.get_valid_oauth_token",
        lambda *_, **__: "access",
    )
    dex.connection(password, private_key_file=None, **extra)
    serve().connect().cursor().execute(QUERY)
    assert {login.method for login in dex.sandbox.logins()} == {method}


def test_each_login_signs_a_token_of_its_own(dex, serve, monkeypatch):
    """One lasts a minute, and dbt's threads may log in hours apart."""
    signed, encode = [], __import__("jwt").encode
    served = serve()
    served.connect()
    monkeypatch.setattr("jwt.encode", lambda *given, **more: signed.append(given) or encode(*given, **more))
    served.connect(), served.connect()
    assert len(signed) == 2


def test_no_answer_holds_a_token_that_snowflake_would_take(dex, serve):
    dex.connection(client_request_mfa_token=True)
    served = serve()
    asking = {"CLIENT_STORE_TEMPORARY_CREDENTIAL": True, "CLIENT_REQUEST_MFA_TOKEN": True}
    login = {"data": {"PASSWORD": served.secret, "SESSION_PARAMETERS": asking}}
    answers = [call(served, "", "/session/v1/login-request", login).json()]
    token = answers[0]["data"]["token"]
    dex.sandbox.expire_tokens()
    answers += [submit(served, token, QUERY), call(served, token, "/session/token-request", {}).json()]
    assert [answer["success"] for answer in answers] == [True] * 3
    assert dex.sandbox.tokens() and not [each for each in dex.sandbox.tokens() if each in json.dumps(answers)]
    direct = requests.post(
        f"{dex.sandbox.plain_url}/session/heartbeat",
        headers={"Authorization": f'Snowflake Token="{token}"'},
        timeout=9,
    )
    assert not direct.json()["success"]


def test_a_request_without_the_secret_or_after_the_task_is_refused(dex, serve):
    served, other = serve(), serve()
    for password in ("wrong", other.secret, f":{served.secret}"):
        with pytest.raises(DatabaseError, match="only its task's secret"):
            served.connect(password=password)
    assert submit(served, served.secret, QUERY)["code"] == "390111"
    assert dex.sandbox.logins() == []
    token = served.connect().rest.token
    served.close()
    with pytest.raises(requests.ConnectionError):
        submit(served, token, QUERY)
    assert not dex.sent(QUERY)


def test_a_long_query_polls_on_both_sides(dex, serve, monkeypatch):
    monkeypatch.setattr(replies, "LONG_POLL", 0.3)
    monkeypatch.setattr(queries, "LONG_POLL", 0.4)
    assert serve().connect(socket_timeout=1).cursor().execute(wait(2)).fetchall() == [("waited 2 seconds",)]
    assert len(dex.sent(wait(2))) == 1


def test_an_async_query_is_fetched_by_its_id_and_charged_to_its_end(dex, serve):
    cursor = (served := serve()).connect().cursor()
    cursor.execute_async(wait(2))
    cursor.get_results_from_sfqid(cursor.sfqid)
    assert cursor.fetchall() == [("waited 2 seconds",)]
    served.close()
    assert dex.entries()[0]["statement_seconds"] == pytest.approx(dex.ran(wait(2)), abs=0.5)


def test_a_clients_cancel_reaches_its_query(dex, serve):
    cursor = serve().connect().cursor()
    with pytest.raises(ProgrammingError, match="000604"):
        cursor.execute(wait(30), timeout=1)
    cursor.execute_async(wait(31))
    assert cursor.abort_query(cursor.sfqid)
    assert until(lambda: dex.sent(wait(31))[0].error_code) == 604


def test_a_request_that_waits_for_its_admission_is_told_to_poll_and_can_be_withdrawn(dex, serve, monkeypatch):
    monkeypatch.setattr(queries, "LONG_POLL", 0.3)
    dex.policy(budget={"session_ceiling": 130})
    with while_running(dex.hook(warehouse="transforming_xl").run):
        cursor = serve().connect(socket_timeout=1).cursor()
        with pytest.raises(ProgrammingError, match="000604"):
            cursor.execute(QUERY, timeout=2)
    time.sleep(1)
    assert (dex.sent(QUERY), dex.entries(kind="refusal")) == ([], [])


def test_a_resend_is_admitted_and_run_once(dex, serve):
    dex.admin("create table t (a varchar)")
    served, request_id = serve(), uuid.uuid4()
    token, sql = served.connect().rest.token, "insert into t select system$wait(1)"
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: submit(served, token, sql, request_id), range(3)))
    for _ in range(9):
        submit(served, token, "show tables")
    answers.append(submit(served, token, sql, request_id))
    assert len({answer["data"]["queryId"] for answer in answers}) == 1
    assert (
        len(dex.sent(sql)),
        served.context.gate.holder.query_ids.count(answers[0]["data"]["queryId"]),
    ) == (
        1,
        1,
    )


def test_an_expired_token_is_renewed_and_the_statement_runs_once(dex, serve):
    cursor = serve().connect().cursor()
    dex.sandbox.expire_tokens()
    assert cursor.execute(QUERY).fetchall()
    assert len(dex.sent(QUERY)) == 1


@pytest.mark.parametrize("reading", ["gone", "expired", "renewal_fails"])
def test_a_session_that_has_ended_fails_its_client_and_is_not_replayed(dex, serve, reading):
    dex.sandbox.reset(readings={"ended_session": reading})
    connection = serve().connect()
    dex.admin(f"select system$abort_session({connection.session_id})")
    with pytest.raises(ProgrammingError, match=r"39011[14]"):
        connection.cursor().execute("show tables")


def test_a_heartbeat_is_passed_on(dex, serve):
    connection = serve().connect()
    assert connection.is_valid()
    assert dex.sandbox.heartbeats() == [connection.session_id]


def test_binds_batches_and_large_bind_uploads(dex, serve):
    cursor = serve().connect(paramstyle="qmark").cursor()
    cursor.execute("create table t (a int, b varchar)")
    cursor.executemany("insert into t values (?, ?)", [(n, "it's") for n in range(40_000)])
    assert cursor.execute("select count(*) from t where b = ?", ["it's"]).fetchall() == [(40_000,)]
    cursor.execute("select 1; select 2", num_statements=2)
    assert (cursor.fetchall(), cursor.nextset().fetchall(), bool(dex.sent("put "))) == ([(1,)], [(2,)], True)


def test_describing_is_guarded_and_needs_no_budget(dex, serve):
    dex.policy({"databases": [TPCH]}, {"session_ceiling": 0})
    cursor = serve().connect().cursor()
    assert cursor.describe(f"select * from {TPCH}.region")[0].name == "R_REGIONKEY"
    with pytest.raises(ProgrammingError, match="source_not_allowed"):
        cursor.describe("select * from analytics.public.secret")
    assert dex.sandbox.billed_seconds(XS) == 0


def test_chunks_go_straight_to_the_client(serve):
    cursor = serve().connect().cursor().execute("select seq4() from table(generator(rowcount => 200000))")
    assert (len(cursor.get_result_batches()) > 1, len(cursor.fetchall())) == (True, 200_000)


def test_put_get_and_write_pandas(dex, serve):
    connection = serve().connect()
    assert write_pandas(connection, pandas.DataFrame({"A": [1, 2]}), "T", auto_create_table=True)[2] == 2
    (dex.folder / "up.csv").write_text("1\n")
    (down := dex.folder / "down").mkdir()
    connection.cursor().execute(f"put file://{dex.folder}/up.csv @~/x auto_compress=false").execute(
        f"get @~/x file://{down}"
    )
    assert ((down / "up.csv").read_text(), dex.peek("select * from t order by 1")) == ("1\n", [(1,), (2,)])


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/api/v2/statements", {"statement": QUERY}),
        ("GET", "/API/v2/databases", None),
        ("POST", "/queries/v2/query-request", {"text": QUERY}),
        ("POST", "/queries/v1/query-request/", {"sqlText": QUERY}),
        ("POST", "/%71ueries/v1/query-request;a", {"sqlText": QUERY}),
        ("POST", "/new/way", {"sqlText": QUERY}),
        ("GET", "/new/way?sql=select+1", None),
        ("POST", "/session/authenticator-request", {}),
    ],
)
def test_an_unknown_way_to_run_sql_is_not_passed_on(dex, serve, method, path, body):
    answer = call(served := serve(), served.connect().rest.token, path, body, method)
    assert (answer.status_code, "[not_gated]" in answer.text, dex.sent(QUERY)) == (403, True, [])


def test_what_is_unknown_and_harmless_is_passed_on(serve):
    answer = call(served := serve(), served.connect().rest.token, "/metrics/send", {"count": 1})
    assert (answer.status_code, "/metrics/send" in answer.json()["message"]) == (404, True)
    SENT.unlisted.remove("The call POST /metrics/send")  # It is the client's.


def test_a_request_that_is_broken_or_too_large_gets_an_error_and_the_proxy_serves_on(serve, monkeypatch):
    served = serve()
    connection, path = served.connect(), f"/queries/v1/query-request?requestId={uuid.uuid4()}"
    token, zipped = connection.rest.token, {"Content-Encoding": "gzip"}
    for data, headers in (
        (b"{", {}),
        (b"[]", {}),
        (b'{"sqlText": 1}', {}),
        (b"[" * 100_000, {}),
        (b"x", zipped),
    ):
        assert call(served, token, path, data=data, headers=headers).status_code == 400
    monkeypatch.setattr(proxy, "MAX_REQUEST", 1 << 20)
    assert (
        "sql_too_large"
        in call(served, token, path, data=gzip.compress(b" " * (1 << 24)), headers=zipped).text
    )
    assert connection.cursor().execute("select 1").fetchall() == [(1,)]


def test_it_ends_the_sessions_and_the_statements_that_a_client_leaves(dex, serve):
    dex.admin("create table t (a int)")
    served = serve()
    idle, busy = served.connect(), served.connect()
    idle.cursor().execute("begin").execute("insert into t values (1)")
    with ThreadPoolExecutor() as pool:
        pool.submit(submit, served, busy.rest.token, wait(60))
        until(lambda: dex.sent(wait(60)))
        served.close()
    assert not {idle.session_id, busy.session_id} & set(dex.sandbox.open_sessions())
    assert (dex.sent(wait(60))[0].error_code, dex.peek("select * from t")) == (604, [])
    dex.assert_ledger_equals_meter()
