"""Every way in, and that no secret gets out."""

import base64
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives import serialization

from airflow_dex.integration.task import credentials
from tests.gate.test_budgets import QUERY, refusal
from tests.support.dbt_project import dbt_dag
from tests.support.programs import lacking


@pytest.fixture
def token_endpoint():
    class Issuer(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": "planted-token", "expires_in": 600}).encode())

    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()


def ways(sandbox, folder, token_endpoint):
    encrypted = sandbox.key_file.read_bytes()
    key = serialization.load_pem_private_key(encrypted, sandbox.passphrase.encode())
    plain = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "plain.p8").write_bytes(plain)
    (folder / "plain.p8").chmod(0o600)
    no_file = {"private_key_file": None}
    return {
        "encrypted file": ("key_pair", {}),
        "plain file": ("key_pair", {"password": "", "private_key_file": str(folder / "plain.p8")}),
        "inline PEM": ("key_pair", {"password": "", "private_key_content": plain.decode(), **no_file}),
        "inline base64": ("key_pair", {"private_key_content": base64.b64encode(encrypted).decode(), **no_file}),
        "password": ("password", {"password": "planted-password", **no_file}),
        "token": ("programmatic_access_token", {"password": "planted-token", "authenticator": "programmatic_access_token", **no_file}),
        "oauth": ("oauth", {"authenticator": "oauth", "grant_type": "client_credentials", "token_endpoint": token_endpoint, **no_file}),
    }, plain  # fmt: skip


@pytest.mark.parametrize(
    "way", ["encrypted file", "plain file", "inline PEM", "inline base64", "password", "token", "oauth"]
)
def test_each_way_in_works_for_sql_and_dbt_and_leaks_nothing(
    dex, token_endpoint, tmp_path_factory, capfd, caplog, way
):
    known, plain_key = ways(dex.sandbox, tmp_path_factory.mktemp("keys"), token_endpoint)
    method, connection = known[way]
    dex.connection(**connection)
    models = {"models/m.sql": "{{ config(materialized='table') }} select 'planted-literal' as a"}
    run = dex.run(
        dbt_dag(dex, models)
        + f"""
Sql(task_id="fine", sql="{QUERY} where o_comment <> 'planted-literal'")
Sql(task_id="broken", sql="select 'planted-literal'::int from ({QUERY})")
Sql(task_id="refused", sql="delete from t where a = 'planted-literal'")
"""
    )
    assert [run["tasks"][name]["state"] for name in ("fine", "dbt.m_run", "broken")] == [
        "success",
        "success",
        "failed",
    ]
    assert {login.method for login in dex.sandbox.logins()} == {method}
    assert run["tasks"]["fine"]["dex_ledger"]["auth_method"] in method

    from cosmos import settings

    files = [*(dex.folder / "dex").rglob("*"), *settings.cache_dir.rglob("profiles.yml")]
    ours = [json.dumps([t.get("dex_ledger"), t.get("dex_summary")]) for t in run["tasks"].values()]
    ours += [path.read_bytes().decode("latin-1") for path in files if path.is_file()]
    logs = "".join(capfd.readouterr()) + caplog.text
    secrets = [
        "planted-password",
        "planted-token",
        dex.sandbox.passphrase,
        plain_key.decode().splitlines()[1],
    ]
    assert "Running statement" in logs
    assert [secret for secret in secrets if secret in logs] == []
    assert [secret for secret in [*secrets, "planted-literal"] if secret in "".join(ours)] == []


@pytest.mark.parametrize("mode", [0o644, 0o640, 0o440, 0o604, 0o620])
def test_a_key_file_that_others_can_reach_is_refused_before_connecting(dex, mode):
    key = shutil.copy(dex.sandbox.key_file, dex.folder / "my key.p8")
    key.chmod(mode)
    dex.connection(private_key_file=str(key))
    assert f"chmod 600 '{key}'" in refusal(dex.hook().run, QUERY).message
    assert dex.sandbox.logins() == []


@pytest.mark.parametrize(("mode", "accepted"), [("0440", True), ("0444", False)])
def test_a_secret_on_a_read_only_mount_may_be_read_by_its_group(tmp_path, mode, accepted):
    private = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        lacking("unshare, with user namespaces,")
    script = f'mount -t tmpfs none "$0" && touch "$0/k" && chmod {mode} "$0/k" && mount -o remount,ro "$0" && exec "$@"'
    check = f"from airflow_dex.integration.task.credentials import check_key_file; check_key_file({str(tmp_path / 'k')!r})"
    done = subprocess.run(
        [*private, "sh", "-c", script, tmp_path, sys.executable, "-c", check],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode == 0, "defaultMode: 0400" in done.stderr) == (accepted, not accepted), done.stderr


def test_browser_sso_is_refused_with_the_alternatives_where_nobody_can_answer(dex):
    dex.connection(authenticator="externalbrowser", private_key_file=None)
    assert "a key pair, a token" in refusal(dex.hook().run, QUERY).message


def test_a_workload_identity_reaches_the_connector_as_from_the_stock_hook(dex):
    """The connector presents one to Snowflake's own hosts only, so no login to the sandbox can be made."""
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    dex.connection(
        authenticator="WORKLOAD_IDENTITY",
        workload_identity_provider="OIDC",
        token="a.b.c",
        private_key_file=None,
    )
    assert credentials.method(SnowflakeHook()._get_conn_params()) == "workload_identity"
    errors = []
    for hook in (dex.hook(), SnowflakeHook()):
        with pytest.raises(Exception, match="251021") as error:
            hook.run(QUERY)
        errors.append(str(error.value))
    assert errors[0] == errors[1]
