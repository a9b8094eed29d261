"""`verify` and the verify operator."""

import pytest

from airflow_dex.tools.dbt.manifest import Manifest
from airflow_dex.tools.dbt.verify.shape import shape_of_model
from tests.dbt_tools.support import TARGET, from_manifest, manifest, node, source, write_manifest
from tests.support.deployment import TPCH, XS

NATION, REGION = "{{ source('tpch', 'nation') }}", "{{ source('tpch', 'region') }}"
PARENTS = ["source.small.nation", "source.small.region"]
JOIN = f"select n_name from {NATION} join {REGION} on n_regionkey"
TABLES = {
    "whole": f"{JOIN} = r_regionkey",
    "lossy": f"{JOIN} = r_regionkey + 1",
    "fanned": f"{JOIN} >= r_regionkey",
    "filtered": f"select * from {NATION} where n_regionkey = 1",
}


def built(dex, **models):
    """Builds each model on a warehouse whose meter does not count, and returns the nodes."""
    dex.admin("create schema if not exists analytics.dbt")
    for name, sql in models.items():
        sql = sql.replace(NATION, f"{TPCH}.nation").replace(REGION, f"{TPCH}.region")
        dex.peek(f"create {'view' if name.startswith('v_') else 'table'} analytics.dbt.{name} as {sql}")
    nodes = [
        node(n, sql, PARENTS, materialized="view" if n.startswith("v_") else "table")
        for n, sql in models.items()
    ]
    return [source("nation"), source("region"), *nodes]


def statuses(report):
    return {line["name"]: line["status"] for line in report["nodes"]}


def test_tables_are_judged_for_free(dex, command, monkeypatch):
    monkeypatch.setattr("airflow_dex.core.snowflake.paging.PAGE", 2)
    meant = node("meant", TABLES["lossy"], PARENTS, meta={"dex_verify": False})
    path = write_manifest(dex.folder, *built(dex, **TABLES, meant=TABLES["lossy"]), meant, node("absent"))
    done = command("verify", "--manifest", path, "--json")
    assert statuses(done.json) == {
        "lossy": "fewer_rows", "fanned": "more_rows", "absent": "missing", "whole": "ok", "filtered": "exists", "meant": "exists"
    }  # fmt: skip
    assert (done.code, dex.sandbox.billed_seconds(XS), "[verify_failed]" in done.err) == (1, 0, True)
    done = command("verify", "--manifest", path, "-s", "lossy", "--tolerance", 0.25)
    assert (
        done.code,
        "It has 20 rows, from the 25 of SNOWFLAKE_SAMPLE_DATA.TPCH_SF1.NATION." in done.out,
    ) == (0, True)


def test_a_view_s_count_is_priced_confirmed_and_charged(dex, command):
    dex.policy({**TARGET, "dev_schema": "OTHER", "databases": [TPCH]}, {"ceiling": 600})
    path = write_manifest(dex.folder, *built(dex, v_lossy=TABLES["lossy"], v_plain=f"select * from {NATION}"))

    def verify(*more):
        done = command("verify", "--manifest", path, "--json", *more)
        return done.code, done.json["stopped"], statuses(done.json)["v_lossy"]

    assert verify("--no-count-views") == (0, None, "not_counted")
    assert verify() == (1, "confirmation_needed", "not_counted")
    assert verify("--confirm", "--budget", 9999) == (1, "not_allowed", "not_counted")
    assert verify("--confirm", "--budget", 30) == (1, "budget_too_small", "not_counted")
    assert dex.sandbox.billed_seconds(XS) == 0
    assert verify("--confirm", "--budget", 100) == (1, None, "fewer_rows")
    [count] = dex.sent("select count(*)")
    assert count.timeout <= 40
    dex.assert_ledger_equals_meter()


def test_the_operator_fails_and_keeps_its_report(dex):
    dex.policy(TARGET)
    path = write_manifest(
        dex.folder, *built(dex, v_broken=f"{JOIN} = r_regionkey and 'secret' || n_name = 1")
    )
    task = dex.run(from_manifest(path) + "DexDbtVerifyOperator(task_id='t', **shared)", retries=1)["tasks"][
        "t"
    ]
    assert (task["state"], task["tries"], task["dex_ledger"]["code"]) == ("failed", 1, "verify_failed")
    assert statuses(task["dex_verify"]) == {"v_broken": "unreadable"}
    assert "secret" not in str([task, dex.entries()])


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select * from A", "a"),
        (
            "with X as (select * from B), y as (select * from A where k) select * from x left join y using (k)",
            "b joins",
        ),
        ("select * from (select distinct k from A) s", "a shrinks"),
        ("select max(k) from A", "a shrinks"),
        ("select sum(sum(k)) over () from A", "a shrinks"),
        ("select sum(k) over (), (select max(k) from B) from A", "a"),
        ("select * from A qualify row_number() over (order by k) = 1", "a shrinks"),
        ("select * from {{ ref('e') }} join B using (k)", "a shrinks joins"),
        (
            "{{ config(x=1) }} select {{ dbt_utils.star(ref('a')) }} from A {% if is_incremental() %} where k {% endif %}",
            "a",
        ),
        ("select k from A {{ dbt_utils.group_by(1) }}", None),
        ("select k from A as a {{ my_filter() }}", None),
        ("select k from A {% if var('few') %} limit 1 {% endif %}", None),
        ("select * from A union all select * from B", None),
        ("select * from A, lateral flatten(input => k)", None),
        ("select * from A full join B using (k)", None),
        ("select * from A unpivot (v for k in (x, y))", None),
        ("select * from somewhere.else_.entirely", None),
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", None),
    ],
)
def test_what_a_model_s_sql_says_of_its_rows(sql, expected):
    sql = sql.replace("A", "{{ ref('a') }}").replace("B", "{{ ref('b') }}")
    ephemeral = node("e", "select * from {{ ref('a') }} where k", "a", materialized="ephemeral")
    found = Manifest(manifest(node("a"), node("b"), ephemeral, node("m", sql, "abe")))
    shape = shape_of_model(found.nodes["model.small.m"], found)
    assert (
        shape and " ".join([shape.driver[-1], *(k for k, v in vars(shape).items() if v is True)])
    ) == expected
