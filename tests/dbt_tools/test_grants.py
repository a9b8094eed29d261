"""`doctor` names each grant that the role lacks."""

import re

import psycopg
import pytest

from airflow_dex.core.snowflake.grants import FEATURES, Grant
from airflow_dex.integration.task import settings
from airflow_dex.tools.dbt.preflight.grants import Grants
from tests.dbt_tools.support import TARGET, node, source, write_manifest
from tests.support.deployment import XL, XS, dag_source

NODES = (
    source("region"),
    *(source(name, "RAW.SHOP") for name in ("orders", "recent")),
    node("a", parents=["source.small.region", "source.small.orders", "source.small.recent"]),
    node("b", materialized="view"),
    node("c", materialized="dynamic_table", snowflake_warehouse=XL),
)
TASKS = """
    from airflow_dex.operators.inside import *
    from airflow_dex.operators.reconcile import DexReconcileOperator
    from airflow_dex.operators.warehouse import DexResizeWarehouseOperator, DexSuspendWarehouseOperator
    DexResizeWarehouseOperator(task_id="resize", size="LARGE")
    DexSuspendWarehouseOperator(task_id="suspend", warehouse="transforming_xl")
    DexReconcileOperator(task_id="reconcile")
    DexExecuteTaskOperator(task_id="graph", root_task="nightly")
    DexRefreshDynamicTableOperator(task_id="refresh", table="raw.shop.lower")
    DexExecuteDbtProjectOperator(task_id="project", project="raw.shop.p", profile_warehouse="transforming_xs")

    DexResizeWarehouseOperator(task_id="elsewhere", size="LARGE", warehouse="theirs", conn_id="other")
    DexExecuteTaskOperator(task_id="as_another", root_task="theirs", role="other")
    DexRefreshDynamicTableOperator(task_id="templated", table="{{ params.table }}")
"""


@pytest.fixture
def findings(dex, command):
    def run(*arguments):
        checks = command("doctor", "--json", *arguments).json["checks"]
        assert dex.sandbox.billed_seconds(XS) == 0
        return [(each["level"], each["message"]) for each in checks if each["level"] != "ok"]

    return run


def take_each_away(dex, findings, expected):
    """Revokes each grant in turn. `doctor` must give those words, and a GRANT that cures what it found."""
    before = findings()
    for grant, (level, words) in expected.items():
        dex.sandbox.set_up(f"revoke {grant} from role transformer")
        found = [each for each in findings() if each not in before]
        assert any(each == level and words in message for each, message in found), (grant, found)
        for _, message in found:
            dex.sandbox.set_up(
                *re.findall(r"(?:GRANT|CREATE SCHEMA IF) [^;]+", re.split("[Rr]un: ", message)[-1])
            )
        assert set(findings()) <= set(before), grant


def test_each_grant_that_setup_sql_prints(dex, findings):
    sources = ["raw.shop", "crm.public.people", "logs", "snowflake_sample_data", "snowflake.account_usage"]
    dex.sandbox.set_up(
        "create or replace role transformer",
        *(f"create database {name}" for name in ("raw", "crm", "logs")),
        "create schema raw.shop",
        *(
            f"create table {name} (a int)"
            for name in ("raw.shop.orders", "crm.public.people", "logs.public.t")
        ),
        "create view raw.shop.recent as select 1 as a",
    )
    dex.policy(
        TARGET | {"databases": sources, "suspend_when_done": True, "allow_outside_spend": ["dynamic_tables"]}
    )
    dex.run_setup_sql()
    dex.sandbox.set_up("grant usage on schema analytics.public to role transformer")  # The connection's.
    manifest = write_manifest(dex.folder, *NODES)
    assert {level for level, _ in findings("--manifest", manifest)} == {"note"}

    building = {
        f"create {kind.lower()} on schema analytics.dbt": (
            "error",
            f"dbt needs CREATE {kind} on ANALYTICS.DBT",
        )
        for kind in ("TABLE", "VIEW", "DYNAMIC TABLE")
    }
    expected = {
        f"usage on warehouse {XS}": ("error", f"can see {XS} but not use it"),
        f"usage on warehouse {XL}": ("error", f'GRANT USAGE ON WAREHOUSE "{XL}"'),
        f"operate on warehouse {XS}": ("warning", f"Suspending a warehouse needs OPERATE on {XS}"),
        "database role snowflake.usage_viewer": ("warning", "Reconciling with the bill needs"),
        "imported privileges on database snowflake_sample_data": ("error", "cannot read REGION"),
        "usage on database raw": ("error", "cannot read ORDERS, RECENT"),
        "usage on schema raw.shop": ("error", "cannot read ORDERS, RECENT"),
        "select on all tables in schema raw.shop": ("error", "cannot read ORDERS"),
        "select on all views in schema raw.shop": ("error", "cannot read RECENT"),
        "select on table crm.public.people": ("warning", "lists CRM.PUBLIC.PEOPLE"),
        "usage on database logs": ("warning", "lists LOGS"),
        "usage on all schemas in database logs": ("warning", "lists LOGS"),
        "select on all tables in database logs": ("note", "lists LOGS"),
        **building,
        "usage on schema analytics.dbt": ("error", "dbt builds in ANALYTICS.DBT"),
        "usage on database analytics": ("error", "Database ANALYTICS does not exist, or"),
    }
    take_each_away(dex, lambda: findings("--manifest", manifest), expected)


