"""Reuse for plain SQL, through the hook and the operator."""

import pytest
from snowflake.connector.errors import ProgrammingError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from tests.reuse.support import note_selftest, suspend, switch_on, task, why
from tests.support.deployment import TPCH, XS

BUILD = "create or replace table t as select * from v"
MERGE = "merge into log using src s on log.id = s.id when not matched then insert values (s.id, sysdate())"
SRC, VIEW, TARGET, LOG = (f"ANALYTICS.PUBLIC.{name}" for name in ("SRC", "V", "T", "LOG"))


def set_up(dex, readings=None):
    dex.sandbox.reset(600, 30, readings=readings)
    dex.peek("create table src (id int, note varchar)")
    dex.admin("create table twin like src", "create table log (id int, at timestamp_ntz)")
    # One commit, so the two have one token.
    dex.admin(
        "use warehouse peek",
        "begin",
        "insert into src values (1, 'a')",
        "insert into twin values (1, 'b')",
        "commit",
    )
    dex.admin("create view v as select * from src", "create role reader")
    switch_on(dex)


@pytest.fixture
def built(dex):
    set_up(dex)
    assert why(dex, BUILD) == "no earlier build of it is on record"
    return dex


def test_an_unchanged_build_is_not_sent_even_with_the_budget_spent(built):
    before, _ = suspend(built), switch_on(built, session_ceiling=0)
    report = task(built, f"/* another comment */ {BUILD.replace(' as ', '  as ')};")

    assert (report["reused"], report["built"], report["saved_seconds"] > 0) == ([TARGET], {}, True)
    assert (len(built.sent(BUILD)), built.sandbox.billed_seconds(XS), built.state()) == (
        1,
        before,
        "SUSPENDED",
    )
    # Once for a session: its settings, the database, and two of future grants.
    # Then SHOW, the tokens, two EXPLAINs, the grants, and the answer.
    assert report["requests"] == 10


CHANGES = {
    "an update that keeps rows and bytes": (["update src set note = 'z'"], f"{SRC} changed"),
    "a truncate": (["truncate table src"], f"{SRC} changed"),
    "a swap": (["alter table src swap with twin"], f"{SRC} changed"),
    "a clone": (["create or replace table src clone twin"], f"{SRC} changed"),
    "an undrop": (["drop table src", "alter table twin rename to src", "drop table src", "undrop table src"], f"{SRC} changed"),
    "a renamed column": (["alter table src rename column note to other"], f"{SRC} changed"),
    "a column that is added again": (["alter table src drop column note", "alter table src add column note varchar"], f"{SRC} changed"),
    "the same in the target": (["alter table t drop column note", "alter table t add column note varchar"], f"{TARGET} was changed after"),
    "a future grant": (["grant select on future tables in database analytics to role reader"], "would grant SELECT to READER"),
    "a new view": (["create or replace view v as select * from src where id > 1"], f"{VIEW} changed"),
    "an edited target": (["update t set note = 'z'"], f"{TARGET} was changed after"),
    "a swapped target": (["alter table t swap with twin"], f"{TARGET} was changed after"),
    "a wider target": (["alter table t add column more int"], f"{TARGET} was changed after"),
    "a dropped target": (["drop table t"], f"{TARGET} is not a table"),
    "a grant": (["grant select on table t to role reader"], "would revoke its grant of SELECT to READER"),
    "a setting": (["alter user airflow set timezone = 'Asia/Tokyo'"], "session setting changed"),
}  # fmt: skip


@pytest.mark.parametrize("reading", ["kept", "moved"])
@pytest.mark.parametrize("change", CHANGES)
def test_each_change_forces_one_build(dex, change, reading):
    set_up(dex, {"token_of_ddl": reading})
    statements, words = CHANGES[change]
    task(dex, BUILD)
    dex.admin("use warehouse peek", *statements)

    assert words in why(dex, BUILD)
    assert dex.peek("select * from t") == dex.peek("select * from v")
    assert why(dex, BUILD) is None


