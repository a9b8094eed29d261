from itertools import pairwise

import pytest

from airflow_dex.tools.explore import baselines, stored
from airflow_dex.tools.explore.changes import changes
from airflow_dex.tools.explore.relation import Column, Relation
from tests.dbt_tools.support import node, source, write_manifest
from tests.explore.support import numbers


def findings(result):
    return [
        (f["kind"], f["table"].split(".")[-1], f["column"], f["before"], f["after"])
        for f in result["findings"]
    ]


def test_every_kind_of_drift_is_found_with_the_warehouse_suspended(cli, dex_on_each_ledger):
    dex = dex_on_each_ledger
    cli.shop(
        "create table t (p number(10,2), s number(10,2), l varchar(50), k int, dropped date, n int not null, same int)",
        "create table gone (id int)",
        f"create table shrinks as select * from {numbers(1000)}",
    )
    assert cli("check").code == "no_baseline"
    assert cli.json("snapshot")["columns"] == 9
    assert cli.json("check")["findings"] == []
    cli.shop(
        "create or replace table t (same int, p number(12,2), s number(10,4), l varchar(60), k varchar(5), n int, added float)",
        "drop table gone",
        "create table new (id int)",
        "delete from shrinks where n > 400",
    )
    result = cli.json("check", status=1)
    assert findings(result) == [
        ("table_vanished", "GONE", None, None, None),
        ("table_added", "NEW", None, None, None),
        ("volume_swing", "SHRINKS", None, 1000, 400),
        ("columns_reordered", "T", "SAME", 7, 1),
        ("column_retyped", "T", "P", "NUMBER(10,2)", "NUMBER(12,2)"),
        ("column_retyped", "T", "S", "NUMBER(10,2)", "NUMBER(10,4)"),
        ("column_retyped", "T", "L", "VARCHAR(50)", "VARCHAR(60)"),
        ("column_retyped", "T", "K", "NUMBER(38,0)", "VARCHAR(5)"),
        ("column_dropped", "T", "DROPPED", "DATE", None),
        ("nullability_changed", "T", "N", "NOT NULL", "NULL"),
        ("column_added", "T", "ADDED", None, "FLOAT"),
    ]
    assert [f["kind"] for f in result["findings"] if not f["fails"]] == ["table_added", "nullability_changed"]
    assert "NUMBER(12,2)" in cli("check").out
    assert cli.json("check", "--fail-on", "volume_swing", "--volume-threshold", 0.7)["passed"]
    assert cli("snapshot").status == cli("check").status == 0
    assert (dex.state(), dex.sandbox.billed_seconds("TRANSFORMING_XS"), dex.entries()) == ("SUSPENDED", 0, [])


@pytest.mark.parametrize(
    ("before", "after", "swings"),
    [
        (1000, 1500, False),
        (1000, 1501, True),
        (1000, 499, True),
        (3, 9, False),
        (3, 0, True),
        (3, 1, False),
        (30, 12, False),
        (90, 45, False),
        (90, 44, True),
        (90, 1, True),
        (12, 1, True),
        (10, 90, False),
        (0, 0, False),
        (0, 100, True),
        (None, 5, False),
    ],
)
def test_what_counts_as_a_swing(before, after, swings):
    old, new = (Relation(("D", "S", "T"), "TABLE", rows, 1, "", ()) for rows in (before, after))
    assert bool(list(changes(old, new, 0.5))) == swings


def test_columns_that_cannot_be_listed_are_not_called_dropped():
    old, new = (
        Relation(("D", "S", "V"), "VIEW", None, None, "", columns)
        for columns in ((Column("A", "DATE"),), None)
    )
    assert [change.kind for change in changes(old, new, 0.5)] == ["columns_unreadable"]


def test_a_dropped_database_vanishes_and_does_not_erase_the_baseline(cli, dex):
    dex.sandbox.add_tables("raw.shop", ["T"])
    cli.json("snapshot")
    dex.admin("drop database raw")
    assert cli("snapshot").code == "bad_argument"
    for scope in ((), ("--scope", "shop")):
        assert findings(cli.json("check", *scope, status=1)) == [("table_vanished", "T", None, None, None)]


def test_scopes_share_a_baseline_and_named_baselines_are_apart(cli, dex):
    dex.sandbox.add_tables("raw.shop", ["A"])
    dex.sandbox.add_tables("raw.other", ["B"])
    cli.json("snapshot", "--scope", "shop")
    assert cli("check", "--scope", "other").code == "no_baseline"
    assert cli.json("check")["not_in_baseline"] == 1
    cli.shop("alter table a add column x int")
    cli.json("snapshot", "--scope", "other")
    cli.json("snapshot", "--baseline", "later")
    assert findings(cli.json("check", status=1)) == [("column_added", "A", "X", None, "NUMBER(38,0)")]
    assert cli("check", "--scope", "other").status == cli("check", "--baseline", "later").status == 0


def test_a_snapshot_that_another_overtakes_keeps_both(cli, dex, monkeypatch):
    dex.sandbox.add_tables("raw.shop", ["A"])
    dex.sandbox.add_tables("raw.other", ["B"])
    dump = stored.dump

    def overtaken(**body):
        monkeypatch.setattr(stored, "dump", dump)
        cli.json("snapshot", "--scope", "other")
        return dump(**body)

    monkeypatch.setattr(stored, "dump", overtaken)
    cli.json("snapshot", "--scope", "shop")
    assert cli.json("check")["compared"] == 2


