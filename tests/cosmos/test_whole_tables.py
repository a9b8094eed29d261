"""No stop leaves a table half written."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.dbt_project import dbt_tasks, model, write_project
from tests.support.programs import until

STEPWISE = """
{% macro get_incremental_stepwise_sql(arguments) %}
  delete from {{ arguments.target_relation }};
  insert into {{ arguments.target_relation }} select * from {{ arguments.temp_relation }}
{% endmacro %}
"""
# dbt reads a temporary table, which is quick. As a view, the model's SYSTEM$WAIT is paid at each read.
ALWAYS_A_VIEW = "{% macro dbt_snowflake_get_tmp_relation_type(a, b, c) %}{{ return('view') }}{% endmacro %}"


def rows(dex, table):
    return dex.peek(f"select id, note from {table} order by id")


@pytest.mark.parametrize(
    ("strategy", "config", "budget", "deletes"),
    [
        ("delete+insert", {"unique_key": "id"}, 3.7, True),
        (
            "microbatch",
            {"event_time": "at", "batch_size": "year", "begin": "2020-01-01", "lookback": 0},
            1.7,
            True,
        ),
        ("stepwise", {}, 1.7, True),
        ("merge", {"unique_key": "id"}, 1, False),
        ("append", {}, 1, False),
        ("insert_overwrite", {}, 1, False),
    ],
)
def test_a_model_killed_in_its_last_write(dex, strategy, config, budget, deletes):
    dex.admin(
        "create table m (id int, at timestamp_ntz, note varchar)", "insert into m select 1, sysdate(), 'old'"
    )
    select = "select 1 as id, sysdate()::timestamp_ntz as at, system$wait(2) as note"
    files = {
        "models/m.sql": model(select, materialized="incremental", incremental_strategy=strategy, **config),
        "macros/all.sql": STEPWISE + ALWAYS_A_VIEW,
    }
    task = dex.run(dbt_tasks(dex, files, mapping=f"budget={budget}"))["tasks"]["m"]
    assert task["dex_ledger"]["code"] == "killed_at_budget"
    assert [statement.error_code for statement in dex.sent("delete from")] == [None] * deletes
    assert rows(dex, "m") == [(1, "old")]

    dex.run(dbt_tasks(dex, files, mapping="budget=30"))
    assert rows(dex, "m").count((1, "old")) == (strategy == "append")
    assert len(rows(dex, "m")) == 1 + (strategy == "append")


@pytest.mark.parametrize("full_refresh", [False, True])
def test_a_seed_that_is_refused_its_load(dex, full_refresh):
    dex.admin("create table s (id int, note varchar)", "insert into s values (1, 'old')")
    body = dbt_tasks(dex, {"seeds/s.csv": "id,note\n2,new\n"}, f"full_refresh={full_refresh}")
    dex.policy(budget={"session_ceiling": 0})
    assert dex.run(body)["tasks"]["s"]["dex_ledger"]["code"] == "budget_spent"
    assert rows(dex, "s") == [(1, "old")]
    assert [row[1] for row in dex.admin("show tables in schema analytics.public")] == ["S"]

    dex.policy()
    assert dex.run(body)["run_state"] == "success"
    assert rows(dex, "s") == [(2, "new")]
    assert [row[1] for row in dex.admin("show tables in schema analytics.public")] == ["S"]


def test_an_empty_seed_is_created(dex):
    assert dex.run(dbt_tasks(dex, {"seeds/s.csv": "id,note\n"}))["run_state"] == "success"
    assert rows(dex, "s") == []


def relations(dex):
    return {row[1]: row[4] for row in dex.admin("show objects in schema analytics.public")}


@pytest.mark.parametrize("materialized", ["table", "incremental"])
def test_a_view_that_is_stopped_on_its_way_to_a_table_is_still_there(dex, materialized):
    dex.admin("create view m as select 1 id, 'old' note")
    audit = "create table if not exists audit as select '{{ this }}' a"
    files = {
        "models/m.sql": model(
            "select 2 id, system$wait(2) note",
            materialized=materialized,
            pre_hook=audit,
            sql_header="create temporary table header (a int);",
        )
    }
    assert (
        dex.run(dbt_tasks(dex, files, mapping="budget=1.7"))["tasks"]["m"]["dex_ledger"]["code"]
        == "killed_at_budget"
    )
    assert (rows(dex, "m"), relations(dex)) == ([(1, "old")], {"AUDIT": "TABLE", "M": "VIEW"})
    assert dex.run(dbt_tasks(dex, files, mapping="budget=30"))["run_state"] == "success"
    assert (rows(dex, "m")[0][0], relations(dex)) == (2, {"AUDIT": "TABLE", "M": "TABLE"})
    # A kill between any two of these leaves the view under one of its names.
    assert [s.sql.split()[:2] for s in dex.sent("__dex_") if not s.sql.startswith("show")][-3:] == [
        ["alter", "VIEW"],
        ["alter", "TABLE"],
        ["drop", "VIEW"],
    ]


def test_a_table_whose_view_cannot_be_made_is_put_back(dex):
    dex.admin("create table m as select 1 id, 'old' note")
    broken = {"models/m.sql": model("select * from analytics.public.missing", materialized="view")}
    assert dex.run(dbt_tasks(dex, broken))["run_state"] == "failed"
    assert (rows(dex, "m"), relations(dex)) == ([(1, "old")], {"M": "TABLE"})
    dex.run(dbt_tasks(dex, {"models/m.sql": model("select 2 id, 'new' note", materialized="view")}))
    assert (rows(dex, "m"), relations(dex)) == ([(2, "new")], {"M": "VIEW"})


SPACED = """{% macro snowflake__create_csv_table(model, agate_table) %}
  {% call statement('_') %} /* mine */ CREATE  table
  {{ this }}(id int, note text) {% endcall %}
{% endmacro %}"""


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_seeds_own_hooks_and_macros_do_what_they_do_without_the_gate(dex, mode):
    dex.admin("create table s (id int, note varchar)", "create table gone (id int, note varchar)")
    dex.policy(budget={"mode": mode})
    files = {
        "seeds/s.csv": "id,note\n2,new\n",
        "seeds/gone.csv": "id,note\n2,new\n",
        "macros/spaced.sql": SPACED,
        "dbt_project.yml": "seeds: {small: {gone: {post-hook: 'drop table if exists {{ this }}'}}}",
    }
    assert dex.run(dbt_tasks(dex, files, "full_refresh=True"))["run_state"] == "success"
    assert (rows(dex, "s"), relations(dex)) == ([(2, "new")], {"S": "TABLE"})
    assert bool(dex.sent('insert overwrite into "ANALYTICS"."PUBLIC"."S__DEX_TMP')) == (mode == "enforce")
    assert bool(dex.sent("__dex_")) == (mode == "enforce")


def test_empty_seeds_are_in_place_for_hooks_and_readers_whatever_else_fails(dex):
    dex.admin("create table s as select 1 id, 'old' note", "create view over_s as select * from s")
    files = {
        **{f"seeds/{name}.csv": "id,note\n" for name in ("s", "hooked", "unread")},
        "models/m.sql": model("-- {{ ref('s').identifier }}\nselect * from over_s"),
        "models/broken.sql": model("select nonsense"),
        "dbt_project.yml": "seeds: {small: {hooked: {+post-hook: 'insert into {{ this }} values (9, 9)'}}}",
    }
    assert (
        command(write_project(dex.folder, files), "dbt", "build", "--full-refresh", "--threads", "8").wait()
        == 1
    )
    assert (rows(dex, "m"), rows(dex, "hooked"), rows(dex, "unread")) == ([], [(9, 9)], [])
    assert set(relations(dex)) == {"HOOKED", "M", "OVER_S", "S", "UNREAD"}


def test_a_stopped_test_keeps_its_stored_failures(dex):
    dex.admin(
        "create schema public_dbt_test__audit",
        "create table public_dbt_test__audit.t as select 1 id, 'old' note",
    )
    files = {"tests/t.sql": "{{ config(store_failures=true) }} select 2 id, system$wait(30) note"}
    body = dbt_tasks(dex, files, mapping="budget=2") + "DbtBuildLocalOperator(task_id='t', **shared)"
    assert dex.run(body)["tasks"]["t"]["dex_ledger"]["code"] == "killed_at_budget"
    assert rows(dex, "public_dbt_test__audit.t") == [(1, "old")]


def command(project, *words):
    exec_ = [sys.executable, "-m", "airflow_dex", "exec", "--confirm", "--budget", "1000", "--"]
    return psutil.Popen([*exec_, *map(str, words)], cwd=project, stdin=subprocess.DEVNULL)


SLOW_SECOND_BATCH = """{% macro snowflake__load_csv_rows(model, agate_table) %}
  {% do adapter.add_query('BEGIN', auto_begin=False) %}
  {% do adapter.add_query("insert overwrite into " ~ this ~ " values (2, 'new')") %}
  {% do adapter.add_query("insert into " ~ this ~ " select 3, system$wait(60)") %}
  {% do adapter.add_query('COMMIT', auto_begin=False) %}
{% endmacro %}"""


@pytest.fixture(autouse=True)
def a_ceiling_for_commands(dex):
    dex.policy(budget={"ceiling": 1000})


@pytest.mark.parametrize("writes", ["seed", "microbatch", "view"])
def test_sigkill_of_the_task_leaves_the_table_whole_and_its_dbt_ends(dex, writes):
    kind = "view" if writes == "view" else "table"
    dex.admin(
        f"create {kind} m as select 1 id, sysdate()::timestamp_ntz as at, 'old' note"
        if writes != "seed"
        else "create table m as select 1 id, 'old' note"
    )
    select = "select 1 as id, sysdate()::timestamp_ntz as at, system$wait(60) as note"
    batches = {"event_time": "at", "batch_size": "year", "begin": "2020-01-01", "lookback": 0}
    files = {
        "seed": {"seeds/m.csv": "id,note\n2,new\n", "macros/slow.sql": SLOW_SECOND_BATCH},
        "microbatch": {
            "models/m.sql": model(
                select, materialized="incremental", incremental_strategy="microbatch", **batches
            ),
            "macros/view.sql": ALWAYS_A_VIEW,
        },
        "view": {"models/m.sql": model(select)},
    }[writes]
    task = command(write_project(dex.folder, files), "dbt", "build", *["--full-refresh"] * (writes == "seed"))
    until(
        lambda: [
            s for s in dex.sandbox.statements() if s.warehouse and not s.ended and s.started < time.time() - 1
        ],
        120,
    )
    children = task.children()
    os.kill(task.pid, signal.SIGKILL)
    task.wait()
    assert (rows(dex, "m"), len(dex.sent("delete from"))) == ([(1, "old")], writes == "microbatch")
    [dbt] = [child for child in children if "build" in child.cmdline()]
    until(lambda: not dbt.is_running() or dbt.status() == psutil.STATUS_ZOMBIE, 120)
    for child in children:
        if child.is_running():
            child.kill()


@pytest.mark.parametrize("full_refresh", [False, True])
def test_dbt_1_10_commits_each_batch_of_a_seed_and_a_stop_keeps_none(dex, dbt_1_10, full_refresh):
    dex.admin("create table s as select 1 id, 'old' note")
    lines = [f"{number},new" for number in range(10_001)]
    types = "seeds: {small: {s: {+column_types: {id: int}}}}"
    seed = [dbt_1_10 / "bin/dbt", "seed", *["--full-refresh"] * full_refresh]
    broken = write_project(
        dex.folder, {"seeds/s.csv": "\n".join(["id,note", *lines, "x,bad"]), "dbt_project.yml": types}
    )
    assert command(broken, *seed).wait() == 1
    assert [statement.error_code is None for statement in dex.sent("insert into")] == [True, False]
    assert (rows(dex, "s"), relations(dex)) == ([(1, "old")], {"S": "TABLE"})
    (broken / "seeds/s.csv").write_text("\n".join(["id,note", *lines[:10_000]]))
    assert command(broken, *seed).wait() == 0
    assert (len(rows(dex, "s")), relations(dex)) == (10_000, {"S": "TABLE"})


def test_the_next_run_puts_right_what_a_task_of_an_earlier_release_left(dex):
    """Those names do not say whose they are."""
    left = ("m__dex_saved", "m__dex_tmp", "rebuilt", "rebuilt__dex_saved", "busy__dex_saved", "busy__dex_tmp")
    dex.admin(*(f"create table {name} as select 1 id, 'old' note" for name in left))
    files = {
        "models/m.sql": model("select 2 id, 'new' note", materialized="incremental"),
        "models/rebuilt.sql": model("select 2 id, 'new' note"),
    }
    body = dbt_tasks(dex, {}) + "DbtRunLocalOperator(task_id='all', **shared)"
    write_project(dex.folder, files)
    assert dex.run(body)["run_state"] == "success"
    [kept] = (name for name in relations(dex) if name.startswith("REBUILT__DEX_KEPT_"))
    assert (rows(dex, "m"), rows(dex, kept)) == ([(1, "old"), (2, "new")], [(1, "old")])
    # Another task may be building the one that this run did not need.
    assert set(relations(dex)) == {"M", "REBUILT", kept, "BUSY__DEX_SAVED", "BUSY__DEX_TMP"}


LAST_YEAR = time.gmtime().tm_year - 1
BATCHES = {
    "materialized": "incremental",
    "incremental_strategy": "microbatch",
    "event_time": "at",
    "batch_size": "year",
    "begin": f"{LAST_YEAR - 1}-01-01",
}


@pytest.mark.parametrize("reads_itself", ["", "from (select count(m.id) from {{ this }})"])
def test_a_microbatch_whose_full_refresh_is_stopped_at_its_budget_keeps_every_year(dex, reads_itself):
    """The second reads itself in a way that cannot be sent to a copy, so its table has to be put in place early."""
    dex.admin("create table m as select 1 id, sysdate()::timestamp_ntz as at, 'old' note")
    note = f"{{% if model.batch and model.batch.id == '{LAST_YEAR}' %}} system$wait(60) note {reads_itself}"
    select = f"select 2 id, sysdate()::timestamp_ntz as at, {note} {{% else %}} 'new' note {{% endif %}}"
    body = dbt_tasks(dex, {"models/m.sql": model(select, **BATCHES)}, "full_refresh=True", "budget=3")
    assert dex.run(body)["tasks"]["m"]["dex_ledger"]["code"] == "killed_at_budget"
    assert (rows(dex, "m"), relations(dex)) == ([(1, "old")], {"M": "TABLE"})
    assert len(dex.sent(" swap with ")) == 2 * bool(reads_itself)


def test_a_microbatchs_full_refresh_keeps_its_grants_and_its_post_hook_sees_every_batch(dex):
    dex.admin(
        "create role onlooker",
        "create role configured",
        "create table m as select 1 id, 'old' note",
        "grant select on table m to role onlooker",
    )
    hook = "create table seen as select * from {{ this }}"
    select = "select 2 id, '2000-01-01'::timestamp_ntz as at, 'new' note"
    files = {
        "models/m.sql": model(
            select, **BATCHES, copy_grants=True, post_hook=hook, grants={"select": ["onlooker", "configured"]}
        )
    }
    assert dex.run(dbt_tasks(dex, files, "full_refresh=True"))["run_state"] == "success"
    assert (rows(dex, "seen"), relations(dex)) == ([(2, "new")] * 3, {"M": "TABLE", "SEEN": "TABLE"})
    assert {"ONLOOKER", "CONFIGURED"} <= {word for row in dex.admin("show grants on table m") for word in row}
    assert not dex.sent("to onlooker")  # That one was copied.


def test_a_seed_is_whole_though_dbt_logs_out_before_its_result(dex, dbt_1_10):
    dex.admin("create table s as select 1 id, 'old' note")
    files = {
        "seeds/s.csv": "id,note\n2,new\n3,new\n",
        "macros/m.sql": "{% macro get_batch_size() %}{{ return(1) }}{% endmacro %}",
    }
    profile = "ProfileConfig('small', 'prod', profile_mapping=DexSnowflakeProfileMapping(profile_args={'reuse_connections': False}))"
    arguments = f"dbt_executable_path='{dbt_1_10}/bin/dbt', invocation_mode=InvocationMode.SUBPROCESS"
    assert dex.run(dbt_tasks(dex, files, arguments, profile=profile))["run_state"] == "success"
    assert (rows(dex, "s"), relations(dex), len(dex.sent(" clone "))) == (
        [(2, "new"), (3, "new")],
        {"S": "TABLE"},
        1,
    )


@pytest.mark.parametrize("through", ["cosmos", "command"])
def test_dbt_2s_results_prove_its_nodes(dex, dbt_2, through):
    dex.admin(*(f"create table {name} as select 1 id, 'old' note" for name in "sm"))
    select = "select 2 id, '2000-01-01'::timestamp_ntz as at, 'new' note"
    files = {"seeds/s.csv": "id,note\n2,new\n", "models/m.sql": model(select, **BATCHES)}
    arguments = (
        f"dbt_executable_path='{dbt_2}/bin/dbt', invocation_mode=InvocationMode.SUBPROCESS, append_env=True"
    )
    body = dbt_tasks(dex, files, f"{arguments}, full_refresh=True, install_deps=False")
    if through == "cosmos":
        assert dex.run(body)["run_state"] == "success"
    else:  # The second writes its results over the first's.
        both = " && ".join(f"{dbt_2}/bin/dbt {verb} --full-refresh" for verb in ("seed", "run"))
        assert command(dex.folder, "sh", "-c", f"cd project && {both}").wait() == 0
    assert (rows(dex, "s"), rows(dex, "m")) == ([(2, "new")], [(2, "new")] * 3)
    assert (relations(dex), len(dex.sent(" swap with "))) == ({"M": "TABLE", "S": "TABLE"}, 2)


def test_a_dbt_that_ignores_pythonpath_loses_no_year_of_a_microbatch(dex, dbt_1_10):
    dex.admin(*(f"create table {name} as select 1 id, 'old' note" for name in "sm"))
    note = f"{{{{ 'nonsense' if model.batch and model.batch.id == '{LAST_YEAR}' else 0 }}}}"
    files = {
        "seeds/s.csv": "id,note\n2,new\n",
        "models/m.sql": model(
            f"select 2 id, sysdate()::timestamp_ntz as at, {note} note", **BATCHES, full_refresh=True
        ),
    }
    dbt = [dbt_1_10 / "bin/python", "-E", dbt_1_10 / "bin/dbt"]
    assert command(write_project(dex.folder, files), *dbt, "build").wait() == 1
    assert (rows(dex, "s"), rows(dex, "m")) == ([(2, "new")], [(1, "old")])
    assert relations(dex) == {"M": "TABLE", "S": "TABLE"}


@pytest.mark.parametrize(
    "fails", ["select nonsense", "{{ exceptions.raise_compiler_error('no') if execute }}"]
)
def test_a_failed_dbt_2_does_not_undo_the_next_dbt_of_its_command(dex, dbt_2, fails):
    dex.admin("create table s as select 1 id, 'old' note")
    hooks = [
        "select count(*) from information_schema.tables",
        f"{{% if env_var('FAIL', '') %}} {fails} {{% endif %}}",
    ]
    files = {
        "seeds/s.csv": "id,note\n2,new\n",
        "dbt_project.yml": f"seeds: {json.dumps({'+post-hook': hooks})}",
    }
    both = f"! FAIL=1 {dbt_2}/bin/dbt seed --full-refresh && {dbt_2}/bin/dbt seed"
    assert command(write_project(dex.folder, files), "sh", "-c", both).wait() == 0
    assert (rows(dex, "s"), relations(dex), len(dex.sent(" swap with "))) == ([(2, "new")], {"S": "TABLE"}, 2)


def test_dbt_retry_builds_every_batch_of_a_microbatch_that_was_discarded(dex, capfd):
    note = f"{{{{ env_var('NOTE', '0') if model.batch and model.batch.id == '{LAST_YEAR}' else 0 }}}}"
    files = {"models/m.sql": model(f"select 2 id, '2000-01-01'::timestamp_ntz as at, {note} note", **BATCHES)}
    assert (
        command(write_project(dex.folder, files), "sh", "-c", "! NOTE=nonsense dbt run && dbt retry").wait()
        == 0
    )
    assert (rows(dex, "m"), relations(dex)) == ([(2, 0)] * 3, {"M": "TABLE"})
    printed = capfd.readouterr()
    assert (
        "airflow-dex: model.small.m did not finish" in printed.err
        and "Traceback" not in printed.out + printed.err
    )


def test_a_node_fails_if_its_table_cannot_be_put_in_place(dex):
    """Somebody takes the name after dbt has looked, so stock dbt's CREATE would fail too."""
    files = {
        "seeds/s.csv": "id,note\n2,new\n",
        "models/m.sql": model("select * from {{ ref('s') }}"),
        "dbt_project.yml": "on-run-start: \"create table analytics.public.s as select 1 id, 'theirs' note\"",
    }
    body = dbt_tasks(dex, {}) + "DbtBuildLocalOperator(task_id='all', **shared)"
    write_project(dex.folder, files)
    assert dex.run(body)["run_state"] == "failed"
    assert (rows(dex, "s"), relations(dex)) == ([(1, "theirs")], {"S": "TABLE"})