@pytest.mark.parametrize("reading", ["pruned", "scanned"])
@pytest.mark.parametrize(
    ("column", "rows"),
    [
        ("varchar", "('a')"),
        ("varchar", "('a'), (null)"),
        ("int default 5", "(6)"),
        ("int default 5", "(5), (6)"),
    ],
)
def test_a_column_that_is_added_again_is_never_missed(dex, reading, column, rows):
    set_up(dex, {"added_column": reading})
    dex.peek(f"create table w (id int, last {column})")
    dex.peek(f"insert into w select 1, $1 from values {rows}")
    build, is_mixed = "create or replace table t as select last, id from w", "," in rows
    task(dex, build)
    assert ("selftest` has not confirmed" in str(why(dex, build))) == is_mixed
    note_selftest(dex, added_column=reading)
    assert (why(dex, build) is None) == (reading == "pruned" or not is_mixed)

    dex.admin("alter table w drop column last", f"alter table w add column last {column}")
    task(dex, build)
    assert dex.peek("select distinct last from t") == [(5 if "5" in column else None,)]


def test_nothing_is_reused_where_the_self_test_saw_a_token_miss_a_change(built):
    note_selftest(built, result="unexpected")
    assert "the self-test found" in why(built, BUILD)


def test_a_future_grant_that_was_revoked_goes_with_the_next_build(dex):
    set_up(dex)
    dex.admin("grant select on future tables in schema public to role reader")
    assert [why(dex, BUILD) is None for _ in range(2)] == [False, True]
    dex.admin("revoke select on future tables in schema public from role reader")
    assert "created with SELECT to READER" in why(dex, BUILD)
    assert (dex.admin("show grants to role reader"), why(dex, BUILD)) == ([], None)


def test_an_overwrite_of_a_table_that_may_have_a_stream_is_sent(dex):
    set_up(dex)
    overwrite = "insert overwrite into twin select * from src"
    assert [why(dex, overwrite) is None for _ in range(2)] == [False, True]
    dex.admin("alter table twin set change_tracking = true")
    assert ["a stream may be waiting" in why(dex, overwrite) for _ in range(2)] == [True, True]


def test_what_leaves_the_result_as_it_is_forces_none(built):
    built.admin("create or replace view v as select *  from src -- again", "comment on table t is 'mine'")
    built.admin("use warehouse peek", "begin", "delete from src", "rollback", "alter table t cluster by (id)")
    assert why(built, "alter session set query_tag = 'other'", BUILD, budget=33) is None


@pytest.mark.parametrize(
    ("before", "query", "words"),
    [
        ([], "select random() as r from src", "it calls RANDOM"),
        ([], "select current_timestamp as at from src", "it reads the clock"),
        ([], "select * from src sample (50)", "it takes a sample"),
        (["create view w as select uuid_string() as u from src"], "select * from w", "W calls UUID_STRING"),
        (["create view w as select sysdate() as at from src"], "select * from w", "W reads the clock"),
        (["create secure view w as select * from src"], "select * from w", "W is a secure view"),
        ([], f"select * from {TPCH}.region", "REGION is in a share"),
        ([], "select table_name from information_schema.tables", "a system schema"),
        (
            [f"create dynamic table w target_lag = '1 hour' warehouse = {XS} as select * from src"],
            "select * from w",
            "W is a dynamic table",
        ),
    ],
)
def test_in_doubt_it_builds_and_says_why(dex, before, query, words):
    set_up(dex)
    dex.admin("select 1", *before)
    assert [words in why(dex, f"create or replace table t as {query}") for _ in range(2)] == [True, True]
    assert len(dex.sent("create or replace table t as")) == 2


def test_a_token_that_the_role_may_not_read(dex):
    set_up(dex, {"token_rights": "more"})
    dex.admin("grant ownership on table src to role reader", "grant select on table src to role transformer")
    assert ["could not be looked up" in why(dex, BUILD) for _ in range(2)] == [True, True]


def test_a_build_that_would_now_fail_fails(built):
    built.admin("grant ownership on view v to role reader", "create table direct as select 1 as a")
    with pytest.raises(Exception, match="does not exist or not authorized"):
        task(built, BUILD)
    task(built, direct := "create or replace table u as select * from direct")
    built.admin(
        "grant ownership on table direct to role reader", "grant insert on table direct to role transformer"
    )
    with pytest.raises(Exception, match="Insufficient privileges"):
        task(built, direct)


def test_a_change_in_the_middle_of_a_build_is_not_recorded(built, monkeypatch):
    from airflow_dex.sandbox.statements.ddl import Creation

    publish = Creation.publish

    def after_a_change(*args, **kwargs):
        monkeypatch.setattr(Creation, "publish", publish)
        built.peek("update src set note = 'late'")
        return publish(*args, **kwargs)

    built.peek("update src set note = 'early'")
    monkeypatch.setattr(Creation, "publish", after_a_change)
    task(built, BUILD)
    assert (built.peek("select note from t"), why(built, BUILD)) == ([("early",)], f"{SRC} changed")
    assert built.peek("select note from t") == [("late",)]


