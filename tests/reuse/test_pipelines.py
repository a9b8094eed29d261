"""Seeded pipelines run twice on the real stack: with reuse in one schema, and ungated in another.

After each run, all that a pipeline can see must be the same in both. DEX_PIPELINES=40 runs more seeds.
"""

import json
import os
import random

import pytest
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

from tests.reuse.support import note_selftest, switch_on
from tests.support.dbt_project import IMPORTS, model, write_project

SEEDS = range(int(os.environ.get("DEX_PIPELINES", "1")))
SCHEMAS = OURS, THEIRS = "OURS", "THEIRS"

SCAN = "insert into {s}.audit select $1::varchar from table(result_scan({0}))"
LOOK_BACKS = [
    SCAN.format("last_query_id()", s="{s}"),
    SCAN.format("-1", s="{s}"),
    f"execute immediate '{SCAN.format('', s='{s}')}'",
    "call {s}.keep()",
]
CHANGES = [
    ["insert into {s}.src select max(id) + 1, 'new' from {s}.src"],
    ["insert into {s}.src select max(id) + 1, null from {s}.src"],
    ["update {s}.src set note = 'edit ' || id"],
    ["alter table {s}.src drop column note", "alter table {s}.src add column note varchar"],
    ["alter table {s}.src swap with {s}.twin"],
    ["create or replace table {s}.src clone {s}.twin"],
    ["alter table {s}.n0 drop column note", "alter table {s}.n0 add column note varchar"],
    ["delete from {s}.n0"],
    ["drop table {s}.n0"],
    ["grant select on table {s}.n0 to role reader"],
    ["grant select on future tables in schema {s} to role reader"],
    ["revoke select on future tables in schema {s} from role reader"],
]
STATEMENTS = [
    "create or replace table {s}.{name} as select * from {parent}",
    "create or replace table {s}.{name} copy grants as select * from {parent}",
    "insert overwrite into {s}.{name} select * from {parent}",
    "merge into {s}.{name} t using {parent} p on t.id = p.id when not matched then insert values (p.id, p.note)",
    "delete from {s}.{name} where id in (select id + 1 from {parent})",
]


def set_up(dex, seed):
    readings = {
        "added_column": ("pruned", "scanned")[seed % 3 == 2],
        "token_of_ddl": ("kept", "moved")[seed % 4 == 3],
    }
    dex.sandbox.reset(600, 30, readings=readings)
    switch_on(dex, ceiling=3600)
    if seed % 2 == 0:
        note_selftest(dex, **readings)
    dex.peek("create role reader")
    for s in SCHEMAS:
        dex.admin(
            "use warehouse peek",
            f"create schema {s}",
            f"create table {s}.src as select 1 as id, 'a' as note union all select 2, 'b'",
            f"create table {s}.twin as select 1 as id, 'c' as note union all select 2, 'd'",
            f"create table {s}.audit (line varchar)",
            f"create procedure {s}.keep() returns int language sql execute as caller as "
            f"begin {LOOK_BACKS[0].format(s=s)}; end",
        )


def change(dex, rnd):
    statements = rnd.choice(CHANGES)
    for s in SCHEMAS:
        dex.admin("use warehouse peek", *(sql.format(s=s) for sql in statements))


def visible(dex, schema):
    """Each relation's columns, rows and grants."""
    with dex.sandbox.connect() as connection:

        def rows(sql):
            return connection.cursor().execute(sql).fetchall()

        rows("use warehouse peek")
        return {
            name: (
                kind,
                [row[:2] for row in rows(f"describe table {schema}.{name}")],
                sorted(rows(f"select * from {schema}.{name}"), key=repr),
                sorted((row[1], row[5]) for row in rows(f"show grants on table {schema}.{name}")),
            )
            for _, name, _, _, kind, *_ in rows(f"show objects in schema {schema}")
        }


