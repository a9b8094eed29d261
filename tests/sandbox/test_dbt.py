"""The dbt features that the example project does not use."""

import textwrap

from tests.sandbox.dbt_runner import run_dbt

EVENTS = "select * from {{ source('raw', 'events') }}"
STRATEGIES = {
    "merged": "incremental_strategy='merge', unique_key='id', on_schema_change='sync_all_columns'",
    "appended": "incremental_strategy='append', query_tag='mine', cluster_by=['id']",
    "overwritten": "incremental_strategy='insert_overwrite'",
    "batched": "incremental_strategy='microbatch', event_time='seen', batch_size='year', begin='2024-01-01'",
}
FILES = {
    "dbt_project.yml": "{name: features, profile: tpch, models: {+persist_docs: {relation: true, columns: true}}}",
    **{
        f"models/{name}.sql": f"{{{{ config(materialized='incremental', {config}) }}}} {EVENTS}"
        for name, config in STRATEGIES.items()
    },
    "models/doubled.sql": "select id, n * 2 as n from {{ ref('merged') }}",
    "models/contracted.sql": "{{ config(materialized='table', contract={'enforced': true}) }} select 1 as id",
    "models/schema.yml": """
        sources:
          - {name: raw, schema: public, tables: [{name: events, config: {event_time: seen}}]}
        models:
          - {name: doubled, description: Twice., columns: [{name: id, description: The key.}]}
          - name: contracted
            columns: [{name: id, data_type: int, description: The key., constraints: [{type: not_null}]}]
        unit_tests:
          - name: doubles
            model: doubled
            given: [{input: "ref('merged')", rows: [{id: 1, n: 2}]}]
            expect: {rows: [{id: 1, n: 4}]}
    """,
    "snapshots/history.sql": "{% snapshot history %} {{ config(unique_key='id', strategy='timestamp', "
    "updated_at='seen') }} select id, n, seen from {{ source('raw', 'events') }} {% endsnapshot %}",
}


def test_every_strategy_builds_twice(sandbox, sql, tmp_path):
    for name, text in FILES.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(textwrap.dedent(text))
    build = ("build", "--event-time-start", "2024-01-01", "--event-time-end", "2025-01-01")
    sql("create table events (id int, n int, seen timestamp)")
    sql("insert into events values (1, 10, '2024-02-01'), (2, 20, '2024-02-01')")
    run_dbt(sandbox, tmp_path / "project", tmp_path, *build)
    sql("insert overwrite into events values (2, 21, '2024-03-01'), (3, 30, '2024-03-01')")
    results = run_dbt(sandbox, tmp_path / "project", tmp_path, *build)

    built = {
        name: [n for (n,) in sql(f"select n from dbt.{name} order by n")] for name in [*STRATEGIES, "history"]
    }
    assert built == {
        "merged": [10, 21, 30],
        "appended": [10, 20, 21, 30],
        "overwritten": [21, 30],
        "batched": [21, 30],
        "history": [10, 20, 21, 30],
    }
    assert results["doubled.doubles"]["status"] == "pass"
    assert sql("describe view dbt.doubled")[0][9] == "The key."
    assert any("appended" in each.sql and each.query_tag == "mine" for each in sandbox.statements())
