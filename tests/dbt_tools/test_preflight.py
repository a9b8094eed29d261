"""`doctor` and the preflight operator."""

import os
import re

import pytest

from airflow_dex.tools.dbt.preflight import versions
from tests.dbt_tools.support import TARGET, from_manifest, node, source, write_manifest
from tests.support.dbt_project import write_project
from tests.support.deployment import TPCH, XL, XS, dag_source

NODES = (
    source("region"),
    node("a", parents=["source.small.region"]),
    node("b", schema="MARTS", materialized="view"),
)


@pytest.fixture
def doctor(dex, command):
    def run(*more, nodes=NODES, **metadata):
        done = command(
            "doctor", "--json", "--manifest", write_manifest(dex.folder, *nodes, **metadata), *more
        )
        assert done.code == (not done.json["passed"])
        assert dex.sandbox.billed_seconds(XS) == 0
        return [
            (c["check"], c["level"], c["message"])
            for c in done.json["checks"]
            if c["level"] not in ("ok", "note")
        ]

    return run


def test_a_sound_set_up_passes_with_or_without_a_project(doctor, command):
    assert doctor() == []
    done = command("doctor")
    assert (done.code, re.findall(r"(?m)^(\S+) +ok", done.out)) == (
        0,
        ["set-up", "policy", "warehouse", "budget", "database", "grants", "versions", "deployment"],
    )


@pytest.mark.parametrize(
    ("harm", "check"),
    [
        ([f"alter warehouse {XS} set auto_suspend = 0"], "warehouse"),
        ([f"revoke usage on warehouse {XS} from role transformer"], "warehouse"),
        ([f"revoke all on warehouse {XS} from role transformer"], "warehouse"),
        (["drop database analytics"], "database"),
        (["create schema dbt", "revoke create schema on database analytics from role transformer"], "grants"),
        (
            [
                "use role sysadmin",
                "create schema analytics.marts",
                "grant usage on schema analytics.marts to role transformer",
            ],
            "grants",
        ),
        (["revoke imported privileges on database snowflake_sample_data from role transformer"], "sources"),
        ([f"alter warehouse {XS} set auto_suspend = 200000"], "budget"),
    ],
)
def test_the_statement_that_it_names_cures_what_it_found(dex, doctor, harm, check):
    dex.admin(*harm)
    *others, (found, level, message) = findings = doctor()
    assert (found, level) == (check, "error")
    assert [each[0] for each in others] == ["set-up"] * (check == "database")  # It is the connection's too.
    assert doctor() == findings, "it must not run the fix itself"
    dex.admin(*re.split("[Rr]un: ", message)[1].removesuffix(";").split(";"))
    assert doctor() == []


@pytest.mark.parametrize(
    ("snowflake", "budget", "check", "words"),
    [
        ({"warehouse": None}, {}, "warehouse", "Set snowflake.warehouse"),
        ({"warehouse": "GONE"}, {}, "warehouse", "GONE does not exist"),
        (
            {},
            {"run_ceiling": 45},
            "budget",
            "run_ceiling is 45 s, and one resume of TRANSFORMING_XS needs 62 s",
        ),
        ({}, {"session_ceiling": None, "ceiling": 30}, "budget", "budget.ceiling is 30 s"),
        ({}, {"session_ceiling": None, "ceiling": None}, "budget", "No budget applies"),
        (
            {"databases": ["OTHER"]},
            {},
            "sources",
            "Add SNOWFLAKE_SAMPLE_DATA.TPCH_SF1 to snowflake.databases",
        ),
        ({"warehuose": XS}, {}, "set-up", "warehuose"),
    ],
)
def test_a_policy_that_cannot_work(dex, doctor, snowflake, budget, check, words):
    dex.admin("create database other")
    dex.policy(TARGET | snowflake, budget)
    [(found, level, message)] = doctor()
    assert (found, level, words in message) == (check, "error", True), message