def test_the_date_and_the_age(built):
    dated = "create or replace table d as select current_date as day from src"
    assert [why(built, dated) is None for _ in range(2)] == [False, True]
    switch_on(built, {"reuse_max_age": "0.001s"})
    assert "old" in why(built, BUILD)


@pytest.mark.parametrize("reading", ["moved", "kept"])
def test_dml_is_reused_once_it_has_changed_nothing(dex, reading):
    set_up(dex, {"token_of_no_op": reading})
    child = "create or replace table child as select * from log"
    assert [list(task(dex, MERGE, child)["built"].values()) for _ in range(3)] == [
        [
            "this SQL has not yet been seen to change no row",
            "it is part of a transaction that has other work in it",
        ],
        ["its last run changed rows", "last time, it is part of a transaction that has other work in it"],
        [],
    ]
    cursor = dex.cursor()
    assert (cursor.execute(MERGE).rowcount, cursor.fetchall(), len(dex.sent("merge into"))) == (0, [(0,)], 2)
    assert cursor.execute("select * from table(result_scan(last_query_id()))").fetchall() == [(0,)]

    dex.peek("insert into src values (2, 'b')")
    assert why(dex, MERGE) == f"{SRC} changed"
    assert dex.peek("select count(*) from log") == [(2,)]


def test_dml_that_the_clock_steers_or_that_follows_a_write_is_sent(built):
    aged = "delete from log where at > sysdate()"
    assert ["may choose its rows" in why(built, aged) for _ in range(2)] == [True, True]
    assert [why(built, MERGE) is None for _ in range(3)] == [False, False, True]
    assert "transaction" in why(built, "insert into src values (7, 'g')", MERGE)
    assert built.peek("select id from log order by 1") == [(1,), (7,)]


def test_a_reused_answer_has_the_same_columns(built):
    def answer():
        cursor = built.cursor()
        cursor.execute("begin").execute("update src set note = 'z' where id = 77")
        found = [column.name for column in cursor.description], cursor.fetchall()
        cursor.execute("commit")
        return found

    assert (answer(), len(built.sent("update src"))) == (answer(), 1)


def test_a_reused_table_reports_the_rows_of_its_build(built):
    built.peek("insert into src values (2, 'b'), (3, 'c')")
    assert [built.cursor().execute(BUILD).stats.num_rows_inserted for _ in range(2)] == [3, 3]
    assert len(built.sent(BUILD)) == 2


def test_snowparks_overwrite_is_reused(built):
    for _ in range(2):
        with built.hook().get_snowpark_session() as session:
            session.table("src").write.save_as_table("copied", mode="overwrite")
    assert len(built.sent("successfully created")) == 1


def test_no_write_is_lost_to_the_rollback_of_an_idle_transaction(built):
    task(built, MERGE)
    task(built, MERGE, "insert into twin values (5, 'e')")
    task(built, "begin", MERGE, "update twin set note = 'f' where id = 5", "commit", autocommit=True)
    assert built.peek("select note from twin where id = 5") == [("f",)]


def test_dml_in_doubt_is_committed_even_if_it_changed_no_row(built):
    """It may have read a stream, whose offset a rollback would leave where it was. The sandbox has no streams."""
    task(built, f"insert into twin select r_regionkey, r_name from {TPCH}.region where false")
    assert built.sent("rollback") == []
    task(built, "insert into twin select * from src where false")
    assert len(built.sent("rollback")) == 1


def test_an_overwrite_that_snowflake_rolled_back_is_not_recorded(dex):
    set_up(dex, {"stopped_transaction": "rolled_back"})
    overwrite, cursor = "insert overwrite into twin select * from src", dex.cursor()
    cursor.execute("begin").execute(overwrite)
    with pytest.raises(ProgrammingError):
        cursor.execute("select system$wait(50)", timeout=1)
    cursor.execute("commit")
    assert dex.peek("select note from twin") == [("b",)]
    task(dex, overwrite)
    assert dex.peek("select note from twin") == [("a",)]


def test_a_short_name_that_now_means_another_input(built):
    built.admin("create schema other", "create table other.src clone public.twin")
    union = "select 1 as n, note from public.src union all select 2, note from other.src union all select 3, note from src"
    for schema, note in (("public", "a"), ("other", "b")):
        task(built, f"use schema {schema}", f"create or replace table public.u as {union}")
        assert built.peek("select note from u where n = 3") == [(note,)]


