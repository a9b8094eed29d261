"""Every way in which the hook reaches Snowflake is gated."""

import json
import subprocess
import sys
import time
from contextlib import nullcontext

import pandas
import pytest
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from snowflake.connector import DictCursor
from sqlalchemy import create_engine, text

from airflow_dex.exceptions import DexRefusal
from tests.support.deployment import TPCH, XL, XS
from tests.support.programs import until

QUERY = f"select count(*) as n from {TPCH}.region where r_regionkey < 99"


def by_engine(hook, sql, engine=None):
    engine = engine or hook.get_sqlalchemy_engine()
    try:
        with engine.connect() as connection:
            return connection.execute(text(sql)).scalar()
    finally:
        engine.dispose()


def by_uri(hook, sql):
    try:
        return by_engine(hook, sql, create_engine(hook.get_uri()))
    finally:
        hook._own_gate_context.close_proxies()
        hook._own_gate_context.close()


def by_async(hook, sql):
    with hook.get_conn() as connection:
        cursor = connection.cursor()
        cursor.execute_async(sql)
        cursor.get_results_from_sfqid(cursor.sfqid)
        return cursor.fetchone()[0]


def on_connection(use):
    def way(hook, sql):
        with hook.get_conn() as connection:
            return use(connection, sql)

    return way


WAYS = {
    "run": lambda hook, sql: hook.run(sql, handler=lambda cursor: cursor.fetchone())[0],
    "get_records": lambda hook, sql: hook.get_records(sql)[0][0],
    "get_first": lambda hook, sql: hook.get_first(sql)[0],
    "get_df": lambda hook, sql: hook.get_df(sql).iloc[0, 0],
    "get_df_by_chunks": lambda hook, sql: list(hook.get_df_by_chunks(sql, chunksize=9))[0].iloc[0, 0],  # noqa: RUF015
    "cursor": on_connection(lambda c, sql: c.cursor().execute(sql).fetchone()[0]),
    "dict_cursor": on_connection(lambda c, sql: c.cursor(DictCursor).execute(sql).fetchone()["N"]),
    "execute_string": on_connection(lambda c, sql: c.execute_string(sql)[0].fetchone()[0]),
    "async": by_async,
    "engine": by_engine,
    "uri": by_uri,
}
pytestmark = pytest.mark.filterwarnings("ignore:pandas only supports")


@pytest.mark.parametrize("way", WAYS)
def test_each_way_is_timed_tagged_and_charged(dex, way):
    assert WAYS[way](dex.hook("read", budget=20), QUERY) == 5
    [statement] = dex.sent(QUERY)
    assert (statement.sql, statement.warehouse, statement.timeout) == (QUERY, XS, 20)
    assert json.loads(statement.query_tag) == {"app": "dex"}
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("way", WAYS)
def test_each_way_is_guarded(dex, way):
    with pytest.raises(DexRefusal) as refused:
        WAYS[way](dex.hook("read"), "delete from analytics.public.t")
    assert refused.value.code == "not_read_only"
    assert not dex.sent("delete")


@pytest.mark.parametrize("executemany", [False, True])
def test_insert_rows(dex, executemany):
    dex.admin("create table t (id int, name varchar)")
    with pytest.raises(DexRefusal, match="not_read_only"):
        dex.hook("read").insert_rows("t", [(1, "a")], executemany=executemany)
    dex.hook().insert_rows("t", [(1, "it's; 100%"), (2, None)], executemany=executemany)
    dex.assert_ledger_equals_meter()
    assert dex.peek("select * from t order by 1") == [(1, "it's; 100%"), (2, None)]


def test_an_engine_keeps_its_session_as_the_stock_one_does(dex):
    dex.admin("create schema staging")
    engine = dex.hook().get_sqlalchemy_engine()
    with engine.begin() as connection:
        connection.execute(text("use schema staging"))
    pandas.DataFrame({"a": [1]}).to_sql("t", engine, index=False)
    engine.dispose()
    assert dex.peek("select * from staging.t") == [(1,)]


def test_a_uri_works_in_another_process_and_holds_no_credential(dex):
    hook = dex.hook(budget=20)
    script = f"import sys, sqlalchemy; sqlalchemy.create_engine(sys.argv[1], connect_args=dict(protocol='http')).connect().exec_driver_sql({QUERY!r})"
    subprocess.run([sys.executable, "-c", script, uri := hook.get_uri()], check=True)
    hook._own_gate_context.close_proxies()
    hook._own_gate_context.close()
    assert (dex.sandbox.passphrase in uri, dex.sent(QUERY)[0].timeout) == (False, 20)
    dex.assert_ledger_equals_meter()


