"""The most that open windows can still add to the bill."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_dex.billing.amounts import Spend
from airflow_dex.billing.levels import Level
from airflow_dex.billing.spans import clip, length, union
from airflow_dex.billing.timeline import Timeline
from airflow_dex.billing.warehouse import MINIMUM, Terms
from airflow_dex.billing.windows import Window


def hold(windows: Sequence[Window], terms: Terms, timeline: Timeline) -> Spend:
    """What these windows on one warehouse hold together: their union with its tail, less what is paid."""
    if not windows:
        return Spend()
    reach = union((window.opened, window.deadline + terms.tail) for window in windows)
    already_paid = timeline.firmly_paid()
    paid = sum(length(clip(already_paid, *span)) for span in reach)
    unpaid = length(reach) - paid

    # Each window may start a cycle of its own, which lasts a tail at least but is billed a minute.
    shortfall = max(0.0, MINIMUM - terms.tail)
    resumes = sum(window.may_wake for window in windows)
    if shortfall and resumes == len(windows):
        unpaid = max(resumes * MINIMUM, unpaid + (resumes - 1) * shortfall)
    else:
        unpaid += resumes * shortfall

    most = Level(0, terms.rate, terms.clusters).per_second
    added = most - timeline.expected_levels[-1].per_second
    if added.credits <= 0:
        return most * unpaid
    # More clusters or a larger size re-price the paid seconds, and have a minimum of their own.
    return most * unpaid + Spend(max(0.0, added.seconds), added.credits) * (paid + shortfall)
