"""`verify` and the verify operator."""

import pytest

from airflow_dex.tools.dbt.manifest import Manifest
from airflow_dex.tools.dbt.verify.earlier import Count
from airflow_dex.tools.dbt.verify.judging import by_history
from airflow_dex.tools.dbt.verify.rendering import rendered
from airflow_dex.tools.dbt.verify.shape import parsed, shape_of
from tests.dbt_tools.support import TARGET, from_manifest, manifest, node, source, write_manifest
from tests.support.dbt_project import write_project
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
    monkeypatch.setattr("airflow_dex.core.snowflake.catalog.PAGE", 2)
    meant = node("meant", TABLES["lossy"], PARENTS, meta={"dex_verify": False})
    path = write_manifest(dex.folder, *built(dex, **TABLES, meant=TABLES["lossy"]), meant, node("absent"))
    done = command("verify", "--manifest", path, "--json", "--no-count-views")
    assert statuses(done.json) == {
        "lossy": "fewer_rows", "fanned": "more_rows", "absent": "missing", "whole": "not_counted", "filtered": "exists", "meant": "exists"
    }  # fmt: skip
    assert (done.code, dex.sandbox.billed_seconds(XS), "[verify_failed]" in done.err) == (1, 0, True)
    done = command(
        "verify", "--manifest", path, "-s", "lossy", "--tolerance", 0.25, "--confirm", "--budget", 100
    )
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
    count, joins = dex.sent("select count(")
    assert max(count.timeout, joins.timeout) <= 40
    dex.assert_ledger_equals_meter()


def aside(value, key):
    """A model whose grouping and inner join are in a CTE that is joined, and not first."""
    totals = (
        f"select r_regionkey as k, {value} as v from {REGION} join {NATION} on r_regionkey = {key} group by 1"
    )
    return f"with t as ({totals}) select r_name, v from {REGION} left join t on k = r_regionkey"


GROUPED = f"with g as (select n_regionkey as k from {NATION} group by 1) select k from g"
FANNED = f"""with j as (select *, row_number() over (partition by r_name order by n_name) as place
    from {REGION} join {NATION} on n_regionkey = r_regionkey)"""