def test_a_first_policy_that_only_observes_needs_no_budget(dex, doctor):
    dex.policy(TARGET, {"mode": "observe", "session_ceiling": None, "ceiling": None})
    assert [(found, level) for found, level, _ in doctor()] == [("budget", "warning")]


def test_it_finds_future_grants_that_switch_off_the_databases(dex, doctor):
    dex.admin("create role analyst", "create schema raw", "create table t (a int)")
    dex.policy({**TARGET, "databases": ["ANALYTICS.RAW", "SNOWFLAKE_SAMPLE_DATA"]}, {"ceiling": 600})
    dex.admin("grant select on future tables in schema raw to role transformer")
    assert doctor() == []
    dex.admin("grant select on future tables in database analytics to role analyst")
    [(_, level, message)] = doctor()
    assert (level, "are not granted to ANALYST" in message) == ("warning", True)
    dex.admin(message.partition("run: ")[2])
    assert doctor() == []


def test_a_model_s_own_warehouse_is_checked_at_its_own_rate(dex, doctor):
    dex.policy(TARGET, {"run_ceiling": "0.1 credits"})
    assert doctor() == []
    found = doctor(nodes=[node("a", snowflake_warehouse=XL), node("b", snowflake_warehouse="other")])
    assert [check for check, *_ in found] == ["warehouse", "budget"]
    assert "OTHER is not listed" in found[0][2] and f"{XL} needs 0.2756 credits" in found[1][2]


def test_a_profile_that_disagrees_with_the_policy(dex, doctor, monkeypatch):
    monkeypatch.setenv("SCHEMA", "elsewhere")
    output = f"{{database: analytics, schema: \"{{{{ env_var('SCHEMA') }}}}\", warehouse: {XL}, password: hunter2}}"
    (dex.folder / "profiles.yml").write_text(f"small: {{target: dev, outputs: {{dev: {output}}}}}")
    found = doctor("--profiles-dir", dex.folder)
    assert [(check, level) for check, level, _ in found] == [("profile", "error"), ("profile", "warning")]
    assert "schema is ELSEWHERE" in found[0][2] and "hunter2" not in str(found)
    assert "has no 'prod'" in doctor("--profiles-dir", dex.folder, "--target", "prod")[0][2]


def test_other_objects_in_a_custom_schema_are_a_warning(dex, doctor, command):
    dex.admin(
        "create schema analytics.marts",
        *(f"create table analytics.marts.{n} (x int)" for n in ("b", "pay", "b__dbt_tmp")),
    )
    [(check, level, message)] = doctor()
    assert (check, level) == ("schemas", "warning")
    assert "ANALYTICS.MARTS holds objects that are not this project's: PAY." in message
    assert [
        command("doctor", "--manifest", "manifest.json", *strict).code for strict in ([], ["--strict"])
    ] == [0, 1]


def test_a_stale_manifest_is_told_by_contents(dex, doctor):
    project = write_project(dex.folder, {"models/a.sql": "select 1\n", "models/b.sql": "select 1"})

    def found():
        return [finding[1:] for finding in doctor("--project-dir", project)]

    assert found() == [
        (
            "warning",
            "The manifest may be older than dbt_project.yml. Run `dbt parse`, and deploy its manifest.json.",
        )
    ]
    os.utime(project / "dbt_project.yml", (0, 0))
    assert found() == []
    (project / "models/a.sql").write_text("select 1 + 1")
    (project / "models/b.sql").rename(project / "models/c.sql")
    [(level, message)] = found()
    assert (level, "models/a.sql, models/b.sql, models/c.sql changed" in message) == ("error", True)