def test_an_engine_keeps_its_transactions(dex):
    dex.admin("create table t (id int)")
    engine = dex.hook().get_sqlalchemy_engine()
    with engine.connect() as connection:
        connection.execute(text("insert into t values (1)"))
        connection.rollback()
        connection.execute(text("insert into t values (:id)"), {"id": 2})
        connection.commit()
    engine.dispose()
    assert dex.peek("select * from t") == [(2,)]


@pytest.mark.parametrize(("own", "sent"), [("0", 20), (3600, 20), (5, 5)])
def test_a_requests_own_timeout_is_held_to_the_budget(dex, monkeypatch, own, sent):
    cursor, requests = dex.cursor(budget=20), []
    request = cursor.connection.rest.request
    monkeypatch.setattr(
        cursor.connection.rest,
        "request",
        lambda url, body, **more: requests.append(body) or request(url, body, **more),
    )
    cursor.execute(QUERY, _statement_params={"statement_timeout_in_seconds": own})
    assert requests[-1]["parameters"] == {"statement_timeout_in_seconds": sent}


def test_a_cursor_that_is_never_closed_is_settled(dex):
    dex.sandbox.reset(auto_suspend=4)
    cursor = dex.cursor()
    cursor.execute(QUERY)
    until(dex.entries)
    dex.assert_ledger_equals_meter()


def test_an_async_query_is_charged_for_as_long_as_it_runs(dex):
    hook = dex.hook()
    connection = hook.get_conn()
    connection.cursor().execute_async("select system$wait(2)")
    until(lambda: dex.sent("system$wait")[0].ended)
    time.sleep(0.5)
    connection.close()
    assert dex.entries()[0]["statement_seconds"] == pytest.approx(dex.ran("system$wait"), abs=0.8)
    dex.assert_ledger_equals_meter()


def test_the_connections_own_warehouse_is_never_spent_on(dex):
    dex.connection(warehouse=XL)
    dex.hook().run(QUERY)
    assert (dex.state(XS), dex.state(XL)) == ("STARTED", "SUSPENDED")


@pytest.mark.parametrize(
    ("theirs", "sent"),
    [
        ("nightly's \\ run", "nightly's \\ run"),
        ("[1]", "[1]"),
        (' {"team": "fin", "n": 1.10} ', ' {"team": "fin", "n": 1.10,"app":"dex"} '),
        ('{"app": "dbt"}', '{"app": "dbt"}'),
        ("", '{"app":"dex"}'),
        (f'{{"a": "{"x" * 1985}"}}', f'{{"a": "{"x" * 1985}"}}'),
    ],
    ids=lambda tag: tag[:20],
)
def test_the_tag_is_the_users_and_only_an_object_gains_keys(dex, theirs, sent):
    dex.hook(session_parameters={"query_tag": theirs}).run(QUERY)
    dex.hook().run(["alter session set query_tag = %(tag)s", QUERY], parameters={"tag": theirs})
    dex.cursor().execute(QUERY, _statement_params={"QUERY_TAG": theirs})
    with dex.sandbox.connect() as admin:
        admin.cursor().execute("alter user airflow set query_tag = %s", (theirs,))
    dex.hook().run(QUERY)
    dex.hook().run(["alter session set query_tag = 'x'", "alter session unset query_tag", QUERY])
    assert [s.query_tag for s in dex.sent(QUERY)] == [sent] * 5


@pytest.mark.parametrize("first", ["show warehouses", QUERY, "select 7 as n, system$wait(1.5)"])
@pytest.mark.parametrize("argument", ["last_query_id()", "last_query_id(-1)", "", " -1 "])
def test_result_scan_reads_what_it_does_through_the_stock_hook(dex, first, argument):
    script = [first, f"select $1 from table(result_scan({argument}))"]
    gated, stock = (
        hook.run(script, handler=lambda cursor: cursor.fetchall())[-1]
        for hook in (dex.hook(), SnowflakeHook())
    )
    assert gated == stock != []


@pytest.mark.parametrize(
    "sql",
    [
        "select * from table(result_scan($n))",
        "execute immediate $code",
        "select last_query_id(), 1 from values (1) limit 0",
    ],
)
def test_a_position_in_a_variable_and_a_columns_name_are_as_through_the_stock_hook(dex, sql):
    code = "set code = 'select * from table(result_scan(last_query_id(-2)))'"
    script = ["set n = -2", code, "select 7 as n, system$wait(1.1)", QUERY, sql]
    gated, stock = (
        hook.run(script, handler=lambda cursor: (cursor.description[0].name, cursor.fetchall()))[-1]
        for hook in (dex.hook(), SnowflakeHook())
    )
    assert gated == stock


