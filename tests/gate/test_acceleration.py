"""Query acceleration, which is on for every new warehouse."""

import pytest

from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator
from tests.cli.test_commands import command  # noqa: F401
from tests.gate.test_budgets import QUERY, refusal
from tests.sql_api.by_hand import Tries
from tests.support.deployment import XS

OFF = 'ALTER WAREHOUSE "NEW" SET ENABLE_QUERY_ACCELERATION = FALSE;'
NEW = {"warehouse": "NEW", "credit_price_usd": 3}


@pytest.fixture(autouse=True)
def new_warehouse(dex):
    dex.admin("create warehouse new initially_suspended = true auto_suspend = 60")


def marks(dex):
    return [entry["detail"].get("incomplete") for entry in dex.entries(kind="settlement")]


@pytest.mark.parametrize(
    ("policy", "budget"),
    [
        ({"budget": {"ceiling": "1 credit"}}, None),
        ({"budget": {"session_ceiling": "$50"}}, None),
        ({"budgets": {"all": {"limit": "9 credits", "per": "week"}}}, None),
        ({}, "$1"),
    ],
)
def test_under_a_budget_in_money_it_is_refused_with_the_alter_that_mends_it(dex, policy, budget):
    dex.grant("resize", "NEW")
    dex.policy(NEW, **policy)
    refused = refusal(dex.hook(budget=budget).run, QUERY)
    assert (refused.code, OFF in refused.message, dex.state("NEW")) == ("outside_spend", True, "SUSPENDED")
    dex.hook(budget=budget).run([OFF, QUERY])
    assert marks(dex) == [None]


def test_a_script_cannot_turn_it_on_for_itself(dex):
    dex.grant("resize", XS)
    dex.policy(budget={"session_ceiling": "9 credits"})
    turn_on = f"alter warehouse {XS} set enable_query_acceleration = true"
    assert refusal(dex.hook().run, f"{turn_on}; {QUERY}", split_statements=False).code == "outside_spend"
    assert refusal(dex.hook().run, [QUERY, turn_on, QUERY]).code == "outside_spend"
    assert len(dex.sent(QUERY)) == 1


@pytest.mark.parametrize(
    ("snowflake", "budget", "would_refuse"),
    [
        ({}, {}, []),
        ({"allow_outside_spend": "query_acceleration"}, {"session_ceiling": "9 credits"}, []),
        ({}, {"session_ceiling": "9 credits", "mode": "observe"}, ["outside_spend"]),
    ],
)
def test_wherever_it_runs_the_entry_is_marked(dex, snowflake, budget, would_refuse):
    dex.policy(NEW | snowflake, budget)
    dex.connection(warehouse="NEW")
    dex.hook().run(QUERY)
    tries = Tries(DexSnowflakeSqlApiOperator, sql="select system$wait(1)", access="write", poll_interval=0.2)
    tries.resume(tries.fire(tries.defer()))
    assert marks(dex) == [["query_acceleration"]] * 2
    assert (tries.ledger["incomplete"], tries.ledger["would_refuse"]) == (
        ["query_acceleration"],
        would_refuse,
    )


@pytest.mark.parametrize(
    ("snowflake", "ceiling", "levels"),
    [
        ({}, "9 credits", ["error"]),
        ({}, 9000, ["warning"]),
        ({"allow_outside_spend": "query_acceleration"}, "$9", []),
    ],
)
def test_doctor_tells_of_it(dex, command, snowflake, ceiling, levels):  # noqa: F811
    dex.policy(NEW | snowflake, {"session_ceiling": ceiling})
    checks = command("doctor", "--json")[1]["checks"]
    assert [check["level"] for check in checks if OFF in check["message"]] == levels


def test_init_tells_of_it(dex, command):  # noqa: F811
    dex.policy(NEW)
    dex.run(f"Sql(task_id='t', sql={QUERY!r})")
    assert OFF in command("init", "--output", dex.folder / "new.yml")[1]
