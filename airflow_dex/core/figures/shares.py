"""The fair shares of one day's bill."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from operator import add, attrgetter

from airflow_dex.core.figures.stretches import stretches
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger.schema import SHARE_FIGURES, SHARE_KEYS

Sums = dict[tuple[str, ...], list[float]]
"""The SHARE_FIGURES of each group."""

_key_of = attrgetter("dag_key", *SHARE_KEYS[1:])
_instance_of = attrgetter("dag_key", "task_id", "model", "run_id", "map_index")


def shares_of(uses: Sequence[Use]) -> Sums:
    """By SHARE_KEYS. They add up to what these windows were charged."""
    sums = no_sums()
    for stretch in stretches(uses, lambda use: (_key_of(use), use.price)):
        for (key, price), share in stretch.shares().items():
            row, credits = sums[key], share.busy_credits + share.idle_credits
            row[0] += share.busy_seconds
            row[1] += share.busy_credits
            row[2] += share.idle_seconds
            row[3] += share.idle_credits
            row[8] += credits if price else 0
            row[9] += credits * price
    runs, tries, with_bytes = set(), set(), set()
    for use in uses:
        row = sums[_key_of(use)]
        row[4] += use.credits
        row[5] += use.statement_seconds
        if use.estimated_seconds is not None:
            row[6] += use.estimated_seconds
            row[7] += use.statement_seconds
        attempt = (run := _instance_of(use)), use.try_number
        row[10] += run not in runs
        row[11] += attempt not in tries
        runs.add(run)
        tries.add(attempt)
        if use.bytes:
            row[12] += use.bytes
            row[13] += attempt not in with_bytes
            with_bytes.add(attempt)
    return sums


def no_sums() -> Sums:
    return defaultdict(lambda: [0.0] * len(SHARE_FIGURES))


def add_to(sums: Sums, key: tuple[str, ...], figures: Sequence[float]) -> None:
    sums[key] = list(map(add, sums[key], figures))