LOOK_BACK = "insert into audit select $1 from table(result_scan(last_query_id()))"


@pytest.mark.parametrize("reuses", [False, True])
def test_code_reads_the_users_last_result(dex, reuses):
    dex.admin("create table audit (line varchar)", "create table t (n int)")
    dex.admin(f"create procedure keep() returns int language sql execute as caller as begin {LOOK_BACK}; end")
    slow = "insert overwrite into t select length(system$wait(1.1)) union all select 2"
    batch = f"select 1; select 2; {LOOK_BACK.replace('id()', 'id(-3)')}"
    script = [slow, "call keep()", slow, f"execute immediate '{LOOK_BACK}'", slow, f"begin {LOOK_BACK}; end"]
    cursor = dex.cursor(reuse_unchanged=reuses)
    for sql in (*script, slow, batch, "execute immediate 'select 2'", "call keep()", "commit"):
        cursor.execute(sql, num_statements=0 if sql == batch else None)
    assert dex.peek("select line from audit") == [("2",)] * 5
    assert len(dex.sent("select * from table(result_scan(")) == 2


def test_last_query_id_counts_only_the_users_statements(dex):
    script = ["select 7 as n, system$wait(1.5)", QUERY, "select n from table(result_scan(last_query_id(-2)))"]
    assert dex.hook().run(script, handler=lambda cursor: cursor.fetchall())[-1] == [(7,)]
    assert dex.sent("alter session set STATEMENT_TIMEOUT")


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        ("select %s, '100%%' from values (1) -- note", ("a';b",)),
        ("select %(x)s /* ; */ from values (1);", {"x": "$$"}),
        ("select $$a;b$$, 'c' from values (1)", None),
    ],
)
def test_sql_reaches_the_server_as_through_the_stock_hook(dex, sql, parameters):
    assert dex.hook().get_records(sql, parameters) == SnowflakeHook().get_records(sql, parameters)
    gated, stock = dex.sent("from values")
    assert gated.sql == stock.sql


def test_one_statement_costs_at_most_five_more(dex):
    SnowflakeHook().run(QUERY)
    stock = len(dex.sandbox.statements())
    dex.hook().run(QUERY)
    assert len(dex.sandbox.statements()) - 2 * stock <= 5
    assert [s.sql for s in dex.sandbox.statements() if s.warehouse] == [QUERY, QUERY]


@pytest.mark.parametrize(("typed", "meant"), [("budjet", "budget"), ("acess", "access"), ("scopes", "scope")])
def test_a_misspelt_argument_is_not_ignored(dex, typed, meant):
    with pytest.raises(TypeError, match=f"Did you mean '{meant}'"):
        dex.hook(**{typed: 1}, schema="s", account="a", log_sql=False, ignored_by_stock=1)


def test_importing_the_hook_loads_neither_the_gate_nor_airflows_operators():
    heavy = {"airflow_dex.core.gate.gate", "airflow.sdk.bases.operator"}
    program = f"import sys, airflow_dex.hooks.snowflake; sys.exit(bool({heavy} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_the_server_ends_a_batch_that_raises_its_own_timeout(dex):
    cursor = dex.cursor(budget=20)
    cursor.execute("alter session set statement_timeout_in_seconds = 9000; select 7", num_statements=2)
    cursor.execute("select 8")
    assert [0 < dex.sent(sql)[-1].timeout <= 20 for sql in ("select 7", "select 8")] == [True, True]


@pytest.mark.parametrize(
    ("path", "sql", "code"),
    [
        ("secret, $current", "select * from t", "source_not_allowed"),
        ("$current, analytics.secret", "select * from only_there", "source_not_allowed"),
        ("$current, snowflake.cortex", "select complete('model', 'text')", "outside_spend"),
        ("$current, secret", "select * from t", None),
    ],
)
def test_the_users_search_path_is_followed(dex, path, sql, code):
    dex.admin(
        "create table t (a int)",
        "create schema secret",
        "create table t (a int)",
        "create table only_there (a int)",
    )
    dex.admin(f"alter user airflow set search_path = '{path}'")
    dex.policy({"databases": ["ANALYTICS.PUBLIC"]})
    with pytest.raises(DexRefusal, match=code) if code else nullcontext():
        dex.hook().run(sql)
    assert bool(dex.sent(sql)) == (code is None)
