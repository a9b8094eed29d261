"""One look of a task that waits for budget: prices its usual work, and takes its turn in the line.

It needs the policy and the ledger, and no login.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, TaskKey
from airflow_dex.core.billing.line import Obstacle, Waiter, turn_of
from airflow_dex.core.billing.warehouse import MINIMUM, Pricing
from airflow_dex.core.billing.windows import LEASE
from airflow_dex.core.gate import refusals
from airflow_dex.core.ledger import past_tries, waiters
from airflow_dex.core.ledger.past_tries import PastTry
from airflow_dex.core.policy.model import Policy
from airflow_dex.core.policy.shared import shared_budgets

if TYPE_CHECKING:
    from airflow_dex.core.ledger.ledger import Ledger
    from airflow_dex.core.ledger.transaction import LedgerTransaction

SOON = 30.0
"""The next task in line looks again this soon, since the warehouse idles meanwhile. The second takes twice as long."""

_TRIES, _ASKED_ABOUT = 10, 5
_MARGIN, _START_UP = 1.05, 30.0
"""A released task may run that much longer than usual, and may take so many seconds to send its first statement."""

_LATE = 600.0
"""A task loses its place if it is this late for a look, or once released, has had no window open for this long."""

_PAST_RESET = 5.0
"""A worker's clock may be ahead of Snowflake's, which the periods go by."""

_NEVER_SEEN = Pricing(1, MINIMUM)


@dataclass(frozen=True)
class Look:
    policy: Policy
    task_key: TaskKey
    since: float
    """When the task first looked."""
    own_budget: Amount | None
    warehouse: str | None = None
    """The warehouse on which the task seems to run, for as long as it has no history."""
    may_reuse: bool = False
    has_ended: Callable[[TaskKey], bool | None] = lambda task_key: None
    """Asks Airflow about another task in line."""

    def take(self, ledger: Ledger, every: Sequence[Budget], now: float) -> tuple[Waiter, Obstacle | None]:
        """Release the task, or say what it waits for. `every` budget of the deployment bears on the others in line."""
        task_key = replace(self.task_key, stamp=self.policy.stamp)
        own = [budget for budget in shared_budgets(self.policy, task_key, now) if budget.period]
        budgets = list({budget.name: budget for budget in (*every, *own)}.values())
        tries = past_tries.latest(ledger.database, task_key)
        skips_line = self.may_reuse and self._may_all_be_reused(ledger, tries, now)
        self._drop_ended(ledger, now)
        with ledger.transaction(now, budgets) as transaction:
            transaction.expire_overdue()
            others = [
                each
                for each in _still_there(transaction)
                if each.task_key.deployment == task_key.deployment
                and each.task_key.instance != task_key.instance
            ]
            waiter = Waiter(task_key, self.since, tuple(budget.name for budget in own), Spend())
            waiter = self._priced(waiter, own, transaction, _finished(tries, task_key, others))
            statuses = {each.budget.name: each for each in ledger.statuses_in(transaction, budgets)}
            turn = waiter if skips_line else turn_of(waiter, others, statuses)
            if isinstance(turn, Waiter):
                waiter, obstacle = replace(turn, is_released=True, expires=now + _LATE), None
            else:
                waiter, obstacle = self._waiting(waiter, turn, now), turn
            waiters.put(transaction.batch, waiter)
        return waiter, obstacle

    def _drop_ended(self, ledger: Ledger, now: float) -> None:
        """A task that is marked while it waits runs no callback, and only misses its next look."""
        line = waiters.read(ledger.database, self.task_key.deployment)
        late = (each for each in line if each.since < self.since and each.is_overdue(now))
        for each in islice(late, _ASKED_ABOUT):
            if self.has_ended(each.task_key):
                waiters.leave(ledger.database, each.task_key)

    def _may_all_be_reused(self, ledger: Ledger, tries: Sequence[PastTry], now: float) -> bool:
        """Only the task's own code can tell. So it must have reused before, or have had no chance to yet."""
        is_second_run = len(tries) == 1 and self.policy.labels.run_type != "backfill"
        return is_second_run or past_tries.has_reused(ledger.database, self.task_key, now)

    def _waiting(self, waiter: Waiter, obstacle: Obstacle, now: float) -> Waiter:
        every, resets = max(1.0, self.policy.waiting.every), obstacle.status.budget.resets or now
        pause = min(every, SOON * (1 + obstacle.ahead))
        next_look = min(now + pause, resets + _PAST_RESET, self.since + self.policy.waiting.timeout)
        words = refusals.waiting_for(waiter, obstacle)
        return replace(waiter, waits_for=words, next_look=next_look, expires=next_look + _LATE)

    def _priced(
        self, waiter: Waiter, own: list[Budget], ledger: LedgerTransaction, tries: list[PastTry]
    ) -> Waiter:
        telling = [each for each in tries if each.stays and (each.was_killed or not each.has_failed)][:_TRIES]
        if costs := sorted(
            (self._cost_of(each, own, ledger) for each in telling), key=lambda each: each.credits
        ):
            return replace(waiter, cost=costs[-1 - len(costs) // _TRIES])  # One in ten may be an outlier.
        seen, listed, most = ledger.pricings(), self.policy.snowflake, None
        pricing = seen.get(tries[0].warehouse if tries else self.warehouse or listed.warehouse or "")
        if pricing and self.own_budget:
            usable = [pricing, *(each for name, each in seen.items() if listed.lists(name))]
            most = max(
                (each.resume_cost(self._most_seconds(each)) for each in usable), key=lambda each: each.credits
            )
        cost, least = ((pricing or _NEVER_SEEN).resume_cost(each) for each in (LEASE, refusals.MARGIN))
        is_too_much = any(each.limit.measure(cost) > each.after_reset for each in own)
        return replace(waiter, cost=least if is_too_much else cost, has_history=False, most=most)

    def _cost_of(self, past: PastTry, own: list[Budget], ledger: LedgerTransaction) -> Spend:
        """What a try would cost if it ran again now. One that was killed needed more than it got."""
        cost = Spend()
        for stay in past.stays:
            timeline = ledger.read_timeline(stay.place)
            pricing = timeline.latest.pricing if timeline.latest else _NEVER_SEEN
            seconds = stay.seconds(pricing.tail)
            if past.was_killed:
                seconds = max(seconds, min(2 * seconds, self._most_seconds(pricing)))
            paid_until = max((end for _, end in timeline.paid_for(*own)), default=0.0)
            paid = max(0.0, min(pricing.tail, paid_until - ledger.now - _START_UP))
            cost += pricing.resume_cost(seconds * _MARGIN + refusals.MARGIN) - pricing.per_second * paid
        return cost

    def _most_seconds(self, pricing: Pricing) -> float:
        own = self.own_budget
        return own.value / own.measure(Spend.of(1, pricing.rate)) if own else float("inf")


def _still_there(transaction: LedgerTransaction) -> Iterator[Waiter]:
    """The tasks in line. Those that are heard of no more are taken out."""
    now = transaction.now
    running = {each.run_total for each in transaction.windows.outlines if not each.has_lapsed(now)}
    for waiter in waiters.in_line(transaction.batch):
        if waiter.is_released and waiter.task_key.run_total in running:
            if waiter.expires < now + _LATE / 2:
                waiters.put(transaction.batch, replace(waiter, expires=now + _LATE))
        elif waiter.expires < now:
            waiters.remove(transaction.batch, waiter.task_key)
            continue
        yield waiter


def _finished(tries: list[PastTry], task_key: TaskKey, others: Sequence[Waiter]) -> list[PastTry]:
    """A try that is still running has settled only a part of its work."""
    keys = (each.task_key for each in others if each.is_released)
    running = {
        (k.run_id, k.map_index) for k in keys if (k.dag_id, k.task_id) == (task_key.dag_id, task_key.task_id)
    }
    return [each for each in tries if (each.run_id, each.map_index) not in running]
