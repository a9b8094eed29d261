"""Reuse for dbt: each kind of node, each dbt, and what a project does around a build."""

import shutil

import pytest

from tests.cosmos import test_tpch_in_each_mode as tpch
from tests.cosmos.test_jaffle_shop import PROJECT
from tests.cosmos.test_watcher import PRODUCER_FIRST
from tests.dbt_tools.support import only_in_full
from tests.reuse.support import of_run, suspend, switch_on
from tests.support.dbt_project import IMPORTS, dbt_dag, mapped, model, write_project
from tests.support.deployment import XS

SOURCES = "sources: [{name: raw, schema: public, tables: [{name: orders}, {name: people}]}]\n"
ORDERS, PEOPLE = "{{ source('raw', 'orders') }}", "{{ source('raw', 'people') }}"
NEWER = "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
SNAPSHOT = "{{% snapshot {} %}} {{{{ config(unique_key='id', {}) }}}} select * from {} {{% endsnapshot %}}"

EVERY_KIND = {
    "models/schema.yml": SOURCES + "models: [{name: sales, columns: [{name: id, data_tests: [unique]}]}]",
    "seeds/rates.csv": "id,rate\n1,10\n2,20\n",
    "models/staged.sql": model(f"select * from {ORDERS}", materialized="view"),
    "models/sales.sql": model("select * from {{ ref('staged') }} join {{ ref('rates') }} using (id)"),
    "models/merged.sql": model(
        f"with new as (select *, sysdate() as loaded_at from {ORDERS} {NEWER}) select * from new",
        materialized="incremental",
        unique_key="id",
    ),
    "models/replaced.sql": model(
        f"select * from {ORDERS} {NEWER}",
        materialized="incremental",
        unique_key="id",
        incremental_strategy="delete+insert",
    ),
    "models/counted.sql": model("select count(*) as n from {{ ref('merged') }}"),
    "snapshots/checked.sql": SNAPSHOT.format("checked", "strategy='check', check_cols='all'", PEOPLE),
}
NODES = {"rates", "sales", "unique_sales_id", "merged", "replaced", "counted", "checked"}


@pytest.fixture(autouse=True)
def sources(dex):
    dex.sandbox.reset(600, 30)
    dex.peek("create table orders as select 1 as id, 'a' as note")
    dex.peek("create table people as select 1 as id, 'x' as name")
    switch_on(dex)


def build(dex, files, arguments=""):
    """One `dbt build` of the project, in one task. A test's builds share dbt's partial parse."""
    project, cache = str(write_project(dex.folder, files)), dex.folder / "cache"
    cache.mkdir(exist_ok=True)
    shared = f"project_dir={project!r}, profile_config={mapped()}, emit_datasets=False"
    shared += f", cache_dir=Path({str(cache)!r})"
    return dex.run(f"{IMPORTS}DbtBuildLocalOperator(task_id='all', {shared}, {arguments})")


@pytest.mark.parametrize("virtualenv", [None, "dbt_1_10", "dbt_2"])
def test_every_kind_of_node(dex, request, virtualenv):
    dbt = virtualenv and str(request.getfixturevalue(virtualenv) / "bin/dbt")
    mode = f"invocation_mode=InvocationMode.SUBPROCESS, dbt_executable_path={dbt!r}" if dbt else ""

    def run():
        reused, built = of_run(build(dex, EVERY_KIND, mode))
        assert len(reused) + len(built) == len(NODES), (reused, built)
        return {name.partition("_id_")[0] + "_id" * ("_id_" in name): why for name, why in built.items()}

    assert run().keys() == NODES
    assert (built := run()).keys() == {"merged", "replaced", "checked"}, built
    before, _ = suspend(dex), switch_on(dex, session_ceiling=0)
    assert (run(), dex.sandbox.billed_seconds(XS)) == ({}, before)

    switch_on(dex)
    dex.peek("insert into orders values (2, 'b')")
    dex.peek("update people set name = 'y'")
    assert run().keys() == NODES - {"rates"}
    counts = ", ".join(
        f"(select count(*) from {name})" for name in ("sales", "merged", "replaced", "checked")
    )
    assert dex.peek(f"select {counts}, n from counted") == [(2, 2, 2, 2, 2)]


def test_a_seed_is_known_by_its_file_and_its_children_by_its_content(dex):
    rows = "".join(f"{n},{n}\n" for n in range(10_001))
    files = {
        "seeds/rates.csv": f"id,rate\n{rows}",
        "models/top.sql": model("select max(rate) as r from {{ ref('rates') }}"),
    }
    build(dex, files)
    assert of_run(build(dex, files, "select='rates', full_refresh=True")) == (
        set(),
        {"rates": "it is a full refresh"},
    )
    assert of_run(build(dex, files)) == ({"rates", "top"}, {})

    files["seeds/rates.csv"] = files["seeds/rates.csv"].replace("10000,10000", "10000,99999")
    assert of_run(build(dex, files))[1] == {
        "rates": "its file changed",
        "top": "ANALYTICS.PUBLIC.RATES changed",
    }
    assert dex.peek("select r from top") == [(99999,)]