J = f"from {REGION} join {NATION} on n_regionkey = r_regionkey"
"""Repeats each region five times."""
SUM = "select sum(r_regionkey) as s"
FILTERED = {
    "no_match": (f"{JOIN} = r_regionkey + 9 where n_name > 'B'", "empty"),
    "half_lost": (f"{JOIN} = r_regionkey * 2 where n_name > 'B'", "fewer_rows"),
    "fans_after_grouping": (f"{GROUPED} join {NATION} on k = n_regionkey", "more_rows"),
    "nested": (f"select * from (with h as ({GROUPED}) select k from h join {NATION} on k = n_regionkey) s where k > 0", "more_rows"),
    "fans_by_left_join": (f"{GROUPED} left join {NATION} n on g.k = n.n_regionkey where k > 2", "more_rows"),
    "looks_up_after_grouping": (f"{GROUPED} join {REGION} on k = r_regionkey", "ok"),
    "filter_in_on": (f"{JOIN} = r_regionkey and r_name = 'ASIA'", "ok"),
    "filter_by_alias": (f"select n_nationkey + 1 as x from {NATION} join {REGION} on n_regionkey = r_regionkey where x > 9", "ok"),
    "filter_by_cte": (f"with r as (select r_regionkey as n_regionkey from {REGION} where r_name = 'ASIA') select * from {NATION} join r using (n_regionkey)", "inconclusive"),
    "the_latest": (f"with l as (select max(n_nationkey) as k from {NATION}) select k from {NATION} join l on k = n_nationkey", "inconclusive"),
    "summed_twice": (f"select r.r_name, sum(r.r_regionkey) as s from {REGION} r left join {NATION} n on n.n_regionkey = r.r_regionkey group by 1", "more_rows"),
    "summed_once": (f"select r.r_name, sum(n.n_nationkey) as s from {REGION} r join {NATION} n on n.n_regionkey = r.r_regionkey group by 1", "ok"),
    "fans_by_comma": (f"select r.r_name from {REGION} r, {NATION} n where n.n_regionkey = r.r_regionkey and r.r_regionkey > 0", "more_rows"),
    "fans_to_group": (f"select r_name, count(*) as n from {REGION} join {NATION} on n_regionkey = r_regionkey group by 1", "ok"),
    "filter_hides_loss": (f"{JOIN} = r_regionkey * 2 where r_name > 'AM'", "inconclusive"),
    "none_wanted": (f"select * from {NATION} where n_regionkey = 9", "inconclusive"),
    "cancels": (f"select a.n_name from {NATION} a join {NATION} b on a.n_nationkey = b.n_regionkey", "fewer_rows"),
    "left_misses": (f"select n_name from {NATION} left join {REGION} on n_regionkey = r_regionkey + 9", "no_match"),
    "left_partial": (f"select n_name from {NATION} left join {REGION} on n_regionkey = r_regionkey + 4", "ok"),
    "left_null_keys": (f"with n as (select null::int as k from {NATION}) select * from n left join (select r_regionkey as k from {REGION}) using (k)", "inconclusive"),
    "anti_join": (f"select n_name from {NATION} left join {REGION} on n_name = r_name where r_name is null", "inconclusive"),
    "aside_doubles": (aside("sum(r_regionkey)", "n_regionkey"), "more_rows"),
    "aside_misses": (aside("count(*)", "n_regionkey + 9"), "no_match"),
    "aside_partial": (aside("count(*)", "n_regionkey + 2"), "inconclusive"),
    "aside_healthy": (aside("sum(n_nationkey) + sum(iff(r_name > 'B', 1, 0)) + max(r_regionkey) + count(distinct r_name)", "n_regionkey"), "ok"),
    "in_subquery": (f"select * from {NATION} where n_name not in (select n_name from {NATION} join {REGION} on n_name = r_name)", "no_match"),
    "summed_later": (f"{FANNED} select sum(amount) as s from (select r_regionkey * 2 as amount from j)", "more_rows"),
    "picked_then_summed": (f"{FANNED} select sum(r_regionkey) as s from j where place = 1", "inconclusive"),
    "summed_in_each_group": (f"{FANNED} select n_name, sum(r_regionkey) as s from j group by all", "inconclusive"),
    "sums_a_price": (f"select sum(r_regionkey) as s from {NATION} join {REGION} on n_regionkey = r_regionkey", "inconclusive"),
    "sums_totals": (f"with t as (select n_regionkey as k, count(*) as n from {NATION} group by 1) select sum(t.n) as s from {NATION} join t on k = n_regionkey", "more_rows"),
    "second_join_repeats": (f"select sum(a.n_nationkey) as s from {REGION} join {NATION} a on a.n_regionkey = r_regionkey join {NATION} b on b.n_regionkey = r_regionkey", "more_rows"),
    "empty_union": (f"{JOIN} = r_regionkey + 9 union all {JOIN} = r_regionkey + 8", "empty"),
    "branch_misses": (f"select 'none' as n_name union {JOIN} = r_regionkey + 9", "no_match"),
    "healthy_union": (f"{JOIN} = r_regionkey union all select r_name from {REGION}", "ok"),
    "crosses_aside": (f"with c as (select distinct a.r_regionkey as k from {REGION} a, {REGION} b) select k from {NATION} join c on k = n_regionkey", "inconclusive"),
    "summed_union": (f"with u as (select 1 as x union all select r_regionkey from {REGION} join {NATION} on n_regionkey = r_regionkey) select sum(x) as s from u", "more_rows"),
    "joins_doubles": (f"with d as (select * from {REGION} union all select * from {REGION}) select sum(n_nationkey) as s from {NATION} join d on r_regionkey = n_regionkey", "more_rows"),
    "joins_values": (f"select n_name, b from {NATION} left join (values (1, 'a')) v(a, b) on v.a = n_regionkey", "ok"),
    "correlated": (f"select * from {REGION} r where exists (select 1 from {NATION} a join {NATION} b using (n_name) where a.n_regionkey = r.r_regionkey)", "inconclusive"),
    "full_join": (f"select n_name from {NATION} full join {REGION} on n_regionkey = r_regionkey + 1", "exists"),
    "recursive": (f"with recursive t as (select 0 as k union all select r_regionkey from t join {REGION} on r_regionkey = k + 1) select k from {NATION} join t on k = n_regionkey", "inconclusive"),
    "right_misses": (f"select n_name from {REGION} right join {NATION} on n_regionkey = r_regionkey + 9", "no_match"),
    "right_then_left": (f"select a.n_name from {REGION} right join {NATION} a on a.n_nationkey = r_regionkey left join {NATION} b on b.n_nationkey = a.n_nationkey - 9", "exists"),
    "two_ons": (f"select a.n_name from {NATION} a left join {REGION} left join {NATION} b on b.n_nationkey = r_regionkey on a.n_regionkey = r_regionkey", "inconclusive"),
    "in_parentheses": (f"select n_name from ({NATION} left join {REGION} on n_name = r_name)", "inconclusive"),
    "natural_join": (f"select n_name from {NATION} natural left join (select r_name as n_name from {REGION})", "inconclusive"),
    "v_never": (f"select n_name from {NATION} left join (select count(*) as n from {REGION}) on 1 = 0", "inconclusive"),
    "crosses_one_row": (f"select n_name, n from {NATION} cross join (select count(*) as n from {REGION})", "ok"),
    "grouped_finely": (f"{SUM} from (select r_regionkey, n_name {J} group by all)", "more_rows"),
    "distinct_finely": (f"{SUM} from (select distinct r_regionkey, n_name {J})", "more_rows"),
    "united_finely": (f"{SUM} from (select r_regionkey, n_name {J} union select 1, 'a')", "more_rows"),
    "merged_again": (f"select sum(k) + sum(n) as s from (select distinct * from (select r_name, max(r_regionkey) as k, count(*) as n {J} group by 1))", "ok"),
    "distinct_again": (f"{SUM} from (select distinct r_regionkey, r_name {J})", "ok"),
    "qualified_again": (f"{SUM} from (select * {J} qualify row_number() over (partition by r_name order by n_name) = 1)", "ok"),
    "qualified_loosely": (f"{SUM} from (select * {J} qualify row_number() over (partition by r_name order by n_name) < 4)", "inconclusive"),
    "column_list": (f"with j(a, b) as (select n_name, r_regionkey * 2 {J}) select sum(b) as s from j", "more_rows"),
    "swapped_list": (f"{SUM} from (select r_regionkey, n_nationkey {J}) j(n_nationkey, r_regionkey)", "ok"),
    "star_renamed": (f"select sum(k) as s from (select * exclude (n_name) rename (r_regionkey as k) {J})", "more_rows"),
    "star_replaced": (f"select sum(n_nationkey) as s from (select * replace (r_regionkey as n_nationkey) {J})", "more_rows"),
    "star_in_union": (f"select sum(x) as s from (select 1 as x union all select * from (select r_regionkey {J}))", "more_rows"),
    "by_position": (f"select sum($2) as s from (select n_name, r_regionkey {J})", "inconclusive"),
    "one_term": (f"select sum(r_regionkey + n_nationkey) as s {J}", "inconclusive"),
    "one_case": (f"select sum(case when n_nationkey >= 0 then r_regionkey end) as s {J}", "inconclusive"),
    "a_product": (f"select sum(r_regionkey * (1 - n_nationkey)) as s {J}", "ok"),
    "shared_out": (f"select sum(r_regionkey / n) as s from (select *, 5 as n from {REGION}) join {NATION} on n_regionkey = r_regionkey", "inconclusive"),
    "converted_later": (f"select sum(k * x.n_nationkey) as s from (select r_regionkey as k {J}) join {NATION} x on x.n_nationkey = k", "inconclusive"),
    "flag_picks_one": (f"{SUM} from (select r_regionkey, is_first from {REGION} join (select *, n_nationkey < 2 as is_first from {NATION}) on n_regionkey = r_regionkey) where is_first", "inconclusive"),
    "window_of_groups": (f"select sum(r_regionkey) over () as s {J} group by r_regionkey, n_name", "more_rows"),
    "sums_a_window": (f"select sum(w) as s from (select sum(n_nationkey) over (partition by r_name) as w {J})", "inconclusive"),
    "sum_picks_top": (f"select r_name {J} group by 1 order by sum(r_regionkey) limit 2", "more_rows"),
    "pivoted": (f"select * from (select r_name, r_regionkey, n_nationkey % 2 as k {J}) pivot (sum(r_regionkey) for k in (0, 1))", "inconclusive"),
    "pivoted_by_region": (f"select * from (select r_regionkey, r_name {J}) pivot (sum(r_regionkey) for r_name in ('ASIA'))", "more_rows"),
    "sums_one_row": (f"select sum(n) over () as s from {NATION} cross join (select count(*) as n from {REGION})", "inconclusive"),
}  # fmt: skip


