from tests.sandbox.support import XL, XS, fails

ESCAPE = f"alter session set statement_timeout_in_seconds = 0; use warehouse {XL};"


def procedure(body, rights="owner", signature="p()"):
    return f"create procedure {signature} returns varchar language sql execute as {rights} as $$ begin {body} end $$"


def test_a_batch_gives_each_result_and_each_statement_the_full_timeout(sandbox, connection, sql):
    sql("alter session set statement_timeout_in_seconds = 3")
    batch = "select ';'; " + "select system$wait(0.4); " * 8 + "-- the end"
    cursor = connection.cursor().execute(batch, num_statements=9)
    assert cursor.fetchall() == [(";",)]
    assert cursor.nextset().fetchall() == [("waited 0.4 seconds",)]
    parent, *children = sandbox.statements()[1:]
    assert [(each.parent_id, each.timeout) for each in children] == [(parent.query_id, 3)] * 9


def test_a_batch_stops_at_its_first_failure_and_undoes_nothing(connection, sql):
    batch = "create table t as select 1 a; select 1 / 0; delete from t"
    with fails(8, "count 3 did not match"):
        sql(batch)
    with fails(100132, "Division by zero"):
        connection.cursor().execute(batch, num_statements=0)
    assert sql("select * from t") == [(1,)]


def test_a_procedure_takes_arguments_and_finds_its_own_schemas_tables(sql):
    body = "insert into t values (:n); return 'added ' || n;"
    sql("create schema etl", "create table t (a int)", procedure(body, signature="p(n number(3, 0))"))
    assert sql("use schema public", "call etl.p(1 + 1)") == [("added 2",)]
    assert sql("select p from table(result_scan(last_query_id()))") == [("added 2",)]
    assert sql("select * from etl.t") == [(2,)]


def test_only_callers_rights_can_change_the_session(sandbox, sql):
    with fails(90236):
        sql(procedure(ESCAPE), "call p()")
    sql("drop procedure p()", procedure(f"{ESCAPE} select system$wait(0.01);", "caller"), "call p()")
    assert [(each.warehouse, each.timeout) for each in sandbox.statements() if "wait" in each.sql][-1] == (
        XL,
        604800,
    )
    assert sql("select current_warehouse()") == [(XL,)]


def test_the_timeout_at_submission_bounds_a_whole_call(sandbox, sql):
    sql(
        procedure(f"{ESCAPE} call system$wait(100);", "caller"),
        "alter session set statement_timeout_in_seconds = 3",
    )
    with fails(630):
        sql("call p()")
    stopped = [(each.warehouse, each.error_code) for each in sandbox.statements() if each.error_code]
    assert stopped == [(XS, 630), (XL, 630)]


def test_blocks_and_execute_immediate(sql):
    sql("begin create table t (a int); begin transaction; insert into t values (1); commit; end;")
    assert sql("execute immediate $$ begin insert into t values (2); return 'ok'; end; $$") == [("ok",)]
    assert sql("set q = 'select sum(a) from t'", "execute immediate $q") == [(3,)]
