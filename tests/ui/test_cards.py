"""The cards of refused tasks, and whether what they offer works."""

import time
from dataclasses import replace

import pytest

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.ledger import needs, top_ups
from airflow_dex.core.ledger.records import Entry
from airflow_dex.core.ledger.top_ups import Raise, Signature
from airflow_dex.core.policy.shared import shared_budgets
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import settings
from airflow_dex.tools.demo import history
from airflow_dex.ui.remedies import Remedies
from airflow_dex.ui.task_costs import TaskCosts
from tests.cosmos.test_watcher import PRODUCER_FIRST
from tests.gate_all.conftest import stock  # noqa: F401
from tests.support.dbt_project import dbt_dag, model
from tests.support.deployment import XL, XS
from tests.support.windows import PRICING
from tests.ui.support import User, page, words


def take(offer):
    now = time.time()
    raises = [Raise.of(budget, amount, 3, only_run=True) for budget, amount in offer.top_ups]
    raises += [Raise.more_time(card.task_key, card.time, card.more_time) for card in offer.timed]
    return top_ups.top_up(settings.ledger(), raises, Signature("ann", "why", now), confirmed=True)


def page_of(run, succeeded=(), **ids):
    tasks = {name: (task["state"], task["tries"]) for name, task in run["tasks"].items()}
    return page(
        User(tasks=tasks, succeeded=dict.fromkeys(succeeded, "old")), dag_id="d", run_id=run["run_id"], **ids
    )


def fits(shown, seconds, run_id):
    """Whether a new window of this length would be granted to a task of that run."""
    key, now = replace(shown.key, run_id=run_id, task_id="t"), time.time()
    budgets = tuple(shared_budgets(shown.in_force.policy("d"), key, now))
    snapshot = WarehouseSnapshot(now, PRICING, up=False)
    window = Window(run_id, key, "A", XS, now, now + seconds, PRICING, budgets)
    return shown.ledger.reserve(WindowRequest(window, now, seconds), snapshot).answer == "granted"


def refuse(task_id, code="budget_spent", try_number=1, at=None, **detail):
    at, detail = at or time.time(), {"message": "Because.", "budget": "budget.session_ceiling", **detail}
    key = TaskKey("d", "r", task_id, try_number=try_number)
    settings.ledger().record(Entry("refusal", "refused", key, at, at, code=code, detail=detail))


@pytest.mark.parametrize(("auto_suspend", "clusters"), [(600, 1), (600, 4), (5, 1)])
def test_the_offer_covers_every_budget_that_is_short_and_suffices(dex, auto_suspend, clusters):
    dex.admin(f"alter warehouse {XL} set auto_suspend = {auto_suspend} max_cluster_count = {clusters}")
    named = {"fin": {"limit": "$0.10", "per": "month"}, "roomy": {"limit": "99h", "per": "week"}}
    dex.policy({"credit_price_usd": 3}, {"session_ceiling": 30}, budgets=named)
    sql = f'sql="select system$wait(0.2)", access="write", hook_params={{"warehouse": "{XL}"}}'
    body = f'first, again = Sql(task_id="t", {sql}), Sql(task_id="again", {sql})'
    body += """
@task(trigger_rule="all_done")
def on_call(run_id):
    from tests.ui.test_cards import Remedies, User, page, take, words

    shown = page(User(tasks={"t": "failed"}), dag_id="d", run_id=run_id, task_id="t")
    offer = Remedies(shown).offer(*Remedies(shown).cards)
    return [sorted(each.name for each, _ in offer.top_ups), "Top up and clear" in words(shown), take(offer), take(offer)]

first >> on_call() >> again
"""
    tasks = dex.run(body, dag_id="d")["tasks"]
    assert tasks["on_call"]["return_value"] == [
        ["budget.session_ceiling", "budgets.fin"],
        True,
        True,
        False,
    ]
    assert (tasks["t"]["state"], tasks["again"]["state"]) == ("failed", "success")


@pytest.mark.parametrize("budget", ["run_ceiling", "session_ceiling"])
def test_a_first_time_query_gets_its_own_budget_as_a_guess_that_no_other_run_can_spend(dex, budget):
    dex.policy({"default_access": "write"}, {"ceiling": "15m", budget: 30})
    run = dex.run('Sql(task_id="t", sql="select system$wait(100)")', dag_id="d")
    shown = page_of(run, task_id="t")
    card = words(shown).partition("Top up and clear")
    assert "This is a guess: the task has no successful run" in card[2]
    assert f"its own budget, which comes to 16 min 10 s on {XS}" in card[2]
    assert [text for text in ("statement time", "top it up by") if text in card[0]] == []
    assert (
        f"To change the policy instead For 1m of statement time, raise budget.{budget} to 130s (in" in card[2]
    )

    take(Remedies(shown).offer(*Remedies(shown).cards))
    assert "The budgets have room for it now" in words(page_of(run, task_id="t"))
    assert (fits(shown, 100, "another"), fits(shown, 900, run["run_id"])) == (False, True)


