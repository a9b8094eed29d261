import pytest
import requests


@pytest.fixture
def sandbox(shared_sandbox):
    shared_sandbox.reset()
    return shared_sandbox


@pytest.fixture
def connection(sandbox):
    return sandbox.connect()


@pytest.fixture
def sql(connection):
    """Runs statements in one session, and returns the last one's rows."""
    return runner(connection)


@pytest.fixture
def other(sandbox):
    """The same, in a second session."""
    return runner(sandbox.connect())


def runner(connection):
    return lambda *statements: [connection.cursor().execute(each).fetchall() for each in statements][-1]


@pytest.fixture
def api(sandbox):
    """Makes an HTTPS request under /api/v2 with a bearer token."""
    with requests.Session() as http:
        http.trust_env, http.verify = False, str(sandbox.ca_file)
        http.headers["Authorization"] = "Bearer token"
        yield lambda verb, path, **options: http.request(
            verb, f"{sandbox.url}/api/v2/{path}", timeout=60, **options
        )


@pytest.fixture
def adbc(sandbox):
    """A connection through ADBC, which wraps the Go driver."""
    dbapi = pytest.importorskip("adbc_driver_snowflake.dbapi")
    options = {
        "account": sandbox.account,
        "uri.protocol": "http",
        "uri.host": "127.0.0.1",
        "uri.port": sandbox.plain_url.rpartition(":")[2],
        "warehouse": "TRANSFORMING_XS",
        "db": "ANALYTICS",
        "schema": "PUBLIC",
        "client_option.disable_telemetry": "true",
    }
    login = {f"adbc.snowflake.sql.{name}": value for name, value in options.items()}
    with dbapi.connect(
        db_kwargs={"username": "ADMIN", "password": "sandbox", **login}, autocommit=True
    ) as each:
        yield each
