import pytest
import requests

from tests.sandbox.support import fails


@pytest.fixture
def post(sandbox):
    with requests.Session() as http:
        http.trust_env, http.verify = False, str(sandbox.ca_file)
        yield lambda path, token, **body: http.post(
            f"{sandbox.url}{path}?requestId=1",
            json=body,
            headers={"Authorization": f'Snowflake Token="{token}"'},
            timeout=30,
        ).json()


def test_the_connector_renews_and_its_statement_runs_once(sandbox, connection, sql):
    sql("create temporary table t (id int)")
    first = {connection.rest.token, connection.rest.master_token}
    sandbox.expire_tokens()
    assert sql("insert into t values (1)", "select * from t") == [(1,)]
    assert sandbox.tokens() == first | {connection.rest.token, connection.rest.master_token}
    assert len(sandbox.tokens()) == 4
    assert [login.client for login in sandbox.logins()] == ["PythonConnector"]


def test_an_expired_or_replaced_token_runs_nothing(sandbox, connection, post):
    old = connection.rest.token
    renewed = post("/session/token-request", connection.rest.master_token, requestType="RENEW")["data"]
    assert post("/queries/v1/query-request", old, sqlText="select 1")["code"] == "390112"
    assert post("/session/heartbeat", renewed["sessionToken"])["success"]
    sandbox.expire_tokens()
    assert post("/queries/v1/query-request", renewed["sessionToken"], sqlText="select 1")["code"] == "390112"
    assert sandbox.statements() == []


def test_neither_token_does_the_work_of_the_other(connection, post):
    assert not post("/session/token-request", connection.rest.token, requestType="RENEW")["success"]
    assert not post("/session/heartbeat", connection.rest.master_token)["success"]


@pytest.mark.parametrize(
    ("asked", "given"),
    [("CLIENT_STORE_TEMPORARY_CREDENTIAL", "idToken"), ("CLIENT_REQUEST_MFA_TOKEN", "mfaToken")],
)
def test_a_login_gets_the_token_that_it_asks_for(sandbox, post, asked, given):
    login = {"LOGIN_NAME": "A", "PASSWORD": "p", "SESSION_PARAMETERS": {asked: True}}
    data = post("/session/v1/login-request", "", data=login)["data"]
    assert [key for key in ("idToken", "mfaToken") if data[key]] == [given]
    assert sandbox.tokens() == {data["token"], data["masterToken"], data[given]}


def test_heartbeats_and_logouts_renew_too(sandbox, connection):
    second = sandbox.connect()
    assert sandbox.open_sessions() == [connection.session_id, second.session_id]
    sandbox.expire_tokens()
    assert connection.is_valid()
    second.close()
    assert sandbox.heartbeats() == sandbox.open_sessions() == [connection.session_id]


@pytest.mark.parametrize(("reading", "code"), [("gone", 390111), ("renewal_fails", 390114)])
def test_an_ended_session_cannot_be_renewed(sandbox, reading, code):
    sandbox.reset(readings={"ended_session": reading})
    connection = sandbox.connect()
    connection.rest.delete_session()
    with fails(code):
        connection.cursor().execute("select 1")
