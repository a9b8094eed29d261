"""The ledger's Airflow connection means what it means to Airflow's Postgres hook."""

import json
import logging
import sys
import threading
from datetime import datetime, timedelta
from pathlib import Path

import boto3
import psycopg
import pytest
from airflow.providers.postgres.hooks.postgres import PostgresHook
from psycopg import sql
from sqlalchemy import make_url, text

from airflow_dex.core.ledger import database
from airflow_dex.integration.task import postgres_login, settings
from tests.gate.test_budgets import QUERY, refusal
from tests.support.programs import free_port, until

KEYS = {"aws_access_key_id": "AKIAMADEUP", "aws_secret_access_key": "made-up", "region_name": "eu-west-1"}


@pytest.fixture
def use(dex, postgres):
    name = make_url(postgres.new_database()).database

    def use(fields=None, **extra):
        address = {"host": "127.0.0.1", "port": postgres.port, "login": "dex", "schema": name}
        dex.use_ledger(json.dumps({"conn_type": "postgres", **address, **(fields or {}), "extra": extra}))

    use.database = name
    return use


def ask(query):
    with settings.ledger().database.transaction() as batch:
        return batch.connection.scalar(text(query))


def test_our_copy_of_the_hooks_own_extras_is_current():
    assert PostgresHook.ignored_extra_options == postgres_login.HOOKS_OWN_EXTRAS


def test_libpqs_parameters_reach_the_server(use, postgres):
    hosts = {"host": "127.0.0.1,127.0.0.1", "port": f"{free_port()},{postgres.port}"}
    use(
        **hosts,
        target_session_attrs="read-write",
        cursor="dictcursor",
        sqlalchemy_query={"application_name": "a"},
    )
    assert ask("show application_name") == "a"


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"target_session_attrs": "read-only"}, "is not read-only"),
        ({"channel_binding": "require"}, "channel binding required"),
        ({"sslmod": "require"}, 'invalid connection option "sslmod"'),
    ],
)
def test_a_requirement_that_is_not_met_is_refused(dex, use, extra, cause):
    use(**extra)
    refused = refusal(dex.hook().run, QUERY)
    assert (refused.code, cause in refused.message, dex.state()) == ("ledger_unreachable", True, "SUSPENDED")


@pytest.fixture
def rds(dex, use, postgres, monkeypatch):
    """Postgres as RDS: the user `iam` logs in only with the token that is signed at the present time.

    Returns a function that moves the time on, and returns that time's token.
    """
    now = [datetime(2027, 1, 1)]
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: now[0])
    aws = {"conn_type": "aws", "extra": KEYS}
    dex.setenv(AIRFLOW_CONN_SIGNER=json.dumps(aws), AWS_EC2_METADATA_DISABLED="true")
    use({"login": "iam"}, iam=True, aws_conn_id="signer")
    signer = boto3.client("rds", **KEYS)
    with psycopg.connect(
        host="127.0.0.1", port=postgres.port, user="dex", dbname="postgres", autocommit=True
    ) as admin:

        def expire():
            now[0] += timedelta(minutes=16)
            token = signer.generate_db_auth_token("127.0.0.1", postgres.port, "iam")
            admin.execute(sql.SQL("alter role iam password {}").format(token))
            admin.execute(
                "select pg_terminate_backend(pid, 10000) from pg_stat_activity where usename = 'iam'"
            )
            return token

        if not admin.execute("select from pg_roles where rolname = 'iam'").rowcount:
            admin.execute("create role iam login")
            rules = Path(admin.execute("show hba_file").fetchone()[0])
            rules.write_text(f"host all iam 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
            admin.execute("select pg_reload_conf()")
        admin.execute(f"alter database {use.database} owner to iam")
        until(lambda: _needs_a_password(postgres.port))
        yield expire


def _needs_a_password(port):
    try:
        psycopg.connect(host="127.0.0.1", port=port, user="iam", dbname="postgres").close()
    except psycopg.OperationalError:
        return True
    return False


def test_each_iam_login_has_a_new_token_that_no_log_shows(dex, rds, caplog):
    tokens = []
    for _ in range(2):
        tokens.append(rds())
        with caplog.at_level(logging.DEBUG), caplog.at_level(logging.DEBUG, "botocore"):
            dex.hook().run(QUERY)
    assert (ask("select current_user"), len(dex.entries(kind="settlement"))) == ("iam", 2)
    assert "botocore" in {record.name.partition(".")[0] for record in caplog.records}
    assert not [token for token in tokens if token.rpartition("Signature=")[2] in caplog.text]
    dex.assert_ledger_equals_meter()


def test_a_task_looks_up_its_aws_connection_through_airflow(dex, rds):
    rds()
    task = dex.run(f"Sql(task_id='t', sql={QUERY!r})")["tasks"]["t"]
    assert (task["state"], len(dex.entries(kind="settlement"))) == ("success", 1)


def test_the_token_is_the_one_that_the_postgres_hook_makes(rds):
    hook = PostgresHook("ledger")
    ours = postgres_login.PostgresLogin.of(hook.connection).arguments()
    assert tuple(ours.values()) == hook.get_iam_token(hook.connection)


def test_later_logins_do_not_ask_airflow_and_new_keys_open_the_ledger_anew(dex, rds):
    rds()
    ledger = settings.ledger()
    assert settings.ledger() is ledger
    dex.setenv(
        AIRFLOW_CONN_SIGNER=json.dumps(
            {"conn_type": "aws", "extra": {**KEYS, "aws_secret_access_key": "other"}}
        )
    )
    with ledger.database.transaction() as batch:
        assert batch.connection.scalar(text("select current_user")) == "iam"
    assert "password authentication failed" in refusal(dex.hook().run, QUERY).message


def test_an_identity_that_gives_no_token_is_named(dex, rds):
    dex.setenv(
        AIRFLOW_CONN_SIGNER=json.dumps({"conn_type": "aws", "extra": {**KEYS, "region_name": "no region"}})
    )
    refused = refusal(dex.hook().run, QUERY)
    assert (refused.code, refused.retryable) == ("ledger_unreachable", True)
    assert "'signer' gave no IAM token: InvalidRegionError" in refused.message


def test_a_token_that_never_comes_misses_the_deadline(dex, rds, monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(database, "DEADLINE", 0.5)
    monkeypatch.setattr("botocore.auth.get_current_datetime", ended.wait)
    try:
        assert "did not answer within 0.5 s" in refusal(dex.hook().run, QUERY).message
    finally:
        ended.set()


@pytest.mark.parametrize(
    ("extra", "module", "wanted"),
    [
        ({}, "amazon.aws.hooks.base_aws", "amazon"),
        ({"azure_conn_id": "a"}, "microsoft.azure.hooks.base_azure", "microsoft-azure"),
    ],
)
def test_a_missing_provider_is_named(dex, use, monkeypatch, extra, module, wanted):
    monkeypatch.setitem(sys.modules, f"airflow.providers.{module}", None)
    use(iam=True, **extra)
    refused = refusal(dex.hook().run, QUERY)
    assert (refused.code, refused.retryable) == ("ledger_not_shared", False)
    assert f"Install apache-airflow-providers-{wanted} " in refused.message
