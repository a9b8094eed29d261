"""What goes into the ledger and comes out of it. None of it holds SQL, a row value or a server's words."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.budgets import Work
from airflow_dex.billing.windows import Usage, Window
from airflow_dex.estimator.estimate import Estimate, Sample

Kind = Literal["settlement", "expiry", "correction", "refusal", "top_up", "approval"]
Status = Literal["success", "failed", "killed", "stopped", "refused", "unknown"]


@dataclass(frozen=True)
class Settlement:
    """A window's true account. Delivering it twice changes nothing."""

    window: Window
    usage: Usage = field(default_factory=Usage)
    status: Status = "success"
    code: str = ""
    statement_seconds: float = 0.0
    estimate: Estimate = field(default_factory=Estimate)
    samples: tuple[Sample, ...] = ()
    detail: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """A row of the ledger. It counts in the periods that hold `opened_at`."""

    kind: Kind
    status: Status
    work: Work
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
        row = {**vars(self), **vars(self.work), "billed_seconds": self.spend.seconds}
        row |= {"credits": self.spend.credits, "estimated_seconds": self.estimate.seconds}
        row["estimate_quality"] = self.estimate.quality
        del row["work"], row["spend"], row["estimate"]
        return row
