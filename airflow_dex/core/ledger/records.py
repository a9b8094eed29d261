"""What goes into the ledger and comes out of it. None of it holds SQL, a row value or a server's words."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from airflow_dex.core.billing.amounts import Spend
from airflow_dex.core.billing.budgets import TaskKey, split_key
from airflow_dex.core.billing.windows import Window, WindowUsage
from airflow_dex.core.estimator import Estimate, Sample

Kind = Literal["settlement", "expiry", "correction", "refusal", "top_up", "approval", "switch"]
Status = Literal["success", "failed", "killed", "stopped", "refused", "unknown"]

Expiry = Literal["deadline_passed", "left_running", "seen_ended", "retried", "cancelled", "released"]
"""Why a window was charged without its task's settlement."""

ENDED_BY_OTHERS = ("retried", "cancelled", "released")
"""The expiries after which the window's own worker must stop, should it still be alive."""

NeedKind = Literal[
    "labels",
    "warehouse",
    "usual_warehouse",
    "source",
    "outside_spend",
    "write",
    "waits",
    "budget",
    "objection",
]
Needed = tuple[NeedKind, str]
"""One thing that a task needed of its policy. `needs.py` says what each kind holds."""

LATE, REVIVED = "late_settlement", "revived"
"""The codes of the corrections that a task itself makes to its window, once others have ended it."""

MIDNIGHT = "midnight"
"""The code of the settlement for a window's time before midnight in UTC or a budget's zone. The window stays open."""


_OF_TASK = ("run_id", "task_id", "map_index", "try_number", "node", "own_total")
_IN_DETAIL = ("policy", "stamp", "price")


@dataclass(frozen=True)
class Settlement:
    """What a window really used. Delivering it twice changes nothing."""

    window: Window
    usage: WindowUsage = field(default_factory=WindowUsage)
    status: Status = "success"
    code: str = ""
    statement_seconds: float = 0.0
    estimate: Estimate = field(default_factory=Estimate)
    samples: tuple[Sample, ...] = ()
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A row of the ledger, which counts in the periods that hold `opened_at`."""

    kind: Kind
    status: Status
    task_key: TaskKey
    opened_at: float
    recorded_at: float
    account: str = ""
    warehouse: str = ""
    window_id: str = ""
    code: str = ""
    """A refusal's code, or a correction's reason."""
    spend: Spend = field(default_factory=Spend)
    reserved_seconds: float = 0.0
    statement_seconds: float = 0.0
    estimate: Estimate = field(default_factory=Estimate)
    detail: dict[str, Any] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        key = self.task_key
        row = {
            **vars(self),
            **{name: getattr(key, name) for name in _OF_TASK},
            "billed_seconds": self.spend.seconds,
        }
        row |= {"credits": self.spend.credits, "estimated_seconds": self.estimate.seconds}
        row["estimate_quality"] = self.estimate.quality
        row["dag_id"] = key.dag_key
        of_key = {name: value for name in _IN_DETAIL if (value := getattr(key, name))}
        row["detail"] = json.dumps(self.detail | of_key)
        del row["task_key"], row["spend"], row["estimate"]
        return row


def task_key_of(row: Mapping[str, Any]) -> TaskKey:
    """Return the task key of a stored entry."""
    deployment, dag_id = split_key(row["dag_id"])
    return TaskKey(
        dag_id,
        **{name: row[name] for name in _OF_TASK},
        deployment=deployment,
        **{name: row["detail"][name] for name in _IN_DETAIL if name in row["detail"]},
    )
