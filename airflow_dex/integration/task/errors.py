"""Refusals as Airflow must see them, to retry a task, fail it for good, or skip it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from airflow.providers.common.compat.sdk import AirflowFailException, AirflowSkipException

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


@contextmanager
def unwrapping() -> Iterator[None]:
    """Raise a refusal that pandas has wrapped in its own error, which Airflow would retry."""
    try:
        yield
    except Exception as error:
        if isinstance(error.__cause__, DexRefusal):
            raise error.__cause__ from None
        raise
