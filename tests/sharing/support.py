"""Tasks with labels that reserve and settle by hand, at times of the test's choosing."""

import uuid
from dataclasses import replace

from airflow_dex.core.billing.admission import WindowRequest
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.billing.warehouse import WarehouseSnapshot
from airflow_dex.core.billing.windows import Window
from airflow_dex.core.policy import file
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.shared import shared_budgets
from tests.support.windows import NOON, PRICING, settle

MIDNIGHT, HOUR, DAY = NOON - 12 * 3600, 3600, 86400
CRITICAL = {"tags": ("critical",)}


def parsed(text):
    return file.parse(text.encode(), "dex.yml")


class Desk:
    """Each task is on a suspended warehouse of its own, unless it names one. A tail is 60 s."""

    def __init__(self, ledger):
        self.ledger, self.policies = ledger, None

    def write(self, text):
        self.policies = parsed(text)

    def policy(self, dag_id="d", task_id="t", **labels):
        return self.policies.policy(dag_id, "snowflake_default", Labels(task_id, **labels))

    def reserve(self, seconds=40, at=NOON, *, warehouse=None, dag_id="d", run_id="r", task_id="t", **labels):
        """It asks for all of `seconds` or nothing."""
        policy, name = self.policy(dag_id, task_id, **labels), uuid.uuid4().hex
        key = TaskKey(dag_id, run_id, task_id, try_number=1, stamp=policy.stamp)
        window = Window(name, key, "A", warehouse or name, at, at + seconds, PRICING)
        window = replace(window, budgets=tuple(shared_budgets(policy, key, at)))
        request = WindowRequest(window, at, min_seconds=seconds)
        return self.ledger.reserve(request, WarehouseSnapshot(at, PRICING, up=False))

    def spend(self, seconds, at=NOON, **whose):
        """Charge this many seconds, of which 60 are the tail."""
        decision = self.reserve(seconds - 60, at, **whose)
        assert decision.answer == "granted"
        settle(self.ledger, decision.window, seconds - 60)

    def room(self, at=NOON, **whose):
        """The seconds, with their tail, for which an admission has room. Nothing is reserved."""
        return round(self.reserve(10**6, at, **whose).room + 60)

    def statuses(self, at=NOON):
        found = self.ledger.statuses([each.at(at) for each in self.policies.budgets], at)
        return {each.budget.name.partition(".")[2]: each for each in found}
