"""DexBashOperator and `airflow-dex exec`."""

import base64
import json
import socket
import subprocess
import sys
import time
from urllib.parse import quote, quote_plus

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.gate.test_budgets import QUERY, wait
from tests.proxy.test_every_client import BASH, CONNECTOR
from tests.support.deployment import XL
from tests.support.programs import until

EXEC = [sys.executable, "-m", "airflow_dex", "exec"]


def bash(dex, command, arguments=""):
    return dex.run(f"{BASH}DexBashOperator(task_id='t', bash_command={command!r}, {arguments})", retries=1)[
        "tasks"
    ]["t"]


@pytest.fixture
def client(dex):
    (dex.folder / "client.py").write_text(CONNECTOR)
    return f"{sys.executable} {dex.folder}/client.py"


def _another_key():
    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def test_the_command_gets_the_proxy_and_no_credential(dex):
    key = dex.sandbox.key_file.read_text()
    dex.setenv(
        SNOWFLAKE_PRIVATE_KEY=key,
        SNOWFLAKE_PRIVATE_KEY_PASSPHRASE=dex.sandbox.passphrase,
        SNOWFLAKE_TOKEN_TABLE="kept",
        AIRFLOW_CONN_COPY=dex.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"],
        AIRFLOW_CONN_MY_JSON=json.dumps({"conn_type": "snowflake", "password": "another"}),
        AIRFLOW_CONN_MY_URI="snowflake://admin:another@/public?account=other",
        AIRFLOW_CONN_NOTES="postgres://notes@127.0.0.1/snowflake",
        MY_PHRASE=dex.sandbox.passphrase,
        MY_PEM=key.replace("\n", "\r\n"),
        MY_JSON=json.dumps({"key": key}),
        MY_URL=f"snowflake://u@a?key={quote(key)}",
        MY_BASE64=base64.b64encode(key.strip().encode()).decode(),
        MY_DER=base64.b64encode(dex.hook()._get_conn_params()["private_key"]).decode(),
        DEPLOY_KEY=_another_key(),
    )
    seen = dex.folder / "seen"
    bash(
        dex,
        f'(env; cat /proc/$$/cmdline "$SNOWFLAKE_HOME"/* "$DBT_PROFILES_DIR"/*; echo) > {seen}',
        f"warehouse={XL!r}",
    )
    text = seen.read_text()
    variables = dict(line.split("=", 1) for line in text.splitlines() if line.startswith("SNOWFLAKE_"))
    names = ("ACCOUNT", "USER", "HOST", "PROTOCOL", "WAREHOUSE", "ROLE", "DATABASE", "SCHEMA", "TOKEN_TABLE")
    assert [variables[f"SNOWFLAKE_{name}"] for name in names] == [
        *(
            dex.sandbox.account,
            "AIRFLOW",
            "127.0.0.1",
            "http",
            XL,
            "TRANSFORMER",
            "ANALYTICS",
            "PUBLIC",
            "kept",
        )
    ]
    assert "MY_" not in text
    assert "DEPLOY_KEY=" in text
    assert "AIRFLOW_CONN_NOTES=" in text
    planted = [dex.sandbox.passphrase, key.splitlines()[3], str(dex.sandbox.key_file)]
    assert not [each for each in planted if each in text or base64.b64encode(each.encode()).decode() in text]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(variables["SNOWFLAKE_PORT"])))


