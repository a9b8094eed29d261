"""A model's result, from its SQL, today's counts and its earlier ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from airflow_dex.guard import Name, display
from airflow_dex.tools.dbt.verify.counting import Counts, count_sql
from airflow_dex.tools.dbt.verify.earlier import Count
from airflow_dex.tools.dbt.verify.joins import Joins
from airflow_dex.tools.dbt.verify.probes import Probe
from airflow_dex.tools.dbt.verify.shape import Shape
from airflow_dex.tools.words import some

PROBLEMS = ("missing", "unreadable", "empty", "fewer_rows", "more_rows", "no_match", "swing")

_SWING = 2
"""The factor by which a count may lie outside the model's earlier ones."""

_FEW_ROWS = 20
"""A smaller change is no swing."""


class Result(NamedTuple):
    status: str
    message: str = ""


UNTRACED = Result("exists", "Its rows do not follow from its inputs, as far as its SQL shows.")
RESHAPED = Result("exists", "It is written to change the number of rows.")


@dataclass(frozen=True)
class Comparison:
    relation: Name
    shape: Shape
    joins: Joins
    accumulates: bool
    """An incremental model keeps its old rows."""
    may_skip: bool
    """An incremental model may merge its rows, or look back only so far."""

    @property
    def shrinks(self) -> bool:
        return self.shape.shrinks or self.may_skip

    @property
    def counted(self) -> list[Name]:
        return [self.relation, *self.shape.drivers] if self.shape.drivers else []

    def driver_rows(self, counts: Counts) -> int | None:
        found = [counts.rows(driver) for driver in self.shape.drivers]
        return sum(filter(None, found)) if found and None not in found else None


def by_sql(check: Comparison, counts: Counts, tolerance: float) -> Result:
    """Judge a model by its row count, and then by each of its joins."""
    result = by_counts(check, counts, tolerance)
    found = [each for probe in check.joins.probes for each in _by_joins(probe, counts, tolerance)]
    if result.status not in ("ok", "exists"):
        found.insert(0, result)
    result = min(found, key=lambda each: each.status not in PROBLEMS, default=result)
    return with_unchecked(result, check.joins)


def with_unchecked(result: Result, joins: Joins) -> Result:
    """Say that a join was not checked, unless the model has failed anyway."""
    if not joins.unchecked or result.status in PROBLEMS:
        return result
    if result.status in ("ok", "exists"):
        return Result("inconclusive", joins.unchecked)
    return Result(result.status, f"{result.message} {joins.unchecked}")


def by_counts(check: Comparison, counts: Counts, tolerance: float) -> Result:
    """Compare a model's row count with that of its drivers."""
    for name in check.counted:
        if error := counts.errors.get(count_sql(name)):
            return Result("unreadable", f"Counting {display(*name)} failed with error {error:06d}.")
    for name in check.counted:
        if counts.rows(name) is None:
            return Result("not_counted", f"Counting {display(*name)} needs a warehouse.")
    shape, rows, expected = check.shape, counts.rows(check.relation), check.driver_rows(counts)
    if rows is None or expected is None:
        return UNTRACED
    drivers = some([display(*driver) for driver in dict.fromkeys(shape.drivers)])
    figures = f"It has {rows:,} rows, from the {expected:,} of {drivers}."
    if not rows:
        fed = [branch for branch in shape.branches if branch.driver and counts.rows(branch.driver)]
        if any(not join.side for branch in fed for join in branch.joins):
            return Result("empty", f"{figures} An inner join may match nothing.")
        if not (check.may_skip or all(branch.filters for branch in fed)):
            return Result("empty", figures)
        return Result("inconclusive", f"{figures} Nothing tells whether that is meant.")
    if not shape.is_known:
        return UNTRACED
    if rows < expected * (1 - tolerance) and not check.shrinks:
        has_inner_join = any(not join.side for join in shape.joins)
        cause = (
            "An inner join may drop rows that have no match." if has_inner_join else "It may be out of date."
        )
        return Result("fewer_rows", f"{figures} {cause}")
    # Rows that a join has multiplied may still outnumber the driver's once they are grouped.
    grows = shape.grows or check.accumulates or (shape.joins and shape.merges)
    if rows > max(len(shape.branches), expected * (1 + tolerance)) and not grows:
        cause = "A join may match several rows for each." if shape.joins else "It may be out of date."
        return Result("more_rows", f"{figures} {cause}")
    return RESHAPED if check.shrinks and not check.joins.probes else Result("ok", figures)