def test_a_check_that_passes_moves_the_baseline_but_does_not_follow_a_table_down(cli, dex):
    def check_with(rows, status):
        cli.shop(f"insert overwrite into t select * from {numbers(rows)}")
        return findings(cli.json("check", "--update-baseline", status=status))

    dex.sandbox.add_tables("raw.other", ["B"])
    cli.shop(f"create table t as select * from {numbers(220)}")
    cli.json("snapshot")
    assert check_with(300, status=0) == check_with(400, status=0) == []
    assert check_with(700, status=1) == [("volume_swing", "T", None, 400, 700)]
    assert check_with(240, status=0) == []
    cli.json("check", "--update-baseline", "--scope", "other")
    assert check_with(150, status=1) == [("volume_swing", "T", None, 400, 150)]
    cli.json("snapshot")
    assert check_with(100, status=0) == []


@pytest.mark.parametrize(("daily", "swings"), [(0.99, False), (0.95, True), (1.05, False)])
def test_a_slow_decline_is_no_swing(daily, swings):
    tables = [Relation(("D", "S", "T"), "TABLE", round(4000 * daily**day), 1, "", ()) for day in range(200)]
    recent, found = [], []
    for day, (old, new) in enumerate(pairwise(tables)):
        found += changes(old, new, 0.5, recent[0].rows if recent else 0)
        recent = baselines.peaks_after_update(recent, old.rows, new.rows, day * 86_400)
    assert bool(found) == swings


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        ("alter table t add column c int", []),
        ("delete from t where n > 800", ["--volume-threshold", 0.1]),
        ("create table other (id int)", ["--fail-on", "table_added"]),
    ],
)
def test_a_lax_check_does_not_erase_what_a_strict_one_fails_on(cli, change, flags):
    lax = ("check", "--update-baseline", "--fail-on", "nullability_changed")
    cli.shop(f"create table t as select * from {numbers(1000)}")
    cli.json("snapshot")
    assert cli("check", "--update-baseline", *flags).status == 0
    cli.shop(change)
    assert cli(*lax).status == 0
    assert cli.json(*lax)["findings"] == []
    assert cli("check", *flags).status == 1
    cli.json("snapshot")
    assert cli("check", *flags).status == 0


def test_a_table_that_becomes_a_view_and_columns_that_change_places(cli):
    cli.shop(
        f"create table t as select n::int as n from {numbers(1000)}", "create table u (a int, b int, c int)"
    )
    cli.json("snapshot")
    cli.shop(
        "drop table t",
        "create view t as select 1::int as n where false",
        "create or replace table u (a int, c int, b int)",
    )
    result = cli.json("check", status=1)
    assert findings(result) == [
        ("kind_changed", "T", None, "TABLE", "VIEW"),
        ("columns_reordered", "U", "C", 3, 2),
    ]
    assert (result["rows_not_compared"], [f["fails"] for f in result["findings"]]) == (1, [True, True])
    assert [f["fails"] for f in cli.json("check", "--fail-on", "volume_swing", status=1)["findings"]] == [
        True,
        False,
    ]


def test_bad_arguments_are_refused(cli):
    for arguments in (
        ("--fail-on", "dropped"),
        ("--volume-threshold", "nan"),
        ("--volume-threshold=-1",),
        ("--baseline", "a b"),
    ):
        assert cli("check", *arguments).code == "bad_argument"


def test_a_drift_check_stops_a_dag_before_it_spends(cli, dex):
    cli.shop("create table orders (id int, total number(10,2))")
    orders = source("orders", "raw.shop")
    children = node("stg", parents=[orders["unique_id"]]), node("unique", parents=["stg"], kind="test")
    manifest = write_manifest(dex.folder, orders, *children, node("mart", parents=["stg"]))
    cli.json("snapshot")
    cli.shop("alter table orders alter column total set data type number(12,2)")
    body = f"""
        from airflow_dex.operators.drift import DexDriftCheckOperator
        DexDriftCheckOperator(task_id="check", manifest={str(manifest)!r}) >> Sql(task_id="spend", sql="select * from raw.shop.orders")
        DexDriftCheckOperator(task_id="warn", fail_on=[], update_baseline=True)
    """
    tasks = dex.run(body, retries=2)["tasks"]
    check = tasks["check"]
    assert (check["state"], check["tries"], tasks["spend"]["state"]) == ("failed", 1, "upstream_failed")
    assert check["dex_ledger"]["code"] == "drift_found"
    assert "RAW.SHOP.ORDERS.TOTAL went from NUMBER(10,2) to NUMBER(12,2)" in check["dex_summary"]
    assert "model.small.mart; model.small.stg" in check["dex_summary"]
    assert check["dex_drift"]["findings"][0]["downstream"] == ["model.small.mart", "model.small.stg"]
    assert (tasks["warn"]["state"], len(tasks["warn"]["return_value"]["findings"])) == ("success", 1)
    assert cli("check").status == 1
    assert (dex.state(), dex.sandbox.billed_seconds("TRANSFORMING_XS")) == ("SUSPENDED", 0)
