"""guard, estimate, ledger list and sandbox; and how a command finds its login."""

import json
import os
import re
import subprocess

import pytest

from airflow_dex.cli.main import main
from tests.support.deployment import TPCH, XL, XS

SLICE = f"select sum(l_quantity) from {TPCH}.lineitem where l_orderkey < 100"


@pytest.fixture
def command(capsys, monkeypatch):
    def run(*arguments):
        # main() sets these for its process.
        monkeypatch.setenv("_AIRFLOW_PROCESS_CONTEXT", "client")
        monkeypatch.setenv("AIRFLOW__LOGGING__LOGGING_LEVEL", "INFO")
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        output = capsys.readouterr().out
        return status, json.loads(re.sub(r"(?m)^\d{4}-.*", "", output)) if "--json" in arguments else output

    return run


@pytest.fixture
def sql(tmp_path):
    def write(content):
        (tmp_path / "f.sql").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "f.sql"

    return write


def test_guard_gives_a_verdict_for_each_statement(command, sql):
    file = sql("\ufeffselect 1; -- note\r\nselect 1 ->> delete from t;")
    status, verdict = command("guard", file, "--json")
    assert (status, [s.get("code") for s in verdict["statements"]]) == (1, [None, "not_read_only"])
    assert command("guard", file, "--access", "write")[0] == 0


def test_guard_applies_a_policy(command, sql, dex):
    dex.policy({"databases": [TPCH]})
    arguments = ("guard", sql("select * from orders"), "--config", dex.policy_file, "--schema")
    assert [command(*arguments, schema)[0] for schema in (TPCH, "analytics.public")] == [0, 1]


@pytest.mark.parametrize(
    "content", ["select 1".encode("utf-16"), "select 1".encode("utf-16-le"), b"select 'caf\xe9'"]
)
def test_a_file_in_another_encoding_is_refused_with_the_fix(command, sql, content):
    status, refusal = command("guard", sql(content), "--json")
    assert (status, refusal["message"].endswith("Save it as UTF-8.")) == (1, True)


def test_estimate_is_free_sees_through_views_and_counts_pruning(command, sql, dex):
    dex.admin(f"create view v as select * from {TPCH}.lineitem")
    script = f"""select sum(l_quantity) from v; {SLICE}; use schema {TPCH}; use warehouse {XL};
        select count(*) from lineitem where l_tax > 0; call p(); drop table t"""
    status, quote = command("estimate", sql(script), "--json")
    whole, pruned, _, _, large, call, drop = quote["statements"]
    assert (status, whole["bytes"] > 10 * pruned["bytes"] > 0) == (0, True)
    assert (large["warehouse"], large["bytes"]) == (XL, whole["bytes"])
    assert (call["estimate_quality"], call["estimated_seconds"], drop["estimate_quality"]) == (
        "unknown",
        None,
        "free",
    )
    assert quote["uptime"] == {XS: 60, XL: 60}
    assert quote["credits"] == pytest.approx(17 * 60.5 / 3600, rel=0.01)
    assert (dex.state(XS), dex.state(XL), dex.entries()) == ("SUSPENDED", "SUSPENDED", [])
    assert "1 statement(s) of unknown cost" in command("estimate", sql(script))[1]


def test_estimate_keeps_the_order_and_the_schema_of_each_statement(command, sql, dex):
    dex.admin(f"create table orders as select * from {TPCH}.region")
    reads = "select * from orders; " * 20
    _, quote = command("estimate", sql(f"{reads} use schema {TPCH}; {reads}"), "--json")
    assert [line["statement"] for line in quote["statements"]] == list(range(1, 42))
    sizes = [line["bytes"] for line in quote["statements"]]
    assert sizes == [sizes[0]] * 20 + [None] + [sizes[-1]] * 20
    assert 0 < sizes[0] < sizes[-1]


def test_ledger_list(command, dex):
    assert command("ledger", "list", "--json") == (0, [])
    for warehouse in (XS, XL):
        dex.hook(warehouse=warehouse).run(SLICE)
    entries = command("ledger", "list", "--json")[1]
    assert [(entry["warehouse"], round(entry["billed_seconds"], -1)) for entry in entries] == [
        (XS, 60),
        (XL, 60),
    ]
    assert XS not in (table := command("ledger", "list", "--last", 1)[1])
    assert XL in table


def run(*command, **options):
    return subprocess.run(
        command, capture_output=True, text=True, check=False, stdin=subprocess.DEVNULL, **options
    )


def test_airflow_finds_the_provider_its_settings_and_its_command(dex):
    providers = json.loads(run("airflow", "providers", "list", "-o", "json").stdout.splitlines()[-1])
    assert "airflow-dex" in [provider["package_name"] for provider in providers]
    assert "ledger_conn_id" in run("airflow", "config", "list", "--section", "dex").stdout
    assert run("airflow", "dex", "ledger", "list", "--json").stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize("source", ["named", "default", "environment", "dbt", "nowhere"])
def test_with_no_airflow_connection_a_login_is_discovered(dex, sql, source):
    """Each source is there together with all that rank below it, and logs in as a user of its own."""
    box, folder = dex.sandbox, dex.folder
    sources = ["named", "default", "environment", "dbt", "nowhere"]
    present = sources[sources.index(source) :]
    place = {"account": box.account, "host": "127.0.0.1", "port": box.port, "database": "analytics"}
    place["role"] = "transformer"
    env = {k: v for k, v in os.environ.items() if k != "AIRFLOW_CONN_SNOWFLAKE_DEFAULT"}
    env |= {"SNOWFLAKE_HOME": str(folder), "HOME": str(folder), "PASSPHRASE": box.passphrase}
    fields = "".join(f"{key} = {json.dumps(value)}\n" for key, value in {**place, "password": "p"}.items())
    (folder / "connections.toml").write_text(
        "".join(f'[{n}]\nuser = "{n}"\n{fields}' for n in sources[:2] if n in present)
    )
    (folder / "connections.toml").chmod(0o600)
    dex.policy({"connection_name": "named" if source == "named" else None})
    if "environment" in present:
        env |= {
            f"SNOWFLAKE_{k.upper()}": str(v)
            for k, v in {**place, "user": "environment", "password": "p"}.items()
        }
    if "dbt" in present:
        key = {"private_key_path": str(box.key_file), "private_key_passphrase": "{{ env_var('PASSPHRASE') }}"}
        target = {"type": "snowflake", "user": "dbt", **place, **key}
        (folder / "profiles.yml").write_text(json.dumps({"p": {"target": "dev", "outputs": {"dev": target}}}))

    done = run("airflow-dex", "estimate", sql(SLICE), "--json", env=env, cwd=folder)
    if source == "nowhere":
        assert (done.returncode, json.loads(done.stdout)["code"]) == (1, "credentials"), done.stderr
    else:
        assert json.loads(done.stdout)["statements"][0]["bytes"] > 0, done.stderr
        assert [login.user.lower() for login in box.logins()] == [source]
