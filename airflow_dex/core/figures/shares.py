"""The fair shares of one day's bill."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from operator import add, attrgetter
from typing import Any

from airflow_dex.core.figures.stretches import Share, stretches
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger.schema import SHARE_FIGURES, SHARE_KEYS

Sums = dict[tuple[str, ...], tuple[float, ...]]
"""The SHARE_FIGURES of each group."""

_Try = tuple[object, ...]

_RUN = ("dag_key", "task_id", "model", "run_id", "map_index")
_run_of, _try_of = attrgetter(*_RUN), attrgetter(*_RUN, "try_number")
_group_of = attrgetter("dag_key", *SHARE_KEYS[1:])


def shares_of(uses: Sequence[Use]) -> Sums:
    """Return the fair shares by SHARE_KEYS. The shares add up to what these windows were charged.

    A stretch's dollars are shared out as its credits are, so tasks with different prices get their mean there.
    """
    groups: dict[tuple[Any, ...], list[Use]] = defaultdict(list)
    for use in uses:
        groups[_group_of(use)].append(use)
    numbers = {use.window_id: number for number, its in enumerate(groups.values()) for use in its}
    shares, priced = [Share() for _ in groups], [[0.0, 0.0] for _ in groups]
    for stretch in stretches(uses, lambda use: numbers[use.window_id]):
        for number, share in stretch.shares().items():
            shares[number].add(share)
            part = (share.busy_credits + share.idle_credits) / stretch.credits if stretch.credits else 0
            priced[number][0] += part * stretch.priced_credits
            priced[number][1] += part * stretch.priced_dollars
    sums, counted = no_sums(), (set[_Try](), set[_Try](), set[_Try]())
    for (key, its), share, money in zip(groups.items(), shares, priced, strict=True):
        sums[key] = _figures(its, share, money, *counted)
    return sums


def _figures(
    its: Sequence[Use],
    share: Share,
    priced: Sequence[float],
    runs: set[_Try],
    tries: set[_Try],
    with_bytes: set[_Try],
) -> tuple[float, ...]:
    """Sum one group. The sets have what is counted already, since a try's windows may be in several groups."""
    charged = ran = estimated = ran_estimated = scanned = 0.0
    counted = len(runs), len(tries), len(with_bytes)
    for use in its:
        charged += use.credits
        ran += use.statement_seconds
        if use.estimated_seconds is not None:
            estimated += use.estimated_seconds
            ran_estimated += use.statement_seconds
        runs.add(_run_of(use))
        tries.add(attempt := _try_of(use))
        if use.bytes:
            scanned += use.bytes
            with_bytes.add(attempt)
    return (
        *(share.busy_seconds, share.busy_credits, share.idle_seconds, share.idle_credits),
        *(charged, ran, estimated, ran_estimated, *priced),
        *(len(runs) - counted[0], len(tries) - counted[1], scanned, len(with_bytes) - counted[2]),
    )


def no_sums() -> Sums:
    return defaultdict(lambda: (0.0,) * len(SHARE_FIGURES))


def add_to(sums: Sums, key: tuple[str, ...], figures: Sequence[float]) -> None:
    sums[key] = tuple(map(add, sums[key], figures) if key in sums else figures)
