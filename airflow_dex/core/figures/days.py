"""Keeps the shares and savings of each past UTC day in the ledger, so that a page reads only today's entries.

A day is summed by the first task or reader that finds it missing, and again once a later entry counts in it.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

from sqlalchemy import ColumnElement, Connection, bindparam, func, literal, select

from airflow_dex.core.figures import uses
from airflow_dex.core.figures.savings import savings_of
from airflow_dex.core.figures.shares import add_to, no_sums, shares_of
from airflow_dex.core.figures.uses import Use
from airflow_dex.core.ledger.batch import Batch, as_json, replacing
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.ledger.schema import (
    DAGS_OF_DAY,
    SHARE_FIGURES,
    SHARE_KEYS,
    TASKS_OF_DAY,
    TASKS_OF_WEEK,
    claims,
    days,
    entries,
    shares,
)
from airflow_dex.exceptions import DexRefusal

log = logging.getLogger(__name__)

DAY = 86400

_UP_TO, _SUMMED_ON = "summed_up_to", "summed_on"
"""Claims: the last entry that the kept days take account of, and the last day on which a task summed any."""

_LOOKS_BACK, _DAYS_FOR_A_TASK = 100, 3

_COLUMNS = ("level", "day", *SHARE_KEYS, *SHARE_FIGURES)
_CLAIMED_AT = select(claims.c.at).where(claims.c.key == bindparam("key"))
_DELETE_SHARES = shares.delete().where(shares.c.level == bindparam("level"), shares.c.day == bindparam("day"))
_SUM_WEEK = shares.insert().from_select(
    _COLUMNS,
    select(
        literal(TASKS_OF_WEEK),
        bindparam("first_day"),
        *shares.c[SHARE_KEYS],
        *(func.sum(shares.c[name]) for name in SHARE_FIGURES),
    )
    .where(shares.c.level == TASKS_OF_DAY, shares.c.day.in_(bindparam("days")))
    .group_by(*shares.c[SHARE_KEYS]),
)


def week_of(day: int) -> range:
    return range(day // 7 * 7, day // 7 * 7 + 7)


def by_day(found: Iterable[Use]) -> Iterator[tuple[int, list[Use]]]:
    return ((day, list(its)) for day, its in groupby(found, lambda use: int(use.opened // DAY)))


def up_to_date(database: Database, wanted: range, most: int | None = None) -> set[int]:
    """Return which of these past days have stored sums. Missing days are summed first, if the ledger may be written."""
    with database.reading() as connection:
        if not (database.is_recent and wanted):
            return set()
        last_id = connection.scalar(select(func.max(entries.c.id))) or 0
        stale = set(connection.scalars(select(days.c.day).where(_is_stale(connection, last_id))))
        stored = select(days.c.day).where(days.c.day >= wanted.start, days.c.day < wanted.stop)
        kept = set(connection.scalars(stored)) - stale
    try:
        for day, its in islice(_missing(database, wanted, kept), most if database.is_current else 0):
            if not _keep(database, day, its, last_id):
                break
            kept.add(day)
    except DexRefusal as error:
        log.info("Past days are summed anew each time, since their sums cannot be kept: %s", error)
    return kept


def gaps(since: float, until: float, kept: Iterable[int]) -> Iterator[tuple[float, float]]:
    """Yield the parts of a span that lie outside these days."""
    for day in sorted(kept):
        if since < day * DAY:
            yield since, day * DAY
        since = (day + 1) * DAY
    if since < until:
        yield since, until


def is_first_today(batch: Batch, now: float) -> bool:
    """True for one caller a day, which then calls `catch_up`."""
    today = now // DAY
    if any(at >= today for (at,) in batch.read(_CLAIMED_AT, key=_SUMMED_ON)):
        return False
    batch.insert(claims, {"key": _SUMMED_ON, "at": today}, on_conflict=replacing("at"))
    return True


def catch_up(database: Database, now: float) -> None:
    today = int(now // DAY)
    up_to_date(database, range(today - _LOOKS_BACK, today), _DAYS_FOR_A_TASK)


def make_final(database: Database, before: float) -> None:
    """Store the sums of the days before this time for good, so that their entries can be pruned."""
    last = math.ceil(before / DAY)
    with database.summing():
        pass  # Only a write migrates, and an older ledger keeps no days.
    if any(_missing(database, range(last), up_to_date(database, range(last)))):
        raise DexRefusal(
            "ledger_unreachable",
            "The sums of the past days could not be stored, so nothing was pruned. Retry.",
        )
    with database.summing() as batch:
        batch.write(days.update().where(days.c.day < last).values(is_final=True))


def _is_stale(connection: Connection, last_id: int) -> ColumnElement[bool]:
    """Whether entries have been booked in a kept day since."""
    up_to = connection.scalar(select(claims.c.at).where(claims.c.key == _UP_TO))
    since = last_id if up_to is None else int(up_to)
    booked = select(func.floor(entries.c.opened_at / DAY)).where(
        entries.c.id > since, entries.c.id <= last_id
    )
    return days.c.day.in_(booked) & ~days.c.is_final


def _missing(database: Database, wanted: range, kept: set[int]) -> Iterator[tuple[int, list[Use]]]:
    for start, end in gaps(wanted.start * DAY, wanted.stop * DAY, kept):
        yield from _days_between(database, start, end)


def _days_between(database: Database, start: float, end: float) -> Iterator[tuple[int, list[Use]]]:
    """Yield each day's windows. Each day is read by itself, so that no read is open while the day is written."""
    while start < end:
        with database.reading() as connection:
            first = connection.scalar(
                select(func.min(entries.c.opened_at)).where(entries.c.opened_at >= start)
            )
        if first is None or first >= end:
            return
        day = int(first // DAY)
        start = (day + 1) * DAY
        yield day, list(uses.read(database, day * DAY, start))


def _keep(database: Database, day: int, its: Sequence[Use], last_id: int) -> bool:
    """Store one day's sums. Return False if somebody who has seen later entries was quicker."""
    by_task, by_dag, savings = shares_of(its), no_sums(), as_json(savings_of(its))
    for (dag_id, _, _, warehouse, account, _), figures in by_task.items():
        add_to(by_dag, (dag_id, "", "", warehouse, account, ""), figures)
    week = week_of(day)
    rows = [
        dict(zip(_COLUMNS, (level, day, *key, *figures), strict=True))
        for level, sums in ((DAGS_OF_DAY, by_dag), (TASKS_OF_DAY, by_task))
        for key, figures in sums.items()
    ]
    with database.summing() as batch:
        if any(at > last_id for (at,) in batch.read(_CLAIMED_AT, key=_UP_TO)):
            return False
        batch.connection.execute(
            days.delete().where((days.c.day == day) | _is_stale(batch.connection, last_id))
        )
        batch.insert(claims, {"key": _UP_TO, "at": last_id}, on_conflict=replacing("at"))
        for level, first in ((DAGS_OF_DAY, day), (TASKS_OF_DAY, day), (TASKS_OF_WEEK, week.start)):
            batch.write(_DELETE_SHARES, level=level, day=first)
        batch.insert(days, {"day": day, "is_final": False, "savings": savings})
        batch.insert(shares, *rows)
        batch.write(_SUM_WEEK, first_day=week.start, days=list(week))
    return True