def test_joins_are_judged_apart_from_filters_and_grouping(dex, command):
    nodes = built(
        dex,
        **{name: sql for name, (sql, _) in FILTERED.items()},
        asia=f"select * from {REGION} where r_name = 'ASIA'",
    )
    others = {
        "asian": (
            f"select n_name from {NATION} join {{{{ ref('asia') }}}} on n_regionkey = r_regionkey",
            "table",
        ),
        "incremental": (TABLES["whole"], "incremental"),
    }
    dex.peek(f"create table analytics.dbt.asian as select n_name from {TPCH}.nation where n_regionkey = 2")
    built(dex, incremental=TABLES["whole"])
    nodes += [node(name, sql, [*PARENTS, "asia"], materialized=kind) for name, (sql, kind) in others.items()]
    path = write_manifest(dex.folder, *nodes)
    free = statuses(command("verify", "--manifest", path, "--json", "--no-count-views").json)
    assert (free["no_match"], set(free.values())) == (
        "empty",
        {"empty", "not_counted", "inconclusive", "more_rows", "exists", "ok"},
    )
    assert dex.sandbox.billed_seconds(XS) == 0
    report = command("verify", "--manifest", path, "--json", "--confirm", "--budget", 100).json
    expected = {name: status for name, (_, status) in FILTERED.items()}
    assert statuses(report) == {**expected, "asia": "exists", **dict.fromkeys(others, "inconclusive")}
    assert "A join makes 25 rows of 5." in str(report)
    unchecked = {line["name"] for line in report["nodes"] if "A join was not checked" in line["message"]}
    assert unchecked >= {"two_ons", "in_parentheses", "natural_join", "v_never", "correlated"}
    dex.assert_ledger_equals_meter()


