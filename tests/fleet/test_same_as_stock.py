"""A script gives the same rows, errors, tags, role, schema and timeout through the gate as through the stock hook."""

import json
from contextlib import closing, suppress

import pytest
import snowflake.connector
from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.snowflake.text import literal
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.commands import gated_command
from airflow_dex.integration.task import logins
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.options import Options
from tests.gate.test_budgets import refusal, wait
from tests.support.deployment import XL, XS

CEILING = 500
LOOK = "select current_role(), current_schema(), current_warehouse(), n from t"
WRITE = Options("write")

TAGS = ["finance_daily", '{"app":"dbt","team":"fin"}', '{"team": "it\'s"}', "[1]", "{", ""]
CHANGES = [
    *(("use role %s", role) for role in ("analyst", "transformer")),
    *(("use warehouse %s", name) for name in (XS, XL, "hidden")),
    *(("use schema %s", name) for name in ("public", "staging", "analytics.staging", "nowhere")),
    *(("alter session set query_tag = %s", tag) for tag in TAGS),
    *(("alter session set statement_timeout_in_seconds = %s", seconds) for seconds in (40, 90, 9000, 0)),
    ("alter session unset query_tag", None),
    ("alter session unset statement_timeout_in_seconds", None),
]


def spelt(change, how):
    """The statements that make a change: with a literal, or with a variable that is given or computed."""
    template, value = change
    if value is None:
        return [template]
    is_name, written = template.startswith("use"), literal(value) if isinstance(value, str) else str(value)
    if how == "literal":
        return [template % (value if is_name else written)]
    computed = f"replace({written}, '~', '')" if how == "computed" and is_name else written
    return [f"set v = {computed}", template % ("identifier($v)" if is_name else "$v")]


def wrapped(change, how, wrapper):
    *before, sql = spelt(change, how)
    whole = "; ".join([*before, sql])
    procedure = f"create or replace procedure analytics.public.p() returns varchar language sql execute as caller as $$ begin {sql}; end $$"
    return {
        "plain": [*before, sql],
        "batch": [*before, f"{sql}; select 1"] if how == "computed" else [f"{whole}; select 1"],
        "failing batch": [*before, f"{sql}; select * from no_such_table"],
        "block": [*before, f"begin {sql}; end"],
        "string": [*before, f"execute immediate {literal(sql)}"],
        "procedure": [*before, procedure, "call analytics.public.p()"],
    }[wrapper]


WRAPPERS = ["plain", "batch", "failing batch", "block", "string", "procedure"]
STEPS = st.one_of(
    st.builds(
        wrapped,
        st.sampled_from(CHANGES),
        st.sampled_from(["literal", "given", "computed"]),
        st.sampled_from(WRAPPERS),
    ).map(lambda step: [(sql, None) for sql in step]),
    st.sampled_from(TAGS).map(lambda tag: [(LOOK, {"QUERY_TAG": tag})]),
    st.just(
        [
            ("show schemas like 'STAGING'", None),
            ('select "name" from table(result_scan(last_query_id()))', None),
        ]
    ),
)


@pytest.fixture
def account(dex):
    dex.add_role("analyst")
    dex.admin(
        "create warehouse hidden auto_suspend = 60 initially_suspended = true enable_query_acceleration = false",
        "revoke usage on warehouse hidden from role transformer",
        "grant usage on warehouse hidden to role analyst",
        "create table t as select 1 as n",
        "create schema staging",
        "create table staging.t as select 2 as n",
    )
    dex.connection(warehouse=XS)
    return dex


def connect(entrance, closing):
    hook, context = SnowflakeHook(), GateContext()
    closing.append(context.close)
    if entrance == "stock":
        return hook.get_conn()
    if entrance != "proxy":
        return logins.connect(context, hook, WRITE, keep_warehouse=entrance == "gate_all")
    command = gated_command(context, "snowflake_default", logins.parameters_of(hook), WRITE, "any", {})
    env = command.__enter__()
    closing.insert(0, lambda: command.__exit__(None, None, None))
    named = {key.removeprefix("SNOWFLAKE_").lower(): value for key, value in env.items()}
    keys = (
        "account",
        "user",
        "password",
        "host",
        "port",
        "protocol",
        "warehouse",
        "role",
        "database",
        "schema",
    )
    return snowflake.connector.connect(**{key: named[key] for key in keys})