@pytest.mark.parametrize(
    ("keys", "amount", "worst"),
    [
        ({"run_ceiling": 30}, "230s", "which comes to 13 min"),
        ({"run_ceiling": 30, "ceiling": "10m"}, "13m", "which comes to 1 h 7 min"),
        ({"session_ceiling": 505}, "8 min 25 s", "which comes to 13 min"),
        ({"session_ceiling": 5000}, "13m", "which comes to 13 min"),
        ({"session_ceiling": 4800, "ceiling": None}, "80m", "has no worst case"),
    ],
)
def test_a_guess_is_the_budgets_limit_between_one_tasks_own_budget_and_the_worst_case(
    dex, keys, amount, worst
):
    dex.policy(budget=keys)
    history.run(
        settings.ledger(),
        [history.Task(time.time(), keys.get("session_ceiling", 62) - 61, TaskKey("other", "r", "t"))],
    )
    refuse("t", shortfall=(130, 130 / 3600, 0, 0))
    tasks = {"t": "failed", "python": "upstream_failed", **dict.fromkeys("abcde", "upstream_failed")}
    shown = page(User(tasks=tasks, succeeded={"python": "old"}), dag_id="d", run_id="r")
    assert [each for _, each in Remedies(shown).offer_for_run.top_ups] == [amount]
    assert "6 tasks have no successful run" in words(shown)
    assert worst in words(shown)


def test_a_task_that_has_never_started_is_priced_on_the_most_expensive_listed_warehouse(dex):
    dex.policy(budget={"run_ceiling": "0.01 credits"})
    for name, rate in ((XS, 1), (XL, 16), ("UNLISTED", 128)):
        settings.ledger().observe(
            f"A/{name}", WarehouseSnapshot(time.time(), replace(PRICING, rate=rate), up=False)
        )
    refuse("t", shortfall=(130, 130 / 3600, 0, 0))
    shown = page(User(tasks={"t": "failed", "next": "upstream_failed"}), dag_id="d", run_id="r")
    assert f"which comes to 1.1556 credits in all on {XL}" in words(shown)
    assert [amount for _, amount in Remedies(shown).offer_for_run.top_ups] == ["0.61 credits"]


def test_a_tasks_history_is_the_last_try_of_its_successful_run_and_a_watchers_is_its_producers(dex):
    def settled(run_id, task_id, try_number, billed, seconds, **detail):
        key = TaskKey("d", run_id, task_id, try_number=try_number)
        entry = Entry(
            "settlement", "success", key, 1, 1, spend=Spend.of(billed, 1), statement_seconds=seconds
        )
        settings.ledger().record(replace(entry, detail={"rate": 1, **detail}))

    settled("old", "retried", 1, 999, 900)
    settled("old", "retried", 2, 100, 40)
    settled("failed", "retried", 1, 61, 1)
    settled("old", "producer", 1, 0, 300, shown_by="consumer")
    user = User(succeeded=dict.fromkeys(["retried", "producer", "consumer"], "old"))
    last = TaskCosts(page(user, dag_id="d", run_id="r")).last
    assert {name: cost.seconds for name, cost in last.items()} == {
        "retried": 100,
        "producer": 0,
        "consumer": 300,
    }


def test_more_time_far_above_the_offer_needs_a_yes_and_can_be_withdrawn_until_the_try_starts(dex):
    def card(state):
        return Remedies(page(User(tasks={"t": state}), dag_id="d", run_id="r")).cards[0]

    refuse("t", "killed_at_budget", budget="task", shortfall=(80, 0.02, 5, 0.001))
    ledger, key, by = settings.ledger(), card("failed").task_key, Signature("ann", "why", time.time())
    raises = [Raise.more_time(key, "5h", card("failed").more_time)]
    with pytest.raises(DexRefusal, match="5 h to the next try of t, which is far more than the 5 s"):
        top_ups.top_up(ledger, raises, by)
    top_ups.top_up(ledger, raises, by, confirmed=True)
    states = ("failed", (None, 1), ("queued", 2), ("running", 2))
    assert [card(state).may_withdraw_time for state in states] == [True, True, True, False]

    top_ups.withdraw_time(ledger, key, "4 h 30 min", by)
    assert top_ups.more_time_for(2, dex.entries()).seconds == pytest.approx(1800)
    top_ups.withdraw_time(ledger, key, None, replace(by, why="The rest"))
    assert (card("failed").may_withdraw_time, card("failed").time) == (False, "5s")


