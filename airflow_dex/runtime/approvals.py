"""`on_refusal="ask"`: parks the task on an Airflow approval for a stated amount, and acts on the answer."""

from __future__ import annotations

import logging
import math
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk.exceptions import TaskAwaitingInput
from msgspec import json

from airflow_dex.billing.amounts import Amount, Spend
from airflow_dex.billing.budgets import Budget
from airflow_dex.billing.warehouse import MINIMUM
from airflow_dex.exceptions import DexRefusal
from airflow_dex.gate.link import Link
from airflow_dex.gate.margins import MARGIN
from airflow_dex.gate.refusals import OWN
from airflow_dex.gate.tab import Tab
from airflow_dex.ledger import top_ups
from airflow_dex.runtime.options import RESUME

if TYPE_CHECKING:
    from airflow_dex.runtime.task import TaskJob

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
    """Every one that is short. Airflow shows one request for a task, so it cannot ask for them in turn."""
    spend: Spend
    most: Amount
    refusal: str

    @property
    def terms(self) -> str:
        """An answer is bound to these words, which are on the button."""
        return " and ".join(
            f"{b.limit.show(b.limit.measure(self.spend))} for {'this task' if b.name == OWN else b.name}"
            for b in self.budgets
        )

    @property
    def approve(self) -> str:
        return f"Approve {self.terms}"


def ask(job: TaskJob, refusal: DexRefusal, tab: Tab, link: Link) -> DexRefusal:
    """Raises TaskAwaitingInput; or returns the refusal, with the reason why nobody can be asked."""
    request = _request(job, refusal, tab, link)
    if isinstance(request, Request) and _show(job.ti, request):
        timeout = timedelta(seconds=link.policy.approvals.timeout)
        kwargs = {"request": json.encode(request).decode()}
        raise TaskAwaitingInput(method_name=RESUME, kwargs=kwargs, timeout=timeout)
    stale = "Airflow would show this task's earlier request, which was for another amount"
    return not_asked(refusal, stale if isinstance(request, Request) else request)


def not_asked(refusal: DexRefusal, why: str) -> DexRefusal:
    return refusal.adding(f"{NOT_ASKED}: {why}.")


def act_on(job: TaskJob, event: dict[str, Any], written: str) -> None:
    """Records the answer, and raises the budgets or a refusal."""
    request, gate = json.decode(written, type=Request), job.gate
    who = (event.get("responded_by_user") or {}).get("name")
    why = str((event.get("params_input") or {}).get("why") or "no reason given")
    by = top_ups.Signature(
        who or "nobody", why if who else "not answered in time", gate.clock.now(), gate.work
    )
    if not who or event.get("chosen_options") != [request.approve]:
        top_ups.reject(gate.desk.ledger(), list(request.budgets), request.spend, by)
        answer = f"{who} rejected" if who else "Within approvals.timeout, nobody answered"
        raise DexRefusal("not_allowed", f"{answer} the request for {request.terms}. {request.refusal}")
    top_ups.approve(gate.desk.ledger(), list(request.budgets), request.spend, request.most, by)
    log.info("dex: %s approved %s.", who, request.terms)
    if any(budget.name == OWN for budget in request.budgets):
        job.approved = request.spend


def _request(job: TaskJob, refusal: DexRefusal, tab: Tab, link: Link) -> Request | str:
    policy = link.policy
    if not policy.approvals.limit:
        return f"the policy allows none. Set approvals.limit in {policy.source}"
    shared = {name: standing for name, standing in tab.standings.items() if name != OWN}
    cause = refusal.budget
    if not (cause and tab.warehouse) or (cause == OWN and (tab.budget or not tab.limit)):
        return "an approval cannot raise this limit"

    terms, most = (
        link.sight(tab.warehouse, fresher_than=math.inf).terms,
        policy.priced(policy.approvals.limit),
    )
    second = Spend.of(1, terms.rate)
    resume = (max(MINIMUM, terms.tail) + 2 * MARGIN) * terms.clusters
    budgets = [
        s.budget
        for name, s in shared.items()
        if name == cause or s.left < s.budget.limit.measure(second * resume)
    ]
    seconds = math.inf
    if cause == OWN and tab.limit:
        budgets.insert(0, Budget(OWN, tab.limit, f"try:{tab.id}"))
    elif tab.limit:
        # Enough to run up to its own budget. That stays the same from try to try, as Airflow's request does.
        seconds = resume + tab.limit.value / tab.limit.measure(second) * terms.clusters
    for budget in budgets:
        left = most.value - most.measure(top_ups.approved(job.gate.desk.ledger(), budget))
        seconds = min(seconds, left / most.measure(second))
    spend = second * int(seconds)
    covers = (s.left + s.budget.limit.measure(spend - second * resume) >= 0 for s in shared.values())
    if int(seconds) < 1 or not all(covers):
        return f"what approvals.limit ({most}) leaves would not cover it"
    return Request(tuple(budgets), spend, most, refusal.message)


def _show(ti: Any, request: Request) -> bool:
    """False if Airflow keeps an earlier request in its place, as it does before 3.4."""
    from airflow.sdk.execution_time.comms import CreateHITLDetailPayload
    from airflow.sdk.execution_time.task_runner import SUPERVISOR_COMMS

    options = [request.approve, REJECT]
    as_text = re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", request.refusal)
    payload = CreateHITLDetailPayload(
        ti_id=ti.id,
        options=options,
        subject=f"Snowflake budget: {request.terms}",
        body=f"{as_text}\n\nIf you approve, the task starts again from the top.",
        params={"why": _WHY},
        assigned_users=[],
    )
    shown = SUPERVISOR_COMMS.send(payload)
    return getattr(shown, "options", None) == options