def play(dex, entrance, script):
    """What the client got of each request, how the server ran each look, and all that the session was sent."""
    got, ids, to_close = [], [], []
    with closing(connect(entrance, to_close)) as connection:
        for sql, parameters in script:
            cursor = connection.cursor()
            try:
                got.append(
                    (sql, cursor.execute(sql, num_statements=0, _statement_params=parameters).fetchall())
                )
                ids += [cursor.sfqid] * (sql == LOOK)
            except (ProgrammingError, DexRefusal) as error:
                refused = DexRefusal.found_in(str(error))
                got.append((sql, refused.code if refused else error.errno))
        session = connection.session_id
    for close in to_close:
        close()
    statements = [each for each in dex.sandbox.statements() if each.session_id == session]
    got = [(sql, rows) for sql, rows in got if not sql.startswith("show")]
    return got, [each for each in statements if each.query_id in ids], [each.sql for each in statements]


def as_object(tag):
    with suppress(ValueError):
        if isinstance(found := json.loads(tag or "{}"), dict):
            return found
    return None


@pytest.mark.parametrize(
    ("entrance", "mode"),
    [("hook", "enforce"), ("gate_all", "enforce"), ("proxy", "enforce"), ("hook", "observe")],
)
@settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.explicit, Phase.generate],
)
@given(steps=st.lists(STEPS, min_size=4, max_size=8))
@example(steps=[[("use role analyst; use warehouse hidden; select 1", None)]])
@example(steps=[[("use secondary roles all", None), ("use warehouse hidden", None)]])
def test_any_script(account, entrance, mode, steps):
    account.policy(
        {"other_warehouses": [XL, "HIDDEN"], "databases": ["analytics"]}, {"mode": mode, "ceiling": CEILING}
    )
    script = [request for step in steps for request in (*step, (LOOK, None))]
    expected, stock_looks, stock_sent = play(account, "stock", script)
    got, looks, sent = play(account, entrance, script)

    for (sql, answer), (_, stocks) in zip(got, expected, strict=True):
        # A batch that names a warehouse which its role cannot see has no price. Snowflake fails it too.
        assert answer == stocks or (answer == "warehouse_not_found" and isinstance(stocks, int)), sql
    for stock, ours in zip(stock_looks, looks, strict=True):
        assert ours.warehouse == stock.warehouse
        if (keys := as_object(stock.query_tag)) is None:
            assert ours.query_tag == stock.query_tag
        elif mode == "enforce":
            assert json.loads(ours.query_tag) == {"app": "dex", **keys}
        else:
            assert as_object(ours.query_tag) in (keys, {"app": "dex", **keys})
        if mode == "observe" or stock.timeout < CEILING:
            assert ours.timeout == stock.timeout
        else:
            assert CEILING - 20 < ours.timeout <= CEILING
    assert mode == "enforce" or sent == stock_sent


@pytest.mark.parametrize("wrapper", ["plain", "batch", "procedure"])
def test_a_lower_timeout_gives_snowflakes_own_error_and_a_higher_one_is_held_to_the_budget(account, wrapper):
    lower, higher = (("alter session set statement_timeout_in_seconds = %s", seconds) for seconds in (1, 0))
    cursor = account.cursor(budget=4)
    for sql in wrapped(lower, "literal", wrapper):
        cursor.execute(sql, num_statements=0)
    with pytest.raises(ProgrammingError, match="000630"):
        cursor.execute(wait(30))
    *before, last = wrapped(higher, "literal", wrapper)
    for sql in before:
        cursor.execute(sql)
    assert refusal(cursor.execute, f"{last}; {wait(30)}", num_statements=0).code == "killed_at_budget"
    stopped = account.sent(wait(30))[-1]
    assert stopped.ended - stopped.started < 8


def test_a_session_with_no_warehouse_gets_snowflakes_own_answers(dex):
    dex.connection(warehouse=None)
    dex.admin("create table t (n int)")
    script = [
        ("select 1", None),
        ("insert into t values (1)", None),
        (f"use warehouse {XL}", None),
        (LOOK, None),
    ]
    assert play(dex, "gate_all", script)[0] == play(dex, "stock", script)[0]


def test_a_warehouse_that_only_the_server_can_name_is_judged_by_its_answer(dex):
    dex.admin("create warehouse stray initially_suspended = true")
    cursor = dex.cursor()
    cursor.connection._paramstyle = "qmark"
    cursor.execute("use warehouse identifier(?)", ("stray",))
    assert refusal(cursor.execute, wait(1)).code == "warehouse_not_listed"
    assert dex.state("STRAY") == "SUSPENDED"


def test_creating_a_warehouse_that_exists_changes_nothing(dex):
    dex.admin("grant create warehouse on account to role transformer")
    dex.hook().run([f"create warehouse if not exists {XL} warehouse_size = x4large", "select 1"])
    assert refusal(dex.hook().run, "create warehouse if not exists new").code == "outside_spend"
    assert dex.state(XL) == "SUSPENDED"