def test_a_seed_that_its_file_does_not_describe_is_loaded(dex):
    copy = "begin; insert into {{ this }} (id, note) select id, note from orders; commit;"
    files = {
        "seeds/empty.csv": "id,note\n",
        "seeds/rates.csv": "id\n1\n",
        "dbt_project.yml": f"seeds: {{small: {{empty: {{+column_types: {{note: text}}, +post-hook: '{copy}'}}}}}}",
    }
    build(dex, files)
    dex.peek("update orders set note = 'b'")
    assert (of_run(build(dex, files))[0], dex.peek("select note from empty")) == ({"rates"}, [("b",)])

    load = "{% do adapter.add_query('insert overwrite into ' ~ this ~ ' (id) values (7)') %}{{ return('') }}"
    files["macros/load.sql"] = (
        f"{{% macro snowflake__load_csv_rows(model, agate_table) %}}{load}{{% endmacro %}}"
    )
    build(dex, files)
    assert dex.peek("select id from rates") == [(7,)]


def test_what_a_hook_adds_to_a_new_seed_is_not_taken_for_its_load(dex):
    hooks = {"listed": "(id) values (2)", "queried": "select 2"}
    configs = {
        name: {"+post-hook": f"begin; insert into {{{{ this }}}} {sql}; commit;"}
        for name, sql in hooks.items()
    }
    files = {f"seeds/{name}.csv": "id\n1\n" for name in hooks} | {
        "dbt_project.yml": f"seeds: {{small: {configs}}}"
    }
    assert [of_run(build(dex, files))[0] for _ in range(2)] == [set(), set()]
    assert [dex.peek(f"select id from {name} order by 1") for name in hooks] == [[(1,), (2,)]] * 2


def test_hooks_and_grants_run_and_a_change_in_them_forces_a_build(dex):
    dex.admin("create role reader", "create role other", "create table audit (line varchar)")

    def run(readers, variables):
        select, grant = (
            f"select * from {ORDERS}",
            "grant select on table {{ this }} to role {{ var('reader') }}",
        )
        files = {
            "models/schema.yml": SOURCES,
            "models/granted.sql": model(
                select, grants={"select": readers}, pre_hook="insert into audit values ('x')"
            ),
            "models/hooked.sql": model(select, post_hook=grant, cluster_by=["id"]),
            "models/writes.sql": model(select, post_hook="update {{ this }} set id = id + 1"),
            "models/always.sql": model(select, meta={"dex": {"reuse_unchanged": False}}),
        }
        return of_run(build(dex, files, f"vars={variables}"))

    def readers(table):
        return {row[5] for row in dex.admin(f"show grants on table {table}")} & {"READER", "OTHER"}

    run(["reader", "other"], {"reader": "reader", "day": 1})
    dex.admin("revoke select on table granted from role other")
    reused, built = run(["reader", "other"], {"reader": "reader", "day": 2})
    assert (reused, list(built), "by a hook" in built["writes"]) == ({"granted", "hooked"}, ["writes"], True)
    assert (readers("granted"), dex.peek("select count(*), max(id) from audit, writes")) == (
        {"READER", "OTHER"},
        [(2, 2)],
    )

    reused, built = run(["reader"], {"reader": "other"})
    assert (reused, built["granted"], built["hooked"]) == (
        set(),
        *["its config, its hooks or its grants changed"] * 2,
    )
    assert (readers("granted"), readers("hooked"), len(dex.sent("table analytics.public.always"))) == (
        {"READER"},
        {"OTHER"},
        3,
    )


def test_a_grant_that_a_hook_may_stop_giving_is_revoked_at_once(dex):
    dex.admin("create role reader", "create role other")
    from_meta = (
        "{% for r in model.config.meta.readers %}grant select on table {{ this }} to role {{ r }}{% endfor %}"
    )

    def run(readers, hook):
        files = {
            "dbt_project.yml": "on-run-end: ['grant select on table {{ target.schema }}.ended to role other']",
            "models/steered.sql": model("select 1 as a", post_hook=from_meta, meta={"readers": readers}),
            "models/ended.sql": model("select 1 as a"),
            "models/a.sql": model("select 1 as a"),
            "models/b.sql": model("select * from {{ ref('a') }}", post_hook=hook),
        }
        return of_run(build(dex, files))[0]

    run(["reader"], ["grant select on table a to role reader"])
    assert run([], []) == {"ended"}
    assert [row[3] for row in dex.admin("show grants to role reader")] == []


