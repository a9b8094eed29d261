"""Of several refusals, which one a task reports as the cause of its end."""

import pytest

from airflow_dex.core.billing.budgets import OWN, TaskKey
from airflow_dex.core.gate.gate import Gate
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.exceptions import DexRefusal


@pytest.mark.parametrize("final", ["killed_at_budget", "budget_spent"])
@pytest.mark.parametrize("retryable", ["stopped", "waited_too_long"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_spent_own_budget_is_the_cause_whichever_statement_ends_last(tmp_path, final, retryable, step):
    gate = Gate(TaskKey("dag", "run", "task"), lambda: Ledger(f"sqlite:///{tmp_path}/ledger.db"), None)
    for refusal in [DexRefusal(final, "Spent.", OWN), DexRefusal(retryable, "Retry it.")][::step]:
        gate.refuse(refusal)
    assert gate.holder.refusal.code == final