@pytest.mark.parametrize("seed", SEEDS)
def test_a_script(dex, seed):
    set_up(dex, seed)
    rnd, script, reused = random.Random(seed), [], 0
    for number in range(4):
        name, parent = f"n{number}", f"{{s}}.{rnd.choice(['src', *(f'n{n}' for n in range(number))])}"
        dex.admin(*(f"create table {s}.{name} like {s}.src" for s in SCHEMAS))
        script.append(
            rnd.choice(STATEMENTS if number else STATEMENTS[:2]).format(s="{s}", name=name, parent=parent)
        )
        script += rnd.sample(LOOK_BACKS, rnd.randint(0, 1))

    def run(hook, schema):
        statements = [sql.format(s=schema) for sql in script]
        return hook.run(statements, True, handler=lambda cursor: (cursor.rowcount, cursor.fetchall()))

    for number in range(9):
        if number % 3 == 2:
            change(dex, rnd)
        hook = dex.hook()
        assert run(hook, OURS) == run(SnowflakeHook(), THEIRS)
        assert visible(dex, OURS) == visible(dex, THEIRS)
        reused += hook._own_gate_context.report()["reuse"]["reused_count"]
    assert reused


def project(rnd):
    hooks = [[], [], "grant select on table {{ this }} to role reader", "update {{ this }} set id = id + 10"]
    hooks += [sql.format(s="{{ target.schema }}") for sql in LOOK_BACKS]
    copy = "begin; insert into {{ this }} (id, note) select id, note from {{ target.schema }}.src; commit;"
    files = {
        "models/schema.yml": "sources: [{name: raw, schema: '{{ target.schema }}', tables: [{name: src}]}]\n"
        "models: [{name: n0, columns: [{name: note, data_tests: [{not_null: {config: {severity: warn}}}]}]}]",
        "seeds/listed.csv": "id,note\n" + rnd.choice(["", "7,x\n"]),
        "dbt_project.yml": f"seeds: {{+column_types: {{note: text}}, +post-hook: {rnd.choice([[], [copy]])}}}",
    }
    for number in range(5):
        parents = [
            "source('raw', 'src')",
            *(f"ref('n{n}')" for n in range(number)),
            *["ref('listed')"] * bool(number),
        ]
        select, config = f"select * from {{{{ {rnd.choice(parents)} }}}}", {"post_hook": rnd.choice(hooks)}
        if number and (kind := rnd.choice(["table", "table", "view", "incremental"])) != "table":
            select += "{% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}"
            config = {"materialized": kind}
        config |= rnd.choice([{}, {}, {"grants": {"select": ["reader"]}}, {"copy_grants": True}])
        files[f"models/n{number}.sql"] = model(select, **config)
    return files


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_dbt_project(dex, seed):
    set_up(dex, seed)
    rnd, reused = random.Random(seed), 0
    folder, results = str(write_project(dex.folder, project(rnd))), dex.folder / "results"
    dag = f"""{IMPORTS}
import shutil
for schema, mapping in (("OURS", DexSnowflakeProfileMapping), ("THEIRS", StockMapping)):
    cache = Path({str(results)!r}, schema)
    cache.mkdir(parents=True, exist_ok=True)
    DbtBuildLocalOperator(
        task_id=schema,
        project_dir={folder!r},
        profile_config=ProfileConfig("small", "prod", profile_mapping=mapping("snowflake_default", {{"schema": schema}})),
        cache_dir=cache,
        emit_datasets=False,
        callback=lambda project, cache=cache, **_: shutil.copy(Path(project, "target/run_results.json"), cache),
    )
"""

    def run_results(schema):
        return {
            each["unique_id"]: (
                each["status"],
                each["failures"],
                each["message"],
                each["adapter_response"] | {"query_id": 0},
            )
            for each in json.loads((results / schema / "run_results.json").read_text())["results"]
        }

    for number in range(7 if len(SEEDS) > 1 else 3):
        if number and number % 2 == 0:
            change(dex, rnd)
        run = dex.run(dag)
        assert run["run_state"] == "success", run
        assert (run_results(OURS), visible(dex, OURS)) == (run_results(THEIRS), visible(dex, THEIRS))
        reused += run["tasks"][OURS]["dex_ledger"]["reuse"]["reused_count"]
    assert reused or seed
