"""Plays statements of the past through a warehouse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_dex.sandbox.warehouses.settings import Settings, Timing
from airflow_dex.sandbox.warehouses.warehouse import Warehouse


class Work(NamedTuple):
    start: float
    end: float
    settings: Settings


def replay(name: str, work: Sequence[Work], timing: Timing) -> Warehouse:
    starts = [(each.start, False, number) for number, each in enumerate(work)]
    moments = sorted(starts + [(each.end, True, number) for number, each in enumerate(work)])
    warehouse = Warehouse(name, work[moments[0][2]].settings, replace(timing, resume=0), moments[0][0])
    for now, ending, number in moments:
        if ending:
            warehouse.finish(str(number), now)
            for queued in list(warehouse.queued):
                warehouse.start(queued, now)
            continue
        if work[number].settings != warehouse.settings:
            warehouse.alter(work[number].settings, now)
        warehouse.start(str(number), now)
    return warehouse
