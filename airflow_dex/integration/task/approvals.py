"""`on_refusal="ask"`: parks the task on an Airflow approval for a stated amount, and acts on the answer."""

from __future__ import annotations

import logging
import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from msgspec import json

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import OWN, Budget, TaskKey, dag_key
from airflow_dex.core.gate.account import AccountContext
from airflow_dex.core.gate.holder import BudgetHolder
from airflow_dex.core.gate.work import MARGIN
from airflow_dex.core.ledger import claims, top_ups
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.gate_context import GateContext
from airflow_dex.integration.task.options import RESUME
from airflow_dex.integration.version_compat import AIRFLOW_VERSION, HAS_APPROVALS

log = logging.getLogger(__name__)

REJECT = "Reject"
NOT_ASKED = "No approval was asked for"
_WHY = {
    "value": None,
    "description": "It goes into the ledger.",
    "schema": {"type": "string"},
    "source": "task",
}


@dataclass(frozen=True)
class Request:
    budgets: tuple[Budget, ...]
    """Every budget that is short. Airflow shows one request for a task, so they cannot be asked for in turn."""
    spend: Spend
    most: Amount
    refusal: str
    approvers: tuple[str, ...] = ()

    @property
    def needs_checking(self) -> bool:
        """Whether the approver's rights must be checked.

        Anyone whom Airflow lets answer may edit the DAG. That is enough to raise a run's or a task's budget, but not a
        period's.
        """
        return bool(self.approvers) or any(budget.period for budget in self.budgets)

    @property
    def who_may(self) -> str:
        if self.approvers:
            return f"Only these users may approve: {', '.join(self.approvers)}."
        covered = " and ".join(budget.name for budget in self.budgets if budget.period)
        return f"To approve, you need the right to edit every DAG under {covered}." if covered else ""

    @property
    def amounts(self) -> str:
        """The amounts, as written on the button. An answer is valid only for this exact text."""
        return " and ".join(
            f"{b.limit.show(b.limit.measure(self.spend))} for {'this task' if b.name == OWN else b.name}"
            for b in self.budgets
        )

    @property
    def approve(self) -> str:
        return f"Approve {self.amounts}"


def ask(
    gate_context: GateContext, refusal: DexRefusal, holder: BudgetHolder, account: AccountContext
) -> DexRefusal:
    """Park the task by raising TaskAwaitingInput. If nobody can be asked, return the refusal with the reason."""
    if not HAS_APPROVALS:
        return not_asked(refusal, f"approvals need Airflow 3.3 or later, and this is {AIRFLOW_VERSION}")
    from airflow.sdk.exceptions import TaskAwaitingInput

    request = _request(gate_context, refusal, holder, account)
    if isinstance(request, Request) and _show(gate_context.ti, request):
        timeout = timedelta(seconds=account.policy.approvals.timeout)
        kwargs = {"request": json.encode(request).decode()}
        raise TaskAwaitingInput(method_name=RESUME, kwargs=kwargs, timeout=timeout)
    stale = "Airflow would show this task's earlier request, which was for another amount"
    return not_asked(refusal, stale if isinstance(request, Request) else request)


def permit(task_key: TaskKey, user_id: object) -> str:
    """The key of the claim by which the API server tells the worker that a user has the right to approve."""
    run = dag_key(task_key.deployment, task_key.run_total)
    return f"may_approve:{run}:{task_key.task_id}:{task_key.map_index}:{user_id}"


def not_asked(refusal: DexRefusal, why: str) -> DexRefusal:
    return refusal.adding(f"{NOT_ASKED}: {why}.")