def test_each_grant_that_a_task_needs(dex, findings):
    lagging = "target_lag = '1 hour' warehouse = transforming_xs initialize = on_schedule"
    dex.admin(
        "create database raw",
        "create schema raw.shop",
        "create role tasks",
        "grant role tasks to role transformer",
    )
    dex.admin(
        *(
            f"create dynamic table raw.shop.{name} {lagging} as select * from {source}"
            for name, source in (("upper", "values (1)"), ("lower", "raw.shop.upper"))
        ),
        "create dbt project raw.shop.p",
    )
    usage = ("database analytics", "schema analytics.public", f"warehouse {XL}")
    dex.admin(
        *(f"grant usage on {each} to role tasks" for each in usage),
        "use role tasks",
        "create task nightly as select 1",
        f"create task child warehouse = {XL} after nightly as select 1",
    )
    dex.sandbox.set_up(
        *(grant.to("TASKS") for key in ("task_graph", "serverless") for grant in FEATURES[key].on())
    )
    for feature, *names in (
        ("resize", XS),
        ("suspend", XL),
        ("reconcile",),
        ("refresh", "raw.shop.lower"),
        ("dbt_project", "raw.shop.p"),
    ):
        dex.grant(feature, *names)
    (dags := dex.folder / "dags.py").write_text(dag_source("d", TASKS))

    def warnings():
        return [each for each in findings("--dags-folder", dags) if each[0] != "note"]

    assert warnings() == []
    expected = {
        f"modify on warehouse {XS}": "Resizing a warehouse needs MODIFY",
        f"operate on warehouse {XL}": "The task d.suspend",
        "database role snowflake.usage_viewer": "The task d.reconcile",
        "operate on dynamic table raw.shop.lower": "Refreshing a dynamic table needs OPERATE",
        "monitor on dynamic table raw.shop.upper": "The task d.refresh would be refused",
        "usage on dbt project raw.shop.p": "Running a dbt project object needs USAGE",
        "usage on schema raw.shop": "USAGE on RAW.SHOP",
    }
    take_each_away(dex, warnings, {grant: ("warning", words) for grant, words in expected.items()})
    for privilege in ("EXECUTE TASK", "EXECUTE MANAGED TASK"):
        dex.sandbox.set_up(f"revoke {privilege} on account from role tasks")
        [(_, message)] = warnings()
        assert message.endswith(f'Run: GRANT {privilege} ON ACCOUNT TO ROLE "TASKS";')
        dex.sandbox.set_up(f"grant {privilege} on account to role tasks")
    dex.sandbox.set_up(f"revoke usage on warehouse {XL} from role tasks")
    [(_, message)] = warnings()
    assert message.endswith(f'Run: GRANT USAGE ON WAREHOUSE "{XL}" TO ROLE "TASKS";')
    dex.sandbox.set_up(
        "grant monitor on task nightly to role transformer", "revoke role tasks from role transformer"
    )
    [(_, message)] = warnings()
    assert message.endswith('Run: GRANT ROLE "TASKS" TO ROLE "TRANSFORMER";')


def test_a_feature_that_nothing_uses_gets_a_note_that_fails_nothing(dex, command, findings):
    notes = findings()
    titles = [each.title for each in FEATURES.values() if each.on() or each.grants[0].kind == "WAREHOUSE"]
    assert [(level, message.partition(" needs")[0]) for level, message in notes] == [
        ("note", each) for each in titles
    ]
    assert command("doctor", "--strict").code == 0
    dex.sandbox.set_up(*(sql for _, message in notes for sql in re.findall("GRANT [^;]+", message)))
    assert findings() == []