def test_a_runs_page_tells_its_outcome_and_of_cards_elsewhere(dex):
    refuse("t")
    pages = [
        page(User(tasks={"t": state}, run=run), dag_id="d", run_id="r", task_id="other")
        for state, run in (("success", "running"), ("success", "success"), ("failed", "failed"))
    ]
    assert len({Remedies(each).state for each in pages}) == 3
    said = (
        "This page follows it",
        "The run has succeeded",
        "The run has failed. A refusal holds up 1 other task",
    )
    assert [text in words(each) for text, each in zip(said, pages, strict=True)] == [True] * 3


def test_a_stock_task_runs_once_with_more_time(dex, stock):  # noqa: F811
    dex.connection(warehouse=XS)
    dex.policy(budget={"ceiling": 1})
    run = stock(
        """
        from airflow_dex.exceptions import DexRefusal
        from tests.ui.test_cards import Remedies, User, page, take, words

        def on_call(context):
            shown = page(User(tasks={"t": ("failed", context["ti"].try_number)}), dag_id=context["ti"].dag_id, run_id=context["run_id"])
            if context["ti"].try_number == 1 and "Run once with more time" in words(shown):
                take(Remedies(shown).offer(*Remedies(shown).cards))

        @task(on_retry_callback=on_call)
        def t(ti):
            try:
                SnowflakeHook().run("select system$wait(1.5)")
            except DexRefusal:
                pass
            raise ValueError("As a clear would, start the next try.")

        t()
        """,
        retries=2,
    )
    assert run["tasks"]["t"]["tries"] == 3
    assert [entry["status"] for entry in dex.entries(kind="settlement")] == ["killed", "success", "killed"]
    [entry] = dex.entries(kind="top_up")
    assert (entry["task_id"], entry["detail"]["who"], entry["detail"]["budget"]) == ("t", "ann", "task")


def test_a_watchers_nodes_are_on_their_consumers_pages_with_the_runs_budgets(dex):
    dex.policy({"dev_database": "ANALYTICS", "dev_schema": "PUBLIC"}, {"run_ceiling": "0.1 credits"})
    files = {"models/small.sql": model(), "models/large.sql": model(snowflake_warehouse=XL)}
    dag = dbt_dag(dex, files, "ExecutionMode.WATCHER", operator_args={"deferrable": False}, manifest=True)
    run = dex.run(dag + PRODUCER_FIRST, dag_id="d")

    small, large = (page_of(run, task_id=f"dbt.{name}_run") for name in ("small", "large"))
    xcom = run["tasks"]["dbt.small_run"]["dex_ledger"]
    assert small.run.total.seconds == pytest.approx(xcom["billed_seconds"], abs=0.01) != 0
    offer = Remedies(large).offer(*Remedies(large).cards)
    assert [budget.name for budget, _ in offer.top_ups] == ["budget.run_ceiling"]
    assert offer.in_airflow == {
        "clear": [("dbt.large_run", -1)],
        "skipped": False,
        "producers": ["dbt.dbt_producer_watcher"],
    }
    assert "ran and stand" not in words(large)
    assert large.rows("tries")[0]["warehouse"].startswith(XL)


def test_a_producers_own_card_clears_its_failed_consumers_and_a_pause_is_named(dex):
    refuse("dbt.producer", shown_by="")
    tasks = {"dbt.producer": "failed", "dbt.a": "failed", "dbt.b": "success", "other": "failed"}
    shown = page(User(tasks=tasks, paused=True), dag_id="d", run_id="r")
    assert Remedies(shown).offer(*Remedies(shown).cards).in_airflow["clear"] == [("dbt.a", -1)]
    assert "This DAG is paused" in words(shown)


@pytest.mark.parametrize(
    ("state", "says", "button"),
    [
        ("failed", "t was refused", True),
        ("skipped", "t was skipped", True),
        ("awaiting_input", "Answer it in Required Actions", False),
        ("up_for_retry", "Airflow will retry it", False),
        ((None, 1), "on its way again", False),
        ("running", "Its try has not ended yet", False),
        (("running", 2), "on its way again", False),
        ("success", None, False),
        (("success", 2), None, False),
        (("failed", 2), None, False),
    ],
)
def test_a_card_follows_its_tasks_state(dex, state, says, button):
    refuse("t", shortfall=(60, 0.02, 0, 0))
    shown = page(User(tasks={"t": state}), dag_id="d", run_id="r")
    assert (len(Remedies(shown).cards), "Clear the task" in words(shown)) == (bool(says), button)
    assert (says or "") in words(shown)


