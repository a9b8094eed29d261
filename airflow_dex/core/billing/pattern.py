"""Forecasts spend from its history: a level with a trend, times a weekly and a daily pattern. Days are UTC's.

>>> pattern = Pattern(0, [10, 10, 10, 10, 10, 2, 2] * 4, [1] * 24)
>>> round(pattern.expected(28 * DAY, 35 * DAY)), round(pattern.expected(33 * DAY, 33.5 * DAY))
(54, 1)
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from statistics import NormalDist, fmean

DAY, HOUR = 86400, 3600

FEWEST_DAYS, MOST_DAYS = 14, 56

_COVERS = NormalDist().inv_cdf(0.9)
"""A range is meant to hold 8 outcomes in 10."""

_USUAL_GROWTH = 0.004
"""The usual growth in a day, as a fraction of the level. That is 13% in a month."""

_DRIFT = 0.02
"""How far the level wanders in a day, as DAGs come and go. A few weeks of history cannot measure that."""


class Pattern:
    def __init__(self, first_day: int, days: Sequence[float], hours: Sequence[float]) -> None:
        """`days` is the spend of each whole day from `first_day` on, and `hours` that of each hour of the day."""
        count = min(len(days), MOST_DAYS) // 7 * 7
        self._today, spent = first_day + len(days), [max(0.0, each) for each in days[-count:]]
        hours = [max(0.0, each) for each in hours]
        self._hours = [each / sum(hours) for each in hours] if any(hours) else [1 / 24] * 24
        ages = range(-count, 0)
        by_weekday = [fmean(spent[weekday::7]) for weekday in range(7)]
        self._weekly = [each / (fmean(by_weekday) or 1) for each in by_weekday]
        factors = [self._weekly[age % 7] for age in ages]

        # Least squares for `spent = factor * (level + slope * (age - centre))`, in which noise grows with the factor.
        self._level, self._centre = fmean(spent), _dot(factors, ages) / count
        offsets = [age - self._centre for age in ages]
        moment = _dot(factors, (offset**2 for offset in offsets)) or 1
        slope = _dot(spent, offsets) / moment

        errors = [y - f * (self._level + slope * x) for y, f, x in zip(spent, factors, offsets, strict=True)]
        squares = _dot(errors, errors)
        self._day_variance = squares / (count - 8)
        memory = max(0.0, min(0.6, _dot(errors[1:], errors[:-1]) / (squares or 1)))
        self._lasting = (1 + memory) / (1 - memory)
        """A spike lasts for days, so a sum of days varies more than its days do."""
        variance = self._day_variance * self._lasting
        self._level_variance, slope_variance = variance / count, variance / moment
        # A trend is believed as far as it stands out from the noise, and is of a size that trends have.
        usual = (_USUAL_GROWTH * self._level) ** 2 + max(0.0, slope**2 - 4 * slope_variance)
        trust = usual / (usual + slope_variance or 1)
        self._slope, self._slope_variance = slope * trust, slope_variance * trust

    def expected(self, start: float, end: float) -> float:
        return sum(spend for _, spend in self.by_hour(start, end))

    def by_hour(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """The end of each hour or part of one in a span, and its expected spend."""
        for until, age, weight in self._steps(start, end):
            yield until, weight * max(0.0, self._level + self._slope * (age - self._centre))

    def spread(self, start: float, end: float) -> float:
        """The factor by which the spend of a span may be higher or lower than expected."""
        if (expected := self.expected(start, end)) <= 0:
            return 1.0
        steps = list(self._steps(start, end))
        days = sum(weight for _, _, weight in steps)
        reach = sum(weight * (age - self._centre) for _, age, weight in steps)
        variance = self._day_variance * days * min(self._lasting, max(1, days))
        variance += self._level_variance * days**2 + self._slope_variance * reach**2
        drift = _DRIFT**2 * reach / days / 2
        return math.exp(_COVERS * math.sqrt(math.log1p(variance / expected**2) + drift))

    def _steps(self, start: float, end: float) -> Iterator[tuple[float, int, float]]:
        """Each hour's end, its day counted from today, and its share of an average day."""
        for hour in range(int(start // HOUR), math.ceil(end / HOUR)):
            until, age = min(end, (hour + 1) * HOUR), hour // 24 - self._today
            part = (until - max(start, hour * HOUR)) / HOUR
            yield until, age, part * self._weekly[age % 7] * self._hours[hour % 24]


def _dot(first: Iterable[float], second: Iterable[float]) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True))
