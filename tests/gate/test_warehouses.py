"""Warehouses as they really are."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_dex.sandbox import Sandbox
from tests.gate.test_budgets import QUERY, refusal, wait
from tests.support.deployment import XL, XS
from tests.support.programs import until
from tests.support.timing import between, seconds_of, while_running


def use_new(dex, options, name="W", **policy):
    dex.admin(f"create warehouse {name} with auto_suspend = 60 initially_suspended = true {options}")
    dex.policy({"warehouse": name, **policy})


def credits(dex):
    return sum(entry["credits"] for entry in dex.entries())


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ("warehouse_size = small generation = '1'", 2),
        ("warehouse_size = xxlarge generation = '2'", 43.2),
        ("warehouse_size = medium warehouse_type = 'SNOWPARK-OPTIMIZED'", 6),
        (
            "warehouse_size = medium warehouse_type = 'SNOWPARK-OPTIMIZED' resource_constraint = memory_1x_x86",
            4.4,
        ),
    ],
)
def test_rates(dex, options, rate):
    use_new(dex, options)
    dex.hook().run(QUERY)
    assert credits(dex) == pytest.approx(dex.billed("W") * rate / 3600)
    assert credits(dex) == pytest.approx(dex.sandbox.credits("W"), rel=0.01)


def test_the_policy_can_override_a_rate(dex):
    use_new(dex, "warehouse_size = small generation = '2'", rates={"gen2": 1.5})
    dex.hook().run(QUERY)
    assert credits(dex) == pytest.approx(dex.billed("W") * 3 / 3600)


def test_an_interactive_warehouse_is_refused(dex):
    dex.admin("create interactive warehouse w")
    dex.policy({"warehouse": "W"})
    refused = refusal(dex.hook().run, QUERY)
    assert refused.code == "warehouse_unsupported"
    assert "interactive" in refused.message


def test_a_warehouse_that_never_suspends_is_used_but_never_woken(dex):
    dex.sandbox.reset(auto_suspend=0)
    assert "SET AUTO_SUSPEND = 60" in refusal(dex.hook().run, QUERY).message
    assert dex.state() == "SUSPENDED"
    dex.admin(f"alter warehouse {XS} resume")
    took = seconds_of(dex.hook().run, wait(1))
    entry = dex.entries()[-1]
    assert entry["billed_seconds"] == between(dex.ran(wait(1)), took)
    assert entry["detail"]["incomplete"] == ["no_auto_suspend"]


@pytest.mark.parametrize(
    ("written", "stored"), [("etl_wh", "ETL_WH"), ('"it\'s 50% \\ w.h"', "it's 50% \\ w.h")]
)
def test_a_name_is_matched_exactly(dex, written, stored):
    dex.admin(
        "create warehouse etl1wh warehouse_size = x4large", 'create warehouse "etl_wh" warehouse_size = large'
    )
    use_new(dex, "warehouse_size = xsmall generation = '1'", written)
    dex.hook().run(QUERY)
    assert dex.sent(QUERY)[0].warehouse == stored
    assert credits(dex) == pytest.approx(dex.sandbox.credits(stored), rel=0.01)


@pytest.mark.parametrize(
    "hidden",
    [
        ["min_cluster_count", "max_cluster_count", "started_clusters", "generation", "resource_constraint"],
        ["resumed_on", "updated_on", "running", "queued", "type"],
    ],
)
def test_missing_show_columns(dex, hidden):
    dex.sandbox.reset(auto_suspend=2, hidden_columns=hidden)
    for sql in ("select 1", QUERY, QUERY):
        dex.hook().run(sql)
    until(lambda: dex.state() == "SUSPENDED")
    dex.hook().run(QUERY)
    dex.assert_ledger_equals_meter(cycles=2)


def test_a_warehouse_whose_size_is_hidden_is_refused(dex):
    dex.sandbox.reset(hidden_columns=["size"])
    assert "hides size" in refusal(dex.hook().run, QUERY).message


def test_other_peoples_queries_are_theirs_to_pay(dex):
    with while_running(dex.admin):
        time.sleep(1)
        took = seconds_of(dex.hook().run, wait(1))
    assert dex.billed() == between(dex.ran(wait(1)), took)


def test_a_tail_cut_short_is_credited_in_an_entry_of_its_own(dex):
    dex.sandbox.reset(auto_suspend=600)
    dex.hook().run(QUERY)
    dex.admin(f"alter warehouse {XS} suspend")
    dex.hook().run(QUERY)
    assert [(e["kind"], round(e["billed_seconds"], -1)) for e in dex.entries()] == [
        ("settlement", 600),
        ("correction", -540),
        ("settlement", 600),
    ]
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize("size", ["large", "xsmall"])
def test_a_resize_in_mid_statement(dex, size):
    dex.admin(f"alter warehouse {XS} set warehouse_size = small")
    with ThreadPoolExecutor() as pool:
        pool.submit(dex.hook().run, wait(3))
        until(lambda: dex.sent("system$wait"))
        time.sleep(1)
        dex.admin(f"alter warehouse {XS} set warehouse_size = {size}")
    dex.assert_ledger_equals_meter()


def test_clusters_are_held_at_their_fewest_and_charged_as_they_ran(dex):
    dex.admin(f"alter warehouse {XS} set min_cluster_count = 2 max_cluster_count = 4")
    dex.policy(budget={"session_ceiling": 120})
    assert refusal(dex.hook().run, QUERY).code == "budget_too_small"
    dex.policy(budget={"session_ceiling": 130})
    dex.hook().run(QUERY)
    assert dex.billed() == pytest.approx(120, abs=2)
    dex.assert_ledger_equals_meter()


@pytest.mark.parametrize(
    "change",
    [
        "set warehouse_size = xxlarge",
        "set auto_suspend = 9000",
        "set min_cluster_count = 9 max_cluster_count = 9",
    ],
)
def test_an_alter_that_costs_more_is_admitted_like_any_spend(dex, change):
    dex.grant("resize", XS)
    dex.policy(budget={"session_ceiling": "0.1 credits"})
    dex.hook().run(QUERY)
    assert refusal(dex.hook().run, f"alter warehouse {XS} {change}").code == "budget_spent"
    assert not dex.sent("alter warehouse")
    dex.policy(budget={"session_ceiling": "9 credits"})
    dex.hook().run(f"alter warehouse {XS} {change}")
    assert {entry["kind"] for entry in dex.entries()} == {"settlement", "refusal"}
    dex.assert_ledger_equals_meter(cycles=3)


def test_a_resume_is_charged_and_a_downsize_or_suspend_is_always_allowed(dex):
    dex.grant("resize", XL)
    dex.grant("suspend", XL)
    dex.hook().run(f"alter warehouse {XL} resume")
    dex.assert_ledger_equals_meter()
    assert refusal(dex.hook().run, f"alter warehouse {XL} set auto_suspend = 0").code == "no_auto_suspend"
    dex.policy(budget={"session_ceiling": 0})
    dex.hook().run([f"alter warehouse {XL} set warehouse_size = xsmall", f"alter warehouse {XL} suspend"])
    assert dex.state(XL) == "SUSPENDED"


def test_one_ledger_keeps_two_accounts_apart(dex):
    dex.hook().run(QUERY)
    with Sandbox(60, 0) as other:
        dex.setenv(**other.env)
        dex.hook().run(QUERY)
    first, second = dex.entries()
    assert first["account"] != second["account"]
    assert [first["billed_seconds"], second["billed_seconds"]] == pytest.approx([60, 60], abs=1)


@pytest.mark.parametrize("skew", [-420, 420])
def test_a_workers_clock_does_not_matter(dex, monkeypatch, skew):
    from airflow_dex.core import clock

    class SkewedTime:
        monotonic, sleep = staticmethod(time.monotonic), staticmethod(time.sleep)
        time = staticmethod(lambda: time.time() + skew)

    with ThreadPoolExecutor() as pool:
        pool.submit(dex.hook().run, wait(2))
        until(lambda: dex.sent("system$wait"))
        monkeypatch.setattr(clock, "time", SkewedTime)
        dex.hook().run(QUERY)
    assert {entry["kind"] for entry in dex.entries()} == {"settlement"}
    dex.assert_ledger_equals_meter()
