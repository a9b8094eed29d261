"""Refusals as Airflow must see them, to retry a task, fail it for good, or skip it."""

from __future__ import annotations

from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_dex.exceptions import DexRefusal

SKIPPABLE = frozenset({"budget_spent", "budget_too_small", "estimate_over_budget"})


class FinalRefusal(DexRefusal, AirflowFailException):
    """Fails the task without retries."""


class SkippedRefusal(DexRefusal, AirflowSkipException):
    """Skips the task."""


def for_airflow(refusal: DexRefusal, *, may_skip: bool = False) -> DexRefusal:
    if refusal.retryable or isinstance(refusal, (FinalRefusal, SkippedRefusal)):
        return refusal
    kind = SkippedRefusal if may_skip and refusal.code in SKIPPABLE else FinalRefusal
    return kind(*refusal.args)
