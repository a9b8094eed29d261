"""Gating without our mapping: a checked-in profiles.yml, and a stock mapping that is adopted."""

import pytest
from airflow.providers.standard.operators.empty import EmptyOperator
from cosmos import ProfileConfig
from cosmos.operators.kubernetes import DbtRunKubernetesOperator
from cosmos.operators.local import DbtRunLocalOperator
from cosmos.profiles import PostgresUserPasswordProfileMapping, SnowflakeUserPasswordProfileMapping

from airflow_dex.cosmos import DexProfileConfig, adopt, mapping_of
from tests.cosmos.test_local import outcome
from tests.support.dbt_project import STOCK, dbt_dag, dbt_tasks, model
from tests.support.deployment import XL


def test_a_group_with_a_checked_in_profile(dex, checked_in):
    profile = checked_in(
        "budget=7", schema="{{ env_var('LAYER') }}", password="{{ env_var('NOT_SET') }}", warehouse=XL
    )
    dex.setenv(LAYER="gold")
    task = dex.run(dbt_dag(dex, {"models/m.sql": model()}, profile=profile))["tasks"]["dbt.m_run"]
    assert (task["state"], task["dex_ledger"]["warehouse"]) == ("success", XL)
    assert [statement.timeout for statement in dex.sent("table analytics.gold.m")] == [7]
    assert {login.user for login in dex.sandbox.logins()} == {"AIRFLOW"}
    dex.assert_ledger_equals_meter()


def test_the_profile_that_dbt_gets_has_no_credential(dex, checked_in):
    checked_in(private_key="file-secret", token="file-secret", authenticator="externalbrowser")
    with DexProfileConfig("small", "prod", dex.folder / "profiles.yml").ensure_profile() as (path, env):
        text = path.read_text()
    assert "DBT_ENV_SECRET_AIRFLOW_DEX" in text
    assert ("file-secret" in text, "externalbrowser" in text, env) == (False, False, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("small: {outputs: {dev: {type: snowflake}}}", "small.outputs.prod cannot be read"),
        ("small: {password: 'file-secret", "cannot be read"),
        ("small: {outputs: {prod: {type: postgres}}}", "not of type snowflake"),
    ],
)
def test_a_profile_that_cannot_be_used(tmp_path, text, message):
    (tmp_path / "profiles.yml").write_text(text)
    with pytest.raises(ValueError, match=message) as raised:
        mapping_of(DexProfileConfig("small", "prod", tmp_path / "profiles.yml"))
    assert "file-secret" not in str(raised.value)


@pytest.mark.parametrize(("listed", "code"), [([XL], None), ([], "warehouse_not_listed")])
def test_an_adopted_task_keeps_its_warehouse(dex, listed, code):
    dex.connection(warehouse=XL)
    dex.policy({"other_warehouses": listed, "dev_database": "ELSEWHERE"})
    body = (
        dbt_tasks(dex, {"models/m.sql": model()}, profile=STOCK)
        + "assert adopt(tasks[0]) and adopt(tasks[0])"
    )
    task = dex.run(body)["tasks"]["m"]
    assert (outcome(task), task["dex_ledger"]["warehouse"]) == (
        ("failed" if code else "success", 1, code),
        XL,
    )
    assert [statement.warehouse for statement in dex.sent("table analytics.public.m")] == listed
    dex.assert_ledger_equals_meter()


def test_what_is_adopted_and_what_is_not():
    def stock(kind=SnowflakeUserPasswordProfileMapping, **profile_args):
        return ProfileConfig("small", "prod", profile_mapping=kind("never_read", profile_args))

    def task(config, kind=DbtRunLocalOperator):
        return kind(task_id="t", project_dir="/project", profile_config=config)

    shared = stock()
    mapped = DbtRunLocalOperator.partial(task_id="t", project_dir="/project", profile_config=shared).expand(
        select=["a"]
    )
    assert adopt(mapped) and mapping_of(mapped.partial_kwargs["profile_config"]).conn_id == "never_read"
    assert adopt(task(shared)) and mapping_of(shared) is None
    others = [
        EmptyOperator(task_id="t"),
        task(stock(PostgresUserPasswordProfileMapping)),
        task(stock(password="its own")),
        task(ProfileConfig("small", "prod", "/profiles.yml")),
        task(stock(), DbtRunKubernetesOperator),
    ]
    assert [adopt(other) for other in others] == [False] * 5