def act_on(gate_context: GateContext, event: dict[str, Any], written: str) -> tuple[Spend, str]:
    """Record the answer, and raise the budgets or a refusal.

    Returns what the task's own budget gains, and words for an approval that added less than it was for.
    """
    request, gate = json.decode(written, type=Request), gate_context.gate
    # The task starts again now, which may be in a later period than the one that it asked in.
    request = replace(request, budgets=tuple(budget.at(gate.clock.now()) for budget in request.budgets))
    user = event.get("responded_by_user") or {}
    who = str(user.get("name") or user.get("id") or "").strip()
    why = str((event.get("params_input") or {}).get("why") or "no reason given")
    by = top_ups.Signature(
        who or "nobody", why if who else "not answered in time", gate.clock.now(), gate.task_key
    )
    if not who or event.get("chosen_options") != [request.approve]:
        top_ups.reject(gate_context.ledger(), list(request.budgets), request.spend, by)
        answer = f"{who} rejected" if who else "Within approvals.timeout, nobody answered"
        raise DexRefusal("not_allowed", f"{answer} the request for {request.amounts}. {request.refusal}")
    if not _may_approve(gate_context, request, str(user.get("id"))):
        top_ups.reject(gate_context.ledger(), list(request.budgets), request.spend, by)
        raise DexRefusal(
            "not_allowed",
            f"{who} approved {request.amounts}, but is not known to have that right. {request.who_may} If the API "
            f"server lacks airflow-dex's plugin or the ledger, list approvals.approvers by id. {request.refusal}",
        )
    added = top_ups.approve(gate_context.ledger(), list(request.budgets), request.spend, request.most, by)
    less = " and ".join(
        f"{budget.limit.show(budget.limit.measure(more)) if more else 'nothing'} to {budget.name}"
        for budget, more in added.items()
        if request.spend - more
    )
    shortage = less and (
        f"{who} approved {request.amounts}, but that added {less}, since other approvals have used up "
        f"approvals.limit ({request.most}). The task shares what they added"
    )
    log.info("dex: %s.", shortage or f"{who} approved {request.amounts}")
    return next((more for budget, more in added.items() if budget.name == OWN), Spend()), shortage


def _may_approve(gate_context: GateContext, request: Request, user_id: str) -> bool:
    """Whether a user may approve. The id decides, since users can choose their own display names."""
    if not request.needs_checking or user_id in request.approvers:
        return True
    return claims.is_claimed(gate_context.ledger().database, permit(gate_context.gate.task_key, user_id))


def _request(
    gate_context: GateContext, refusal: DexRefusal, holder: BudgetHolder, account: AccountContext
) -> Request | str:
    policy = account.policy
    if not policy.approvals.limit:
        return f"the policy allows none. Set approvals.limit in {policy.source}"
    shared = {status.budget.name: status for status in gate_context.gate.statuses(account)}
    cause = refusal.budget
    if not (cause and holder.warehouse) or (cause == OWN and (holder.budget or not holder.limit)):
        return "an approval cannot raise this limit"

    pricing, most = (
        account.snapshot(holder.warehouse, fresher_than=math.inf).pricing,
        policy.priced(policy.approvals.limit),
    )
    second = Spend.of(1, pricing.rate)
    resume = pricing.resume_cost().seconds + 2 * MARGIN * pricing.min_clusters
    budgets = [s.budget for name, s in shared.items() if name == cause or s.lacks(second * resume)]
    seconds = math.inf
    if cause == OWN and holder.limit:
        budgets.insert(0, Budget(OWN, holder.limit, f"try:{holder.id}"))
    elif holder.limit:
        # Enough to run up to its own budget. That stays the same from try to try, as Airflow's request does.
        seconds = resume + holder.limit.value / holder.limit.measure(second) * pricing.min_clusters
    for budget in budgets:
        left = most.value - most.measure(top_ups.approved(gate_context.ledger(), budget))
        seconds = min(seconds, left / most.measure(second))
    spend = second * int(seconds)
    covers = (s.lacks(second * resume) <= s.budget.limit.measure(spend) for s in shared.values())
    if int(seconds) < 1 or not all(covers):
        return f"what approvals.limit ({most}) leaves would not cover it"
    return Request(tuple(budgets), spend, most, refusal.message, policy.approvals.approvers)


def _show(ti: Any, request: Request) -> bool:
    """Show the request in Airflow. False if Airflow keeps an earlier request instead, as it does before 3.4."""
    from airflow.sdk.execution_time.comms import CreateHITLDetailPayload
    from airflow.sdk.execution_time.task_runner import SUPERVISOR_COMMS

    options = [request.approve, REJECT]
    as_text = re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", f"{request.refusal} {request.who_may}".strip())
    payload = CreateHITLDetailPayload(
        ti_id=ti.id,
        options=options,
        subject=f"Snowflake budget: {request.amounts}",
        body=f"{as_text}\n\nIf you approve, the task starts again from the top.",
        params={"why": _WHY},
        assigned_users=[],
    )
    shown = SUPERVISOR_COMMS.send(payload)
    return getattr(shown, "options", None) == options