def test_a_relation_that_dbt_replaces_must_be_the_role_s_own(dex, findings):
    dex.admin("create schema dbt", *(f"create table {name} (n int)" for name in "ab"), "create role other")
    dex.admin(
        "grant ownership on all tables in schema dbt to role other",
        "grant all on all tables in schema dbt to role transformer",
    )
    manifest = write_manifest(dex.folder, node("a"), node("b", materialized="incremental"))
    [message] = [message for level, message in findings("--manifest", manifest) if level == "warning"]
    assert message.startswith("dbt replaces ANALYTICS.DBT.A, which role TRANSFORMER does not own")
    dex.admin(message.partition("Run: ")[2])
    assert {level for level, _ in findings("--manifest", manifest)} == {"note"}


def test_the_connections_schema_and_a_pattern_of_schemas_must_be_usable(dex, findings):
    dex.sandbox.set_up(
        "create role other",
        "create schema analytics.closed",
        "grant ownership on schema analytics.closed to role other",
    )
    dex.setenv(
        AIRFLOW_CONN_SNOWFLAKE_DEFAULT=dex.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"].replace("PUBLIC", "closed")
    )
    dex.policy({"databases": ["analytics.cl*", "analytics.information_schema"]})
    pattern, schema = sorted((message for level, message in findings() if level == "warning"), reverse=True)
    assert "matches no schema" in pattern
    assert schema.startswith("The connection's schema ANALYTICS.CLOSED does not exist, or")
    dex.sandbox.set_up(schema.partition("run: ")[2].rstrip(";"))
    assert {level for level, _ in findings()} == {"note"}


def test_the_ledgers_user_must_be_able_to_write(dex, findings, postgres):
    uri = postgres.new_database()
    user = f"user_{uri.rpartition('/')[2]}"

    def errors(sql):
        with psycopg.connect(uri, autocommit=True) as admin:
            admin.execute(sql)
        return " ".join(message for level, message in findings() if level == "error")

    dex.use_ledger(uri.replace("dex@", f"{user}@"))
    assert "it needs CREATE on" in errors(f"create user {user}; revoke create on schema public from public")
    assert errors(f"grant create on schema public to {user}") == ""
    with settings.ledger().database.transaction():
        pass
    assert errors(f"revoke create on schema public from {user}") == ""
    assert "it needs INSERT, UPDATE" in errors(f"revoke insert on all tables in schema public from {user}")


def test_grants_come_through_roles_and_public(dex, findings):
    dex.add_role("heir")
    dex.connection(role="heir")
    dex.admin(
        *(
            f"grant modify on warehouse {name} to role {role}"
            for name, role in ((XS, "public"), (XL, "transformer"))
        )
    )
    assert [message for level, message in findings() if level != "note" or "MODIFY" in message] == []


def test_grants_come_through_database_roles_secondary_roles_and_manage_warehouses():
    """The sandbox's logins have none of them, so these rows are written out."""
    shown = {
        'to role "A"': [
            ("USAGE", "DATABASE_ROLE", "D.WRITER", "ROLE", "A"),
            ("MANAGE WAREHOUSES", "ACCOUNT", "X", "ROLE", "A"),
        ],
        'to role "B"': [(each, "DATABASE", "E", "ROLE", "B") for each in ("USAGE", "CREATE SCHEMA")],
        'on SCHEMA "D"."s"': [("OWNERSHIP", "SCHEMA", 'D."s"', "DATABASE_ROLE", "WRITER")],
        'on DATABASE "E"': [("CREATE SCHEMA", "DATABASE", "E", "DATABASE_ROLE", "WRITER")],
    }
    columns = ("privilege", "granted_on", "name", "granted_to", "grantee_name")
    held = Grants(
        lambda sql: [dict(zip(columns, row, strict=True)) for row in shown.get(sql.split(" ", 2)[2], [])],
        "A",
        ["B"],
    )
    lacked = [Grant("CREATE SCHEMA", "DATABASE", ("E",)), Grant("USAGE", "WAREHOUSE", ("W",))]
    had = [Grant("CREATE TABLE", "SCHEMA", ("D", "s")), Grant("MODIFY", "WAREHOUSE", ("W",))]
    had.append(Grant("USAGE", "DATABASE", ("E",)))
    assert held.lacking([*had, *lacked]) == lacked
