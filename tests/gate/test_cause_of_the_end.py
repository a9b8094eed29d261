"""Of several refusals, which one a task reports as the cause of its end."""

import pytest

from airflow_dex.core.billing.budgets import OWN, TaskKey
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal


@pytest.fixture
def gate(tmp_path):
    return Gate(TaskKey("dag", "run", "task"), lambda: Ledger(f"sqlite:///{tmp_path}/ledger.db"), None)


@pytest.mark.parametrize("final", ["killed_at_budget", "budget_spent"])
@pytest.mark.parametrize("retryable", ["stopped", "waited_too_long"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_spent_own_budget_is_the_cause_whichever_statement_ends_last(gate, final, retryable, step):
    for refusal in [DexRefusal(final, "Spent.", OWN), DexRefusal(retryable, "Retry it.")][::step]:
        gate.refuse(refusal)
    assert gate.holder.refusal.code == final


@pytest.mark.parametrize(
    ("earlier", "later", "how", "cause"),
    [
        ("budget_spent", "not_read_only", {}, "not_read_only"),
        ("killed_at_budget", "budget_spent", {}, "killed_at_budget"),
        ("budget_spent", "not_read_only", {"goes_on": True}, "budget_spent"),
        ("budget_held", "stopped", {"goes_on": True}, "budget_held"),
        ("budget_held", "not_read_only", {"goes_on": True}, "not_read_only"),
        ("budget_held", "not_read_only", {"goes_on": True, "is_cleanup": True}, "budget_held"),
    ],
)
def test_which_of_two_refusals_is_the_cause(gate, earlier, later, how, cause):
    gate.refuse(DexRefusal(earlier, "First."), **how)
    gate.refuse(DexRefusal(later, "Second."), **how)
    assert (gate.holder.refusal.code, bool(gate.holder.advice)) == (cause, cause != later)


@pytest.mark.parametrize("earlier", [None, DexRefusal("budget_held", "Held.")])
def test_a_refusal_in_a_callback_is_not_the_cause_whichever_way_it_came_in(gate, earlier):
    gate.holder.replace_refusal(earlier)
    gate.begin_cleanup()
    gate.refuse(DexRefusal("credentials", "A login through the proxy failed."))
    assert gate.holder.refusal is earlier
    assert gate.holder.advice == {"A later statement was refused or stopped: [credentials]"}
