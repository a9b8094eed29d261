"""A lower timeout on the user or the account stands."""

import time

import pytest
from snowflake.connector.errors import ProgrammingError

from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator
from tests.gate.test_budgets import QUERY, refusal, wait
from tests.gate.test_readings import each
from tests.sql_api.by_hand import Tries
from tests.support.dbt_project import dbt_tasks, model
from tests.support.timing import between


def ours(dex):
    return [statement for statement in dex.sandbox.statements() if '"app":"dex"' in statement.query_tag]


def ran(dex):
    return sum(entry["statement_seconds"] for entry in dex.entries())


@pytest.mark.parametrize("level", ["user airflow", "account"])
def test_it_stands_for_every_statement_and_is_no_refusal(dex, level):
    dex.admin(f"alter {level} set statement_timeout_in_seconds = 2", "create table t (a int)")
    with pytest.raises(ProgrammingError) as error:
        dex.hook().run(["create table copy clone t", "insert into t values (1)", wait(9)])
    assert (error.value.errno, dex.entries()[0]["status"]) == (630, "failed")
    assert {statement.timeout for statement in ours(dex)} == {2}


@pytest.mark.parametrize(
    ("admins", "tasks", "in_force"), [(7, 9, 9), (7, 0, 60), (0, None, 60), (900, None, 60)]
)
def test_the_tasks_own_setting_replaces_it_as_with_the_stock_hook(dex, admins, tasks, in_force):
    dex.admin(f"alter user airflow set statement_timeout_in_seconds = {admins}")
    dex.hook(session_parameters={"statement_timeout_in_seconds": tasks}).run(QUERY)
    assert dex.sent(QUERY)[0].timeout == in_force


def test_it_stands_for_dbt_and_the_sql_api(dex):
    dex.admin("alter user airflow set statement_timeout_in_seconds = 20")
    assert dex.run(dbt_tasks(dex, {"models/m.sql": model()}))["run_state"] == "success"
    Tries(DexSnowflakeSqlApiOperator, sql=QUERY, poll_interval=0.2).execute()
    assert len([statement for statement in ours(dex) if statement.warehouse]) >= 2
    assert {statement.timeout for statement in ours(dex)} == {20}


@each("batch_timeout")
def test_a_batch_under_it_is_still_held_to_the_budget(dex, readings):
    dex.sandbox.reset(readings=readings)
    dex.admin("alter user airflow set statement_timeout_in_seconds = 2")
    batch, began = "; ".join([wait(1)] * 12), time.time()
    if readings["batch_timeout"] == "each":
        assert refusal(dex.hook(budget=4).run, batch, split_statements=False).code == "killed_at_budget"
    else:
        with pytest.raises(ProgrammingError):
            dex.hook(budget=4).run(batch, split_statements=False)
    whole, *steps = dex.sent(wait(1))
    assert len([step for step in steps if not step.error_code]) <= (
        4 if readings["batch_timeout"] == "each" else 2
    )
    assert ran(dex) == between(whole.ended - whole.started, time.time() - began)
    assert ran(dex) > (3.9 if readings["batch_timeout"] == "each" else 1.9)


@each("block_timeout")
def test_so_is_a_block(dex, readings):
    dex.sandbox.reset(readings=readings)
    block = f"execute immediate $$ begin {'call system$wait(1); ' * 12}end $$"
    assert refusal(dex.hook(budget=2).run, block).code == "killed_at_budget"
    assert 2 <= ran(dex) < 3.6


@pytest.mark.parametrize(
    ("setting", "has_key", "logins"),
    [
        ("statement_timeout_in_seconds = 900", True, 2),
        ("statement_timeout_in_seconds = 7", True, 3),
        ("query_tag = 'theirs'", True, 3),
        ("statement_timeout_in_seconds = 7", False, 2),
    ],
)
def test_only_a_login_that_cannot_lock_its_user_out_is_made_on_a_guess(dex, setting, has_key, logins):
    dex.admin(f"alter user airflow set {setting}")
    if not has_key:
        dex.connection(password="secret", private_key_file=None)
    before = len(dex.sandbox.logins())
    dex.hook().run(QUERY)
    assert (len(dex.sandbox.logins()) - before, dex.sandbox.open_sessions()) == (logins, [])