@pytest.mark.parametrize(
    ("password", "where"), [('p@ss/"wörd 1', "connection"), ("bin", "connection"), ("postgres", "PGPASSWORD")]
)
def test_the_command_gets_neither_the_ledgers_connection_nor_its_password(dex, postgres, password, where):
    dex.connection(password="snowflakes-password", private_key_file=None)
    login = f"dex:{quote(password, safe='')}@"
    dex.use_ledger(postgres.new_database().replace("dex@", login if where == "connection" else "dex@"))
    holding = {
        "PGPASSWORD": password,
        "DATABASE_URL": f"postgresql://{login}db/other",
        "AIRFLOW_CONN_COPY": json.dumps({"conn_type": "postgres", "password": password}),
        "DB_PASS": f"{password}\n",
        "ARGUMENTS": json.dumps(["--password", password]),
        "LOGINS": f"other:5432:*:a:b\ndb:5432:*:dex:{password}\n",
        "JDBC": f"jdbc:postgresql://db/other?user=dex&password={quote_plus(password)}",
        "DSN": f"host=db password='{password}' user=dex",
        "AIRFLOW_CONN_SNOWFLAKE_COPY": dex.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"],
    }
    kept = {"TOOLS": "/usr/lib/postgresql/bin", "OTHER_URL": "postgres://bin:another@postgres/bin"}
    dex.setenv(**holding, **kept)
    bash(dex, f"env > {dex.folder}/seen")
    seen = {line.partition("=")[0] for line in (dex.folder / "seen").read_text().splitlines()}
    assert seen & {*holding, *kept, "AIRFLOW_CONN_LEDGER"} == set(kept)


def test_a_corporate_proxy_is_kept_for_everything_but_loopback(dex, client):
    with socket.create_server(("127.0.0.1", 0)) as corporate:
        env = {"HTTP_PROXY": f"http://127.0.0.1:{corporate.getsockname()[1]}", "NO_PROXY": "localhost"}
        task = bash(dex, f'{client} "{QUERY}" && echo $HTTP_PROXY $NO_PROXY', f"env={env}, append_env=True")
    assert task["return_value"] == f"{env['HTTP_PROXY']} localhost,127.0.0.1"


def test_its_exit_status_is_passed_on_and_a_refusal_that_it_handles_is_its_own_affair(dex, client):
    assert bash(dex, "exit 99")["state"] == "skipped"
    failed = bash(dex, "exit 3")
    assert (failed["state"], failed["tries"], failed["dex_ledger"]["code"]) == ("failed", 2, None)
    assert bash(dex, f"{client} 'delete from t' || true", "access='read'")["state"] == "success"


def test_exec_asks_first_and_passes_the_status_on(dex, client):
    dex.policy(budget={"ceiling": 100})

    def run(*words):
        return subprocess.run([*EXEC, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)

    unconfirmed = run("--", "touch", str(dex.folder / "ran"))
    assert (
        unconfirmed.returncode,
        "confirmation_needed" in unconfirmed.stderr,
        (dex.folder / "ran").exists(),
    ) == (1, True, False)
    done = run("--confirm", "--budget", "100", "--", "sh", "-c", f'{client} "{QUERY}"; exit 7')
    assert (done.returncode, done.stdout, "spent 60" in done.stderr) == (7, "", True)
    assert "cannot be started" in run("--confirm", "--budget", "100", "--", "no-such-program").stderr
    dex.assert_ledger_equals_meter()


def test_sigterm_to_exec_cancels_the_statement_and_settles(dex, client):
    dex.policy(budget={"ceiling": 200})
    with subprocess.Popen(
        [*EXEC, "--confirm", "--budget", "200", "--", *client.split(), wait(60)]
    ) as process:
        until(lambda: dex.sent(wait(60)), 60)
        time.sleep(0.2)
        process.terminate()
    assert (process.returncode, dex.sent(wait(60))[0].error_code) == (143, 604)
    dex.assert_ledger_equals_meter()


def test_connector_5_can_put_a_file(dex, client, connector_5):
    dex.admin("create stage s", "create table t (id int, note varchar)")
    (dex.folder / "a.csv").write_text("1,x\n")
    script = f"{connector_5}/bin/python {dex.folder}/client.py"
    assert (
        bash(dex, f"{script} 'put file://{dex.folder}/a.csv @s' 'copy into t from @s'")["state"] == "success"
    )
    assert dex.peek("select * from t") == [(1, "x")]
