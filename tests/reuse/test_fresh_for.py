"""Freshness targets, with the real Cosmos and dbt. `ageing.py` plays the rules over many more histories."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow.models import DagRun
from sqlalchemy import event

from airflow_dex.exceptions import DexRefusal
from airflow_dex.executions.dbt.declared import Declared
from airflow_dex.executions.dbt.lineage import Lineage
from airflow_dex.executions.dbt.settings import NodeSettings
from tests.cli.test_commands import command  # noqa: F401
from tests.cosmos.test_watcher import PRODUCER_FIRST
from tests.dbt_tools.support import manifest, node, source
from tests.reuse.support import of_run, suspend
from tests.reuse.test_dbt import NEWER, ORDERS, SOURCES, build
from tests.support.dbt_project import dbt_dag, model
from tests.support.deployment import TPCH, XS
from tests.support.manual import examples

SIX_HOURS = {"dex": {"fresh_for": "6h"}}


@pytest.fixture
def schedule(dex):
    """`dag.test()` starts manual runs. While `ago` is set, each is stored as a scheduled one that was due then."""
    dex.sandbox.reset(600, 30)
    dex.peek("create table orders as select 1 as id, 'a' as note")
    settings = {"ago": timedelta(0)}

    def as_scheduled(mapper, connection, run):
        if settings["ago"] is not None:
            run.run_type, run.run_after = "scheduled", datetime.now(UTC) - settings["ago"]

    event.listen(DagRun, "before_insert", as_scheduled)
    yield settings
    event.remove(DagRun, "before_insert", as_scheduled)


def test_a_young_table_is_skipped_unless_that_could_lose_a_row(dex, schedule):
    dex.admin("create table audit (id int)")
    hidden = {**SIX_HOURS, "sql": "insert into audit values (1)"}
    files = {
        "models/schema.yml": SOURCES + "models: [{name: young, columns: [{name: id, data_tests: [unique]}]}]",
        "models/staged.sql": model(f"select *, {{{{ var('n') }}}} as n from {ORDERS}", materialized="view"),
        "models/young.sql": model(
            f"select id, random() as r from {ORDERS}, {TPCH}.region where r_regionkey = 0",
            meta=SIX_HOURS,
            post_hook="grant select on {{ this }} to role transformer",
        ),
        "models/follower.sql": model("select * from {{ ref('staged') }}", meta=SIX_HOURS),
        "models/fed.sql": model(f"select * from {ORDERS}", meta=SIX_HOURS),
        "models/history.sql": model(
            f"select * from {{{{ ref('fed') }}}} {NEWER}", materialized="incremental"
        ),
        "models/hooked.sql": model("select 1 as a", meta=SIX_HOURS, post_hook="insert into audit values (1)"),
        "models/hidden.sql": model("select 1 as a", meta=hidden, post_hook="{{ model.config.meta.sql }}"),
        "models/altered.sql": model(
            "select 1 as a", meta=SIX_HOURS, post_hook="alter table {{ this }} add b int"
        ),
    }
    build(dex, files, "vars={'n': 1}")
    dex.peek("insert into orders values (2, 'b')")
    run = build(dex, files, "vars={'n': 2}")

    assert of_run(run) == (
        {"young"},
        {
            "follower": "model.small.staged was redefined, given other variables or fully refreshed",
            "fed": "fresh_for has no effect, as model.small.history reads it and is an incremental model",
            "hooked": "fresh_for has no effect, as it has a hook that writes rows",
            "hidden": "a hook or a macro of it writes rows",
            "altered": "ANALYTICS.PUBLIC.ALTERED was replaced or altered after it was built",
        },
    )
    counts = ", ".join(f"(select count(*) from {name})" for name in ("young", "follower", "history", "audit"))
    assert (dex.peek(f"select {counts}"), len(dex.sent("dbt_internal_test"))) == ([(1, 2, 2, 4)], 2)
    task = run["tasks"]["all"]
    age = task["dex_ledger"]["reuse"]["ages"]["model.small.young"]
    target = datetime.fromisoformat(age["due_at"]) - datetime.fromisoformat(age["built_at"])
    assert timedelta(hours=5, minutes=55) < target <= timedelta(hours=6)
    assert f"old, and next built in the first scheduled run from {age['due_at'][:10]}" in task["dex_summary"]
    assert dex.sent("system$last_change_commit_time") == []


def test_an_override_sets_it_and_the_runs_time_and_type_decide(dex, schedule):
    [policy] = examples("docs/how-to/fresh-for.md", "yaml")
    dex.policy_file.write_text(policy)
    files = {"models/schema.yml": SOURCES, "models/m.sql": model(f"select * from {ORDERS}")}
    files["models/off.sql"] = model("select 1 as a", meta={"dex": {"fresh_for": 0}})
    dag = dbt_dag(dex, files, "ExecutionMode.WATCHER", manifest=True) + PRODUCER_FIRST

    def run(ago):
        schedule["ago"] = ago
        return dex.run(dag, dag_id="marts")

    assert of_run(run(timedelta(hours=5, minutes=55)))[1] == {"m": "no earlier build of it is on record"}
    assert of_run(run(timedelta(0)))[1]["m"].startswith("it is due")
    skipped = run(timedelta(0))
    assert of_run(skipped) == ({"m"}, {})
    assert "old, and next built" in skipped["tasks"]["dbt.m_run"]["dex_summary"]
    assert of_run(run(None))[1] == {"m": "only a scheduled run skips a build for its age"}


def test_a_skipped_model_bills_nothing_and_its_saving_shows_with_reuses(dex, schedule, command):  # noqa: F811
    [example] = examples("docs/how-to/fresh-for.md", "sql")
    files = {"models/schema.yml": SOURCES, "models/m.sql": example.replace("*", "system$wait(1) as a")}
    build(dex, files)
    before, _ = suspend(dex), dex.policy(budget={"session_ceiling": 0})
    assert (of_run(build(dex, files)), dex.sandbox.billed_seconds(XS)) == (({"m"}, {}), before)
    reuse = command("report", "--json")[1]["reuse"]
    assert (reuse["builds"], reuse["seconds"] >= 1) == (1, True)


def macro(name, sql):
    return {f"macro.small.{name}": {"name": name, "macro_sql": sql}}


def hook(sql):
    return {"post-hook": [{"sql": sql}]}


@pytest.mark.parametrize(
    ("nodes", "macros", "words"),
    [
        ([node("m", **hook("grant insert, update, truncate, delete on {{ this }} to r"))], {}, ""),
        (
            [node("m", **hook("{{ g() }}"))],
            macro("g", "{% call statement() %}grant create table on schema s to r"),
            "",
        ),
        (
            [node("m"), node("v", parents=["m"], materialized="view"), node("t", parents=["v"], kind="test")],
            {},
            "",
        ),
        (
            [node("m", **hook("{{ log_it() }}"))],
            macro("log_it", "INSERT\nINTO log select 1"),
            "it has a hook",
        ),
        ([node("m", **hook("update {{ this }}\nset a = 1"))], {}, "it has a hook"),
        ([node("m", **hook("call keep()"))], {}, "it has a hook"),
        ([node("m", **hook("create table copy clone {{ this }}"))], {}, "it has a hook"),
        ([node("m", sql_header="delete from queue;")], {}, "it has a hook"),
        ([node("m", "select * from {{ this }} union all select 1")], {}, "it reads its own table"),
        ([node("m", materialized="view")], {}, "not a table model"),
        ([node("m") | {"language": "python"}], {}, "a Python model"),
        ([node("m")], macro("materialization_table_snowflake", ""), "its own table materialization"),
        (
            [node("m"), node("a", parents=["m"]), node("s", parents=["a"], kind="snapshot")],
            {},
            "is a snapshot",
        ),
        ([node("m"), node("c", parents=["m"], materialized="vault")], {}, "materialized as vault"),
        (
            [node("m"), node("c", parents=["m"], **hook("merge into h using t"))],
            {},
            "c reads it and has a hook",
        ),
    ],
)
def test_what_stands_in_the_way(nodes, macros, words):
    obstacle = Lineage(Declared(manifest(*nodes, macros=macros))).obstacle("model.small.m")
    assert words in obstacle if words else obstacle == ""


@pytest.mark.parametrize(
    ("written", "seconds"), [("6h", 21600), (" 6 Hours", 21600), ("1d", 86400), (False, 0), (0, 0)]
)
def test_a_target_as_people_write_it(written, seconds):
    assert NodeSettings.read("m", {"fresh_for": written}).fresh_for == seconds


@pytest.mark.parametrize("written", [6, "6", True, "-6h", "six hours", {"count": 6}, "$6"])
def test_a_target_that_is_no_age_is_refused(written):
    with pytest.raises(DexRefusal, match=r"m: meta\.dex\.fresh_for: .* is not an age"):
        NodeSettings.read("m", {"fresh_for": written})


MACROS = (
    macro("me", "{% macro me() %}{{ return(this) }}{% endmacro %}")
    | macro("note", "{% call statement() %}insert into log select * from {{ target.schema }}.m{% endcall %}")
    | macro("give", "{% macro give() %}grant select on {{ this }} to r{% endmacro %}")
)


def child(sql, *macros, parents=("m",), **config):
    return node("c", sql, parents, macros=[f"macro.small.{name}" for name in macros], **config)


@pytest.mark.parametrize(
    ("reader", "keeps_rows"),
    [
        (child("{% set old = load_relation(this) %} select * from {{ old }}"), True),
        (child("select * from {{ adapter.get_relation(target.database, target.schema, 'c') }}"), True),
        (child("select * from {{ me() }}", "me"), True),
        (child("select * from {{ target.database }}.{{ target.schema }}.c"), True),
        (child('select * from a, analytics."DBT".c'), True),
        (child("select 1", parents=["m", "source.small.C"]), True),
        (child("{% do run_query('insert into log select 1') %} select 1"), True),
        (child("{{ note() }} select 1", "note", parents=[]), True),
        (child("select 1", parents=["source.small.M"], materialized="incremental"), True),
        (child("select * from a join dbt.m using (id)", parents=[], materialized="incremental"), True),
        (node("end", "{{ note() }}", kind="operation", materialized="view"), True),
        (node("end", "insert into log select * from {{ ref('m') }}", kind="operation"), True),
        (
            child(
                "with m as (select * from raw.m) select t.m, 1 from m", parents=[], materialized="incremental"
            ),
            False,
        ),
        (child("with c as (select '{{ this.name }}' as n) select * from c -- this"), False),
        (
            child(
                "{{ config(post_hook='{{ give() }} {{ this }}') }} select 1", "give", **hook("{{ give() }}")
            ),
            False,
        ),
        (child("{% set n = run_query('select 1') %} select 1"), False),
    ],
)
def test_a_reader_that_keeps_rows_is_found_however_it_names_a_table(reader, keeps_rows):
    sources = (source(name, "ANALYTICS.DBT") for name in "MC")
    lineage = Lineage(Declared(manifest(node("m"), reader, *sources, macros=MACROS)))
    assert lineage.obstacle("model.small.m").startswith(f"{reader['unique_id']} reads it") == keeps_rows