def test_joins_that_cannot_be_counted_say_so_and_fail_nothing(dex, command):
    dex.policy({**TARGET, "databases": [TPCH]}, {"ceiling": 600})
    raw = {
        "outside": f"select n_name from {NATION} join other.public.t on n_regionkey = k where k > 1",
        "invalid": f"{JOIN} = r_regionkey where absent > 1",
    }
    nodes = built(dex, **dict.fromkeys(raw, TABLES["whole"]))[:2] + [
        node(n, sql, PARENTS) for n, sql in raw.items()
    ]
    report = command(
        "verify", "--manifest", write_manifest(dex.folder, *nodes), "--json", "--confirm", "--budget", 100
    ).json
    assert (report["passed"], statuses(report)) == (True, dict.fromkeys(raw, "not_counted"))
    assert "(source_not_allowed)" in str(report) and "error 000904" in str(report)


def test_a_model_with_macros_is_judged_by_its_compiled_sql_for_free(dex, command, monkeypatch):
    monkeypatch.setattr("airflow_dex.tools.dbt.compiling._MAX_NAMED", 1)
    raw = {
        "listed": f"select {{{{ dbt.listagg('n_name') }}}} as names from {NATION}",
        "lossy": f"{JOIN} = r_regionkey + {{{{ var('shift', 1) }}}}",
        "asks": f"{{% do run_query('select max(r_name) from {TPCH}.region') %}} select * from {NATION}",
    }
    built(
        dex,
        listed=f"select listagg(n_name) as names from {NATION}",
        lossy=TABLES["lossy"],
        asks=TABLES["whole"],
    )
    sources = "sources: [{name: tpch, database: snowflake_sample_data, schema: tpch_sf1, tables: [{name: nation}, {name: region}]}]"
    files = {
        f"models/{name}.sql": f"{{{{ config(materialized='table') }}}} {sql}" for name, sql in raw.items()
    }
    project = write_project(dex.folder, {**files, "models/sources.yml": sources})
    report = command("verify", "--project-dir", project, "--json").json
    assert statuses(report) == {"listed": "exists", "lossy": "fewer_rows", "asks": "inconclusive"}
    assert dex.sandbox.billed_seconds(XS) == 0