def test_versions_that_do_not_fit(dex, doctor):
    project = write_project(dex.folder, {"dbt_project.yml": "require-dbt-version: ['>=0.1', '<1.0']"})
    found = [f[1:] for f in doctor("--project-dir", project, dbt_version="1.7.0") if f[0] == "versions"]
    assert [level for level, _ in found] == ["error", "warning"]
    assert "requires dbt" in found[0][1] and "from dbt 1.7.0" in found[1][1]
    assert "were not checked" in doctor("--dbt", "/bin/true")[0][2]
    installed = {
        "dbt-snowflake": {"version": "1.12.0", "requires": ["dbt_core>=1.10", "dbt-core>9; extra == 'x'"]},
        "dbt-core": {"version": "1.8.0", "requires": []},
    }
    [finding] = versions.unmet(installed)
    assert finding.message.startswith("dbt-snowflake 1.12.0 needs dbt_core>=1.10, and 1.8.0 is installed")


def test_a_checked_in_profile_brings_its_connection_and_budget(dex):
    dex.policy(TARGET, {"session_ceiling": None, "ceiling": 600})
    dex.setenv(
        AIRFLOW_CONN_OTHER=dex.env["AIRFLOW_CONN_SNOWFLAKE_DEFAULT"],
        AIRFLOW_CONN_SNOWFLAKE_DEFAULT='{"conn_type": "http"}',
    )
    (profiles := dex.folder / "profiles.yml").write_text(
        "small: {outputs: {dev: {type: snowflake, schema: dbt}}}"
    )
    body = f"""{from_manifest(write_manifest(dex.folder, *NODES))}
from airflow_dex.cosmos import DexProfileConfig
shared["profile_config"] = DexProfileConfig("small", "dev", {str(profiles)!r}, conn_id="other", budget=20)
DexDbtPreflightOperator(task_id="t", **shared)
"""
    assert dex.run(body)["tasks"]["t"]["dex_ledger"]["message"].startswith("The task's budget is 20 s")


def test_the_operator_fails_without_retries_on_a_missing_connection(dex):
    body = from_manifest(write_manifest(dex.folder, *NODES), mapping="'gone'")
    task = dex.run(body + "DexDbtPreflightOperator(task_id='t', **shared)", retries=1)["tasks"]["t"]
    assert (task["state"], task["tries"], task["dex_ledger"]["code"]) == ("failed", 1, "preflight_failed")
    assert "no connection 'gone'" in task["dex_preflight"]["checks"][0]["message"]


MACROS = {
    f"macro.small.{name}": {
        "name": name,
        "package_name": "small",
        "macro_sql": f"{{% macro {name}{rest}{{% endmacro %}}",
    }
    for name, rest in {
        "mood": "(c) %}{{ return(adapter.dispatch('mood')(c)) }}",
        "snowflake__mood": "(c) %}snowflake.cortex.sentiment({{ c }})",
        "wake": "() %}{% do run_query('execute task ' ~ this.schema ~ '.t') %}",
        "columns": "(r) %}{% for c in adapter.get_columns_in_relation(r) %}{{ c.name }}, {% endfor %}1",
    }.items()
}


@pytest.mark.parametrize(
    ("sql", "config", "refused"),
    [
        ("select {{ small.mood('a') }}", {}, "m: [outside_spend] SENTIMENT"),
        (
            "select 1 {% if is_incremental() %} from raw.a.b {% endif %}",
            {"materialized": "incremental"},
            "m: [source_not_allowed] RAW.A.B",
        ),
        ("select * from {{ var('db', 'raw') }}.a.b", {}, "m: [source_not_allowed] RAW.A.B"),
        ("select 1", {"materialized": "dynamic_table"}, "m: [outside_spend]"),
        (
            "select 1",
            {"pre-hook": [{"sql": "use warehouse other"}]},
            "a pre-hook of m: [warehouse_not_listed]",
        ),
        (
            "select 1",
            {"post-hook": [{"sql": "{{ wake() }}"}]},
            "a post-hook of m: [outside_spend] EXECUTE TASK",
        ),
        ("select 1", {"sql_header": f"set w = '{XL}'; use warehouse identifier($w);"}, None),
        ("select {{ columns(ref('a')) }} from {{ ref('a') }}, {{ other_package.spine() }}", {}, None),
        ("select analytics.udf.ai_usage_bucket(x) from {{ source('tpch', 'region') }}", {}, None),
    ],
)
def test_models_and_hooks_go_through_the_guard(dex, doctor, sql, config, refused):
    dex.policy({**TARGET, "databases": TPCH}, {"ceiling": 600})
    nodes = (*NODES, node("m", sql, ["a", "source.small.region"], **config))
    found = [message for check, _, message in doctor(nodes=nodes, macros=MACROS) if check == "guard"]
    assert [message.startswith(f"The guard would refuse {refused}") for message in found] == [True] * bool(
        refused
    ), found