def test_a_stop_that_names_no_budget_is_offered_what_its_retry_lacks(dex):
    dex.policy(budget={"session_ceiling": 30})
    refuse("t", "stopped", budget=None, shortfall=(130, 130 / 3600, 0, 0))
    shown = words(page(User(tasks={"t": "failed"}), dag_id="d", run_id="r"))
    assert ("Top up and clear" in shown, "Fix that first" in shown) == (True, False)


def test_a_task_that_was_given_more_time_still_needs_only_its_own_budget(dex):
    body = """
@task(retries=1, retry_delay=0)
def t(ti, run_id):
    from tests.ui.test_cards import Raise, Signature, Spend, page, replace, settings, time, top_ups

    if ti.try_number == 1:
        key = replace(page(dag_id="d", run_id=run_id).key, task_id="t", try_number=1)
        more = Raise.more_time(key, "7s", Spend.of(7, 1))
        top_ups.top_up(settings.ledger(), [more], Signature("ann", "why", time.time()))
        raise ValueError("As a clear would, start the next try.")
    DexSnowflakeHook(budget=1, access="write").run("select system$wait(1.5)")

t()
"""
    assert dex.run(body, dag_id="d")["tasks"]["t"]["state"] == "success"
    [its] = needs.read(settings.ledger().database)["d", "t"].values()
    assert its.budgets == {"": "1.000000000 seconds"}


def test_a_rejection_is_one_card_and_every_refused_task_has_one(dex):
    for number in range(12):
        refuse(f"t{number}")
    refuse("t0", "not_allowed", budget=None, message="ann rejected it.")
    shown = page(User(tasks={f"t{number}": "failed" for number in range(12)}), dag_id="d", run_id="r")
    assert sorted(card.task_key.task_id for card in Remedies(shown).cards) == sorted(
        f"t{number}" for number in range(12)
    )
    assert len(Remedies(shown).offer_for_run.cards) == 12
    assert words(shown).count("t0 was") == words(shown).count("t0 was not approved") == 1


def test_the_whole_run_gets_room_for_each_task_and_for_those_that_wait(dex):
    history.run(settings.ledger(), [history.Task(time.time() - 3 * 86400, 500, TaskKey("d", "old", "later"))])
    dex.policy({"default_access": "write"}, {"session_ceiling": 0})
    run = dex.run(
        '[Sql(task_id=name, sql="select system$wait(0.1)") for name in "ab"] >> Sql(task_id="later", sql="select 1")',
        dag_id="d",
    )
    shown = page_of(run, ["a", "b", "later"])
    assert [amount for _, amount in Remedies(shown).offer(Remedies(shown).cards[0]).top_ups] == ["130s"]
    assert [amount for _, amount in Remedies(shown).offer_for_run.top_ups] == ["14m"]  # 130 + 130 + 560 s

    editor = page(User(("d",), {"a": "failed"}), dag_id="d", run_id=run["run_id"])
    assert "Ask somebody who may edit every DAG under budget.session_ceiling" in words(editor)
    assert "Top up and clear" not in words(editor)


def test_an_offer_has_room_for_what_the_task_took_when_it_last_ran(dex):
    history.run(settings.ledger(), [history.Task(time.time() - 3 * 86400, 500, TaskKey("d", "old", "t"))])
    dex.policy({"default_access": "write"}, {"session_ceiling": 0})
    shown = page_of(dex.run('Sql(task_id="t", sql="select system$wait(0.1)")', dag_id="d"), ["t"])
    assert [amount for _, amount in Remedies(shown).offer(*Remedies(shown).cards).top_ups] == [
        "12m"
    ]  # 130 + 560 s


def test_after_midnight_the_page_still_says_what_used_up_the_day(dex):
    dex.policy({"default_access": "write"}, {"session_ceiling": 150})
    dex.run('Sql(task_id="t", sql="select system$wait(0.1)")', dag_id="greedy")
    dex.admin(f"alter warehouse {XL} set auto_suspend = 100")
    run = dex.run(
        f'Sql(task_id="t", sql="select system$wait(0.1)", hook_params={{"warehouse": "{XL}"}})', dag_id="d"
    )
    tomorrow = words(page(User(tasks={"t": "failed"}), time.time() + 86400, dag_id="d", run_id=run["run_id"]))
    assert f"Daily budget of {time.strftime('%Y-%m-%d', time.gmtime())}, 40% used" in tomorrow
    assert "Used by greedy 60" in tomorrow