def test_a_model_is_compared_with_its_earlier_counts(dex_on_each_ledger, command):
    dex = dex_on_each_ledger
    keys = f"select n_nationkey from {NATION}"
    path = write_manifest(dex.folder, *built(dex, m=f"{keys} union all {keys} union all select 99"))

    def status(*more):
        return statuses(command("verify", "--manifest", path, "--json", *more).json)["m"]

    assert status() == "exists"
    dex.peek("delete from analytics.dbt.m where n_nationkey > 4")
    assert [status(), status(), status("--accept-counts"), status()] == ["swing", "swing", "exists", "exists"]
    dex.peek("delete from analytics.dbt.m")
    assert [status(), status("--accept-counts"), status()] == ["empty", "inconclusive", "inconclusive"]


@pytest.mark.parametrize(
    ("now", "accumulates", "status"),
    [
        ((60, 1000), False, None),
        ((40, 1000), False, "swing"),
        ((40, 400), False, None),
        ((0, 0), False, "empty"),
        ((500, 1000), False, "swing"),
        ((500, 1000), True, None),
    ],
)
def test_what_counts_as_a_swing(now, accumulates, status):
    result = by_history(Count(*now), [Count(100, 1000), Count(200, 1000)], accumulates=accumulates)
    assert (result and result.status) == status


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
        ("{{ config(x=1) }} select k from A {% if is_incremental() %} where k {% endif %}", "a"),
        ("select {{ dbt.listagg('k') }} from A", None),
        ("select listagg(k, ',') within group (order by k) from A", "a shrinks"),
        ("select my_aggregate(k) from A", "a shrinks"),
        ("select k, my_function(k) from A", "a"),
        ("select * from A a join B b on a.k = b.k and b.live", "a shrinks joins"),
        ("select * from A a left join B b on a.k = b.k and b.live", "a joins"),
        ("select * from A a join (select * from B where live) b using (k)", "a shrinks joins"),
        ("select * from A a join B b on true", None),
        ("select k from A {{ dbt_utils.group_by(1) }}", None),
        ("select k from A as a {{ my_filter() }}", None),
        ("select k from A {% if var('few') %} limit 1 {% endif %}", None),
        ("select * from A union all select * from B", "a b"),
        ("select * from (select * from A union select * from B) join B using (k)", "a b shrinks joins"),
        ("select k from A union all select 1", None),
        ("select * from A except select * from B", None),
        ("select * from A, lateral flatten(input => k)", None),
        ("select * from A full join B using (k)", None),
        ("select * from A unpivot (v for k in (x, y))", None),
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", None),
    ],
)
def test_what_a_model_s_sql_says_of_its_rows(sql, expected):
    sql = sql.replace("A", "{{ ref('a') }}").replace("B", "{{ ref('b') }}")
    ephemeral = node("e", "select * from {{ ref('a') }} where k", "a", materialized="ephemeral")
    found = Manifest(manifest(node("a"), node("b"), ephemeral, node("m", sql, "abe")))
    tree = parsed(rendered(found.nodes["model.small.m"], found))
    if not (tree and (shape := shape_of(tree)).is_known):
        assert expected is None
        return
    traits = (trait for trait in ("shrinks", "grows", "joins") if getattr(shape, trait))
    assert " ".join([*(driver[-1].lower() for driver in shape.drivers), *traits]) == expected
