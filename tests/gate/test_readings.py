"""The ledger against the meter, under each reading of what Snowflake does with a warehouse."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_dex.core.snowflake.assumptions import ASSUMPTIONS
from airflow_dex.exceptions import DexRefusal
from tests.gate.test_budgets import QUERY, refusal, wait
from tests.support.deployment import XS
from tests.support.programs import until
from tests.support.timing import HELD, between, while_running


def each(name):
    return pytest.mark.parametrize(
        "readings", [{name: r} for r in ASSUMPTIONS[name].readings], ids=lambda r: r[name]
    )


@each("updated_on")
def test_a_cycle_that_auto_suspends_is_not_refunded(dex, readings):
    dex.sandbox.reset(auto_suspend=1, readings=readings)
    dex.policy(budget={"session_ceiling": 200})
    codes = []
    for _ in range(8):
        try:
            dex.hook().run(QUERY)
        except DexRefusal as refused:
            codes.append(refused.code)
        until(lambda: dex.state() == "SUSPENDED")
    assert codes == ["budget_spent"] * 5
    assert dex.billed() == pytest.approx(dex.sandbox.billed_seconds(XS)) == 180


@each("suspend_under_load")
def test_a_statement_that_runs_on_after_a_suspend_is_charged_to_its_end(dex, readings):
    dex.grant("resize", XS)
    dex.sandbox.reset(auto_suspend=600, readings=readings)
    dex.admin(f"alter warehouse {XS} resume")  # So that no minimum hides the statement's own time.
    began = time.time()
    with while_running(dex.hook().run):
        time.sleep(1)
        dex.admin(f"alter warehouse {XS} suspend")
        refusal(dex.hook(budget=0).run, QUERY)
        dex.hook().run(f"alter warehouse {XS} set comment = 'seen suspended meanwhile'")
        time.sleep(2)
    assert dex.billed() == between(dex.ran(HELD), time.time() - began)


@each("running")
def test_a_statement_of_ours_that_is_still_counted_spares_no_tail(dex, readings):
    dex.sandbox.reset(auto_suspend=600, readings=readings)
    with ThreadPoolExecutor() as pool:
        list(pool.map(dex.hook().run, [wait(1)] * 3))
    dex.hook().run(f"{QUERY}; {QUERY}", split_statements=False)
    assert dex.billed() > 600
    dex.assert_ledger_equals_meter()


@each("running")
def test_suspend_when_done_is_not_put_off_by_the_count(dex, readings):
    dex.grant("suspend", XS)
    dex.sandbox.reset(auto_suspend=600, readings=readings)
    dex.policy({"suspend_when_done": True})
    dex.run(f"Sql(task_id='t', sql={QUERY!r})")
    assert (dex.state(), dex.billed()) == ("SUSPENDED", pytest.approx(60))


@each("resume")
@pytest.mark.parametrize("budget", [60, 1])
def test_a_slow_resume_is_one_cycle_even_if_the_statement_is_stopped_in_it(dex, readings, budget):
    dex.sandbox.reset(auto_suspend=600, readings=readings)
    if budget == 1:
        assert refusal(dex.hook(budget=1).run, wait(9)).code == "killed_at_budget"
    dex.hook().run(QUERY)
    dex.assert_ledger_equals_meter(cycles=2)


@pytest.mark.parametrize(
    ("readings", "sql"),
    [({"result_cache": "hit"}, QUERY), ({"free_batch": "free"}, "show tables; show views")],
)
def test_what_leaves_the_warehouse_suspended_is_free(dex, readings, sql):
    dex.grant("suspend", XS)
    dex.sandbox.reset(auto_suspend=600, readings=readings)
    dex.hook().run([QUERY, f"alter warehouse {XS} suspend"])
    dex.hook().run(sql, split_statements=False)
    assert (dex.state(), dex.billed()) == ("SUSPENDED", pytest.approx(60))
    cursor = dex.cursor()
    cursor.execute(sql, num_statements=0)
    time.sleep(1.2)
    cursor.execute(wait(0.1)).connection.close()
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("task", ["Sql(access='write', ", "Api(access='write', poll_interval=0.2, "])
def test_a_suspend_in_a_task_of_its_own_gives_the_tail_back_at_once(dex, task):
    dex.grant("suspend", XS)
    dex.sandbox.reset(auto_suspend=600)
    tasks = dex.run(f"""
        from airflow_dex.operators.sql_api import DexSnowflakeSqlApiOperator as Api
        Sql(task_id='work', sql={QUERY!r}) >> {task}task_id='rest', sql='alter warehouse {XS} suspend')
    """)["tasks"]
    assert dex.billed() == pytest.approx(
        sum(t["dex_ledger"]["billed_seconds"] for t in tasks.values()), abs=0.01
    )
    assert dex.billed() == pytest.approx(60)


def test_a_burst_pays_for_its_extra_clusters_until_they_scale_in(dex):
    dex.sandbox.reset(auto_suspend=600, suspend_check=30)
    dex.admin(f"alter warehouse {XS} set max_cluster_count = 4 max_concurrency_level = 2")
    with while_running(*(dex.hook().run for _ in range(8))):
        time.sleep(1)
    burst = dex.ran(HELD) / 8
    # The extra three stop 120 s after the burst, which the meter cannot show yet.
    assert dex.billed() == pytest.approx(600 + 3 * 120 + 4 * burst, rel=0.02)


def test_a_late_timeout_is_cut_short_by_the_watchdog(dex):
    dex.sandbox.reset(readings={"timeout": "late"})
    assert refusal(dex.hook(budget=2).run, wait(30)).code == "killed_at_budget"
    [statement] = dex.sent("system$wait")
    assert statement.error_code == 604
    dex.assert_ledger_equals_meter()


@each("query_status")
def test_an_async_query_is_charged_until_its_end_is_known(dex, readings):
    dex.sandbox.reset(readings=readings)
    cursor = dex.cursor(budget=30)
    cursor.execute_async(wait(1))
    time.sleep(7)
    cursor.connection.close()
    [entry] = dex.entries()
    assert (entry["kind"], entry["status"]) == ("settlement", "success")
    assert entry["statement_seconds"] == pytest.approx(
        1 if readings["query_status"] == "readable" else 5.5, abs=0.9
    )


@each("write_plans")
def test_a_write_has_an_estimate(dex, readings):
    dex.sandbox.reset(readings=readings)
    dex.hook().run(f"create table t as {QUERY}")
    assert dex.entries()[0]["estimate_quality"] == "heuristic"
