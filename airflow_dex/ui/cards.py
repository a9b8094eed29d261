"""A card for each task of a run that a refusal holds up, with what would get it going."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.figures.bill import Row
from airflow_dex.core.gate.refusals import split_fix
from airflow_dex.core.ledger.top_ups import is_approved, more_time_for

Instance = tuple[str, int]
"""A task's id and its map index."""

States = Mapping[Instance, tuple[str | None, int]]
"""Airflow's state and try number of each task of a run."""

Stage = Literal["stuck", "skipped", "asking", "retrying", "ending", "running"]

_STAGES: dict[str | None, Stage] = {
    "failed": "stuck",
    "skipped": "skipped",
    "awaiting_input": "asking",
    "up_for_retry": "retrying",
}
_OVER = ("success", "removed", "upstream_failed")
_NOT_STARTED = (None, "scheduled", "queued", "up_for_reschedule")


@dataclass
class Card:
    task_key: TaskKey
    """The key of the try that was refused."""
    stage: Stage
    refusal: Row
    """The try's first refusal, or its last if that is the answer to a request for approval."""
    budget: str | None
    bill: Spend | None = None
    """What starting again would cost. None where more budget is no help, or the ledger does not say."""
    more_time: Spend = field(default_factory=Spend)
    """What the task's own budget lacks."""
    given_time: Spend = field(default_factory=Spend)
    """What has been added to the own budget of the task's next try."""
    has_restarted: bool = False
    clears: list[Instance] = field(default_factory=list)
    producer: str = ""
    """The failed producer of the task's WATCHER group. A producer cannot run again, and would leave the run failed."""

    @property
    def can_be_cleared(self) -> bool:
        return self.stage in ("stuck", "skipped")

    @property
    def may_withdraw_time(self) -> bool:
        return bool(self.given_time) and not self.has_restarted

    @property
    def words(self) -> tuple[str, str]:
        """The refusal's message and, apart from it, how to change the policy. Only the form names a top-up's amount."""
        message = self.refusal["detail"].get("message", "")
        return split_fix(message) if self.can_be_cleared else (message, "")

    @property
    def time(self) -> str:
        return Amount(0).written(self.more_time.seconds)


def shown_by(entry: Row) -> Instance:
    """Return the task instance that shows an entry. A WATCHER's producer records its consumers' refusals."""
    if task_id := entry["detail"].get("shown_by"):
        return task_id, -1
    return entry["task_id"], entry["map_index"]


def cards_for(run: TaskKey, of_run: Iterable[Row], states: States) -> list[Card]:
    """Build a run's cards. `of_run` are the run's entries, oldest first."""
    by_instance: dict[Instance, list[Row]] = defaultdict(list)
    for entry in of_run:
        by_instance[shown_by(entry)].append(entry)
    found = (_card(run, instance, its, states) for instance, its in by_instance.items() if instance in states)
    return sorted(filter(None, found), key=lambda card: (not card.can_be_cleared, card.refusal["id"]))


def _card(run: TaskKey, instance: Instance, its: list[Row], states: States) -> Card | None:
    state, present_try = states[instance]
    refusals = [entry for entry in its if (entry["kind"], entry["status"]) == ("refusal", "refused")]
    if not refusals or state in _OVER:
        return None
    refused_try, stage = refusals[-1]["try_number"], _STAGES.get(state, "running")
    if present_try > refused_try + (1 if stage in ("running", "retrying") else 0):
        return None  # A later try has ended otherwise.
    if state == "running" and present_try == refused_try:
        stage = "ending"
    refusals = [entry for entry in refusals if entry["try_number"] == refused_try]
    approvals = [entry["id"] for entry in its if is_approved(entry)]
    if not (refusals := [entry for entry in refusals if entry["id"] > max(approvals, default=0)]):
        return None
    last, causes = refusals[-1], [entry for entry in refusals if entry["detail"].get("budget")]
    task_key = replace(run, task_id=instance[0], map_index=instance[1], try_number=refused_try)
    shown = last if last["code"] == "not_allowed" else next(iter(causes), last)
    card = Card(task_key, stage, shown, causes[0]["detail"]["budget"] if causes else None)
    for detail in (entry["detail"] for entry in refusals if entry["detail"].get("shortfall")):
        bill, lacks = Spend(*detail["shortfall"][:2]), Spend(*detail["shortfall"][2:])
        card.bill = bill + (card.bill or Spend())
        card.more_time = max(card.more_time, lacks, key=lambda spend: spend.seconds)
    if card.more_time:  # What the refused try had been given was for that try alone.
        card.more_time += more_time_for(refused_try, its)
    card.given_time = more_time_for(refused_try + 1, its)
    card.has_restarted = present_try > refused_try and state not in _NOT_STARTED
    if card.given_time.seconds >= card.more_time.seconds:
        card.more_time = Spend()
    card.clears = [instance]
    if "shown_by" in last["detail"] and states.get((last["task_id"], -1), ("", 0))[0] == "failed":
        card.producer = last["task_id"]
    if card.producer == instance[0]:  # As for a refused hook. Its consumers can build their own nodes.
        group = card.producer[: card.producer.rfind(".") + 1]
        failed = (other for other, (state, _) in states.items() if state == "failed" and other != instance)
        card.clears, card.more_time = [other for other in failed if other[0].startswith(group)], Spend()
    return card if card.clears else None