def _by_joins(probe: Probe, counts: Counts, tolerance: float) -> Iterator[Result]:
    if error := counts.errors.get(probe.sql):
        yield Result("not_counted", f"Counting its joins failed with error {error:06d}.")
    elif code := counts.refused.get(probe.sql):
        yield Result("not_counted", f"The guard would refuse to count its joins ({code}).")
    elif probe.sql not in counts.answers:
        yield Result("not_counted", "Counting its joins needs a warehouse.")
    else:
        yield from _by_answer(probe, counts.answers[probe.sql], tolerance)


def _by_answer(probe: Probe, answer: tuple[int, ...], tolerance: float) -> Iterator[Result]:
    joined, matches, sums = probe.read(answer)
    for link, each in zip(probe.links, matches, strict=True):
        if not each.found:
            is_sure = each.left and each.right and not link.may_miss
            yield Result(
                "no_match" if is_sure else "inconclusive",
                f"The join to {link.name} matches no row, with {each.left:,} and {each.right:,} rows that have a key.",
            )
    if joined.kept < joined.wanted * (1 - tolerance):
        lost = f"{joined.wanted - joined.kept:,} of the {joined.wanted:,} rows that pass its filters"
        yield Result("inconclusive" if probe.is_aside else "fewer_rows", f"An inner join drops {lost}.")
    if joined.result > joined.kept * (1 + tolerance) and not probe.may_multiply:
        yield Result("more_rows", f"A join makes {joined.result:,} rows of {joined.kept:,}.")
    if joined.matched < joined.rows * (1 - tolerance):
        unmatched = f"{joined.rows - joined.matched:,} of {joined.rows:,} rows"
        yield Result(
            "inconclusive", f"An inner join has no match for {unmatched}, which its filters may not want."
        )
    if probe.is_narrowed and joined.kept < joined.rows * (1 - tolerance):
        kept = f"{joined.kept:,} of {joined.rows:,} rows"
        yield Result(
            "inconclusive", f"A join to filtered rows keeps {kept}. A wrong key would look the same."
        )
    for total in sums:
        made = f"A join makes {total.added:,} rows of {total.distinct:,}"
        if total.added > total.explained * (1 + tolerance):
            yield Result("more_rows", f"{made}, and a SUM or an AVG counts the repeats.")
        elif total.added > total.distinct * (1 + tolerance):
            yield Result("inconclusive", f"{made}, and a SUM or an AVG after it may count the repeats.")


def by_history(now: Count, earlier: list[Count], *, accumulates: bool) -> Result | None:
    """A count that has moved together with its driver's is explained, unless it is 0."""
    if not earlier:
        return None
    least, most = min(count.rows for count in earlier), max(count.rows for count in earlier)
    had = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    figures = f"It has {now.rows:,} rows, and had {had} at earlier checks."
    if not now.rows:
        return Result("empty", figures) if least else None
    fell = now.rows * _SWING < least and least - now.rows >= _FEW_ROWS
    rose = now.rows > most * _SWING and now.rows - most >= _FEW_ROWS and most and not accumulates
    shares = [count.rows / count.driver_rows for count in earlier if count.driver_rows]
    if (
        shares
        and now.driver_rows
        and min(shares) / _SWING <= now.rows / now.driver_rows <= max(shares) * _SWING
    ):
        return None
    return Result("swing", figures) if fell or rose else None