def test_an_on_run_end_hook_is_checked_and_what_cannot_be_rendered_is_named(doctor):
    nodes = (*NODES, node("end", "execute task t", kind="operation"), node("odd", "select {{ 1 / 0 }}"))
    assert [(level, message[:28]) for _, level, message in doctor(nodes=nodes)] == [
        ("error", "The guard would refuse end: "),
        ("warning", "The SQL of odd depends on wh"),
    ]


def test_it_loads_the_notifiers_and_names_patterns_that_match_nothing(dex, doctor):
    (dex.folder / "dags").mkdir()
    (dex.folder / "dags" / "d.py").write_text(dag_source("sales", "Sql(task_id='load', sql='select 1')"))
    notify = [{"notifier": "tests.insight.test_alerts.Diary", "arguments": {"path": "s3cret-path"}}]
    overrides = [
        {"dags": ["sa*", "Sales"], "alerts": {"notify": notify}},
        {"tasks": "load", "tags": "gold"},
        {"dags": "sales", "tasks": "lo*"},
    ]
    dex.policy(
        {**TARGET, "other_warehouses": "BI_*"}, {"ceiling": 600}, overrides=overrides, teams={"fin": "fin_*"}
    )
    found = [(level, message) for _, level, message in doctor("--dags-folder", dex.folder / "dags")]
    assert [(level, message.partition(",")[0][:52]) for level, message in found] == [
        ("error", "tests.insight.test_alerts.Diary cannot be loaded (Ty"),
        ("warning", "snowflake.other_warehouses has BI_*"),
        ("warning", "overrides[0].dags has 'Sales'"),
        ("warning", "overrides[1].tags has 'gold'"),
        ("warning", "teams.fin.dags has 'fin_*'"),
    ]


def test_it_names_an_override_whose_keys_match_only_different_tasks(dex, doctor):
    (dex.folder / "dags").mkdir()
    for dag_id, task_id in (("sales", "load"), ("stock", "count")):
        source = dag_source(dag_id, f"Sql(task_id={task_id!r}, sql='select 1')")
        (dex.folder / "dags" / f"{dag_id}.py").write_text(source)
    overrides = [{"dags": dags, "tasks": "count"} for dags in ("s*", ["sales", "stock"], "sales", "sa*")]
    dex.policy(TARGET, {"ceiling": 600}, overrides=overrides)
    assert [message.partition(".")[0] for _, _, message in doctor("--dags-folder", dex.folder / "dags")] == [
        f"No task matches all the keys of overrides[{index}]" for index in (2, 3)
    ]


def test_doctor_looks_for_what_the_overrides_name(dex, command):
    dex.policy(
        overrides=[{"tags": "x", "snowflake": {"warehouse": "typo_wh"}}, {"connections": "snowflake_defualt"}]
    )
    found = [
        check["message"] for check in command("doctor", "--json").json["checks"] if check["check"] == "policy"
    ]
    assert [word for word in ("TYPO_WH", "snowflake_defualt") if word not in " ".join(found)] == []


def test_doctor_only_warns_of_a_listed_warehouse_that_a_task_made_and_dropped(dex, command):
    dex.policy({"other_warehouses": ["brief"], "allow_outside_spend": "warehouses"})
    dex.admin("grant create warehouse on account to role transformer")
    assert command("doctor").code == 1
    dex.run(
        'Sql(task_id="t", access="write", sql=["create warehouse brief", "use warehouse brief", "drop warehouse brief"])'
    )
    assert command("doctor").code == 0
