"""What an approval adds, and how the pages show it afterwards."""

import time
from dataclasses import replace

from msgspec import json

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import approvals
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.live_policy import LivePolicy
from tests.ui.support import User, page, words


def approved(dex, task_id, asked_at):
    """A task that was refused, asked for all of approvals.limit, and is answered now."""
    context = GateContext(TaskKey("d", "r", task_id, try_number=1))
    context.gate.refuse(DexRefusal("budget_spent", "No room.", "budget.session_ceiling"))
    [budget] = LivePolicy().in_force().budgets(asked_at)
    request = approvals.Request((budget,), Spend.of(200, 1), Amount(200), "No room.")
    request = replace(request, approvers=("1",))
    answer = {"responded_by_user": {"id": "1", "name": "Ann"}, "chosen_options": [request.approve]}
    _, shortage = approvals.act_on(context, answer, json.encode(request).decode())
    hook = dex.hook()
    hook.gate_context = context
    hook.run("select system$wait(0.1)")
    return shortage


def test_one_given_after_midnight_raises_the_new_day(dex, command):
    dex.policy(budget={"session_ceiling": 10})
    assert approved(dex, "t", time.time() - 86400) == ""
    assert command("status", "--json")[1]["budgets"][0]["topped_up"] == 200


def test_a_second_one_that_adds_nothing_says_so_and_neither_task_is_listed_as_refused(dex):
    dex.policy(budget={"session_ceiling": 10})
    first, second = (approved(dex, task_id, time.time()) for task_id in "ab")
    assert (first, "but that added nothing to budget.session_ceiling" in second) == ("", True)
    assert [entry["status"] for entry in dex.entries(kind="approval")] == ["success", "failed"]
    run = page(User(tasks={"a": "success", "b": "success"}), dag_id="d", run_id="r")
    assert [(row["status"], row["code"]) for row in run.rows("tries")] == [("success", "")] * 2
    for shown in (words(run), words(page())):
        assert ("budget_spent" in shown, shown.count("approved by Ann")) == (False, 2)
        assert shown.count("which added nothing, since approvals.limit was used up") == 1