def test_an_alias_of_the_clock_is_no_column_of_the_target(built):
    renew = f"insert into log select id, sysdate() as now from {LOG} where at < now"
    assert "may choose its rows" in why(built, renew)


def test_an_overwrite_is_reused_with_its_count(built):
    overwrite = "insert overwrite into twin select * from src"
    assert [why(built, overwrite) is None for _ in range(2)] == [False, True]
    assert built.cursor().execute(overwrite).rowcount == 1
    for _ in range(2):
        task(built, overwrite, "insert into twin values (9, 'i')")
        assert built.peek("select id from twin order by 1") == [(1,), (9,)]


def test_an_overwrite_that_its_transaction_then_updates_is_not_recorded(built):
    idle, overwrite = "delete from log where id = 77", "insert overwrite into twin select * from src"
    for _ in range(3):
        task(built, idle, overwrite, "update twin set id = id + 1")
        assert built.peek("select id from twin") == [(2,)]


def test_an_overwrite_that_is_then_swapped_away_is_not_recorded(built):
    for _ in range(3):
        task(built, "insert overwrite into twin select 5, 'e'", "alter table twin swap with src")
    assert built.peek("select * from twin union all select * from src") == [(5, "e")] * 2


def test_a_setting_that_comes_with_a_tag_counts(built):
    report = task(built, BUILD, "alter session set query_tag = 'x' timezone = 'Asia/Tokyo'", BUILD)
    assert report["built"] == {TARGET: "its role or a session setting changed"}


def test_binds_async_requests_and_the_guard(built):
    cursor = built.cursor()
    cursor.execute_async(BUILD)
    cursor.get_results_from_sfqid(cursor.sfqid)
    cursor.fetchall()
    assert len(built.sent(BUILD)) == 2
    for note in ("a", "b"):
        cursor.execute("create or replace table b as select ? as note", [note], _force_qmark_paramstyle=True)
    assert built.peek("select note from b") == [("b",)]
    task(built, BUILD)
    with pytest.raises(DexRefusal, match="not_read_only"):
        task(built, BUILD, access="read")


@pytest.mark.parametrize("status", ["given", "absent"])
def test_a_token_that_wakes_the_warehouse_is_charged_and_ends_reuse(dex, status):
    set_up(dex, {"token_cost": "wakes", "status_size": status})
    switch_on(dex, session_ceiling=0)
    for _ in range(2):
        with pytest.raises(DexRefusal, match="budget_spent"):
            task(dex, BUILD)
    assert len(dex.sent("system$last_change_commit_time")) == 1
    assert dex.billed() >= 600
    dex.assert_ledger_equals_meter()
    switch_on(dex)
    assert "uses a warehouse" in why(dex, BUILD)


def test_an_unreadable_status_alone_does_not_end_it(dex):
    set_up(dex, {"query_status": "empty"})
    assert [why(dex, BUILD) is None for _ in range(3)] == [False, True, True]


def test_it_is_off_by_default_and_in_observe_mode_and_a_task_can_choose(built):
    assert task(built, BUILD, reuse_unchanged=False) is None
    built.policy({"reuse_unchanged": True}, {"mode": "observe"})
    assert task(built, BUILD) is None
    built.policy()
    reads = len(built.sent("get_ddl"))
    assert (task(built, BUILD), len(built.sent(BUILD)), len(built.sent("get_ddl"))) == (None, 4, reads)
    assert [why(built, BUILD, reuse_unchanged=True) is None for _ in range(2)] == [False, True]


def test_the_operator_says_so_and_the_ledger_keeps_no_value(dex_on_each_ledger):
    set_up(dex := dex_on_each_ledger)
    dex.policy(overrides=[{"dags": "nightly", "snowflake": {"reuse_unchanged": True}}])
    body = """Sql(task_id="t", access="write", sql="create or replace table t as select 'hunter2' as a from v")"""
    first = dex.run(body, dag_id="nightly")["tasks"]["t"]
    before, second = suspend(dex), dex.run(body, dag_id="nightly")["tasks"]["t"]

    assert f"not reused: {TARGET} (no earlier build of it is on record)" in first["dex_summary"]
    assert f"; reused {TARGET}, which last took" in second["dex_summary"]
    assert (second["dex_ledger"]["billed_seconds"], dex.sandbox.billed_seconds(XS)) == (0, before)
    with settings.ledger().database.reading() as connection:
        stored = connection.exec_driver_sql("select * from dex_builds").all()
    assert (len(stored), "hunter2" in str(stored)) == (1, False)