def test_a_failure_is_never_reused(dex):
    files = {
        "models/schema.yml": SOURCES,
        "models/m.sql": model(f"select * from {ORDERS}", post_hook="insert into audit values ('x')"),
        "tests/fails.sql": f"select * from {ORDERS}",
        "tests/warns.sql": f"{{{{ config(severity='warn') }}}} select * from {PEOPLE}",
    }
    assert build(dex, files)["run_state"] == "failed"
    dex.admin("create table audit (line varchar)")
    second = build(dex, files)
    assert (second["run_state"], second["tasks"]["all"]["dex_ledger"]["reuse"]["built"]) == (
        "failed",
        {
            "test.small.fails": "it failed, warned or found rows last time",
            "test.small.warns": "it failed, warned or found rows last time",
        },
    )
    dex.peek("delete from orders where id = 1")
    dex.admin("drop table audit")
    assert build(dex, files)["run_state"] == "failed"
    dex.admin("create table audit (line varchar)")
    assert of_run(build(dex, files))[1]["m"] == "it failed last time"


def test_meta_turns_it_on_for_one_node_and_under_bash_the_statements_decide(dex):
    select = f"select * from {ORDERS}"
    files = {"models/schema.yml": SOURCES, "seeds/rates.csv": "id\n1\n", "models/off.sql": model(select)}
    files["models/on.sql"] = model(select, alias="on_", meta={"dex": {"reuse_unchanged": True}})
    dex.policy()
    assert [of_run(build(dex, files))[0] for _ in range(2)] == [set(), {"on"}]

    def bash(flags=""):
        arguments = f"bash_command='dbt build --target prod {flags}', cwd={str(dex.folder / 'project')!r}"
        operator = "from airflow_dex.operators.bash import DexBashOperator\nDexBashOperator"
        return of_run(dex.run(f"{operator}(task_id='b', {arguments}, reuse_unchanged=True)"))[0]

    assert [bash(), bash(), bash("--full-refresh")] == [set(), {"on", "off", "rates"}, set()]


def sixty_models(dex):
    """Three trees of 20, each on a source of its own, with a test on each root."""
    tables = ", ".join(f"{{name: s{n}}}" for n in range(3))
    tests = ", ".join(f"{{name: m{n}_0, columns: [{{name: id, data_tests: [not_null]}}]}}" for n in range(3))
    files = {
        "models/schema.yml": f"sources: [{{name: raw, schema: public, tables: [{tables}]}}]\nmodels: [{tests}]"
    }
    for tree in range(3):
        dex.peek(f"create table s{tree} as select {tree} as id")
        for n in range(20):
            parent = f"ref('m{tree}_{(n - 1) // 3}')" if n else f"source('raw', 's{tree}')"
            files[f"models/m{tree}_{n}.sql"] = model(f"select * from {{{{ {parent} }}}}")
    return write_project(dex.folder, files)


def jaffle_shop(dex):
    if not PROJECT.is_dir():
        pytest.skip(f"The project is not in {PROJECT}")
    project = shutil.copytree(PROJECT, dex.folder / "jaffle_shop", copy_function=shutil.copyfile)
    for folder in (project, *filter(lambda path: path.is_dir(), project.rglob("*"))):
        folder.chmod(0o755)
    return project


@only_in_full
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("make", [jaffle_shop, sixty_models])
@pytest.mark.parametrize("mode", ["LOCAL", "WATCHER"])
def test_an_unchanged_project_bills_nothing_and_a_change_builds_its_descendants(dex, make, mode):
    dag = dbt_dag(dex, make(dex), f"ExecutionMode.{mode}", manifest=True) + PRODUCER_FIRST * (
        mode == "WATCHER"
    )
    reused, everything = of_run(dex.run(dag))
    before, charged = suspend(dex), dex.billed()
    again = dex.run(dag)
    assert (of_run(again), dex.sandbox.billed_seconds(XS), dex.billed()) == (
        (everything.keys(), {}),
        before,
        charged,
    )

    # In LOCAL mode, a test of two models runs in the task of each.
    assert [name for name in reused if not name.startswith("relationships_")] == []

    if make is sixty_models:
        dex.peek("update s1 set id = 7")
        assert of_run(dex.run(dag))[1].keys() == {name for name in everything if "m1_" in name}


@only_in_full
def test_of_a_project_that_reads_a_share_only_the_seed_is_reused(dex):
    dag = tpch.build("Local", "")
    assert [of_run(dex.run(dag))[0] for _ in range(2)] == [set(), {"region_targets"}]
