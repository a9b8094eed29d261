"""Made-up daily spend with weekly patterns, growth, spikes and steps, to judge forecasts by.

python -m tests.insight.histories 10000 15000
"""

import calendar
import math
import random
import sys
from datetime import date, timedelta
from statistics import mean, median

from airflow_dex.core.billing.amounts import Amount, Spend
from airflow_dex.core.billing.budgets import Budget, BudgetStatus
from airflow_dex.core.billing.pattern import DAY
from airflow_dex.core.figures.forecasts import forecast


def history(seed):
    """Each day's spend by date, up to the end of a month. 5 to 26 weeks of it lie before that month's 10th."""
    rnd = random.Random(seed)
    tenth = date(2026, rnd.randint(1, 12), 10)
    first = tenth - timedelta(days=rnd.randint(35, 182))
    last = tenth.replace(day=calendar.monthrange(tenth.year, tenth.month)[1])
    weekend, heavy_day = rnd.choice([1, rnd.uniform(0.1, 0.7)]), rnd.choice([None, rnd.randrange(7)])
    weekly = [
        (weekend if day > 4 else 1) * (rnd.uniform(1.5, 4) if day == heavy_day else 1) for day in range(7)
    ]
    level, growth = rnd.lognormvariate(3, 1), rnd.uniform(0.9, 1.25) ** (1 / 30)
    noise, memory, spikes = rnd.uniform(0.05, 0.3), rnd.uniform(0, 0.5), rnd.uniform(0, 0.06)
    days, wobble, spike, spike_days = {}, 0.0, 0.0, 0
    for number in range((last - first).days + 1):
        day = first + timedelta(days=number)
        level *= growth * (rnd.uniform(0.8, 1.25) if rnd.random() < 1 / 90 else 1)
        wobble = memory * wobble + rnd.gauss(0, noise * math.sqrt(1 - memory**2))
        if not spike_days and rnd.random() < spikes:
            spike, spike_days = rnd.uniform(0.5, 3), rnd.randint(1, 3)
        days[day] = level * (weekly[day.weekday()] * math.exp(wobble) + (spike if spike_days else 0))
        spike_days = max(0, spike_days - 1)
    return days, tenth


def judged(seeds):
    """How the forecasts of the 10th, at noon, compare with each month's true total."""
    inside, widths, errors, straight = 0, [], [], []
    for days, tenth in map(history, seeds):
        now = calendar.timegm(tenth.timetuple()) + DAY / 2
        month = [spend for day, spend in days.items() if day >= tenth.replace(day=1)]
        so_far, true = sum(month[:9]) + month[9] / 2, sum(month)
        budget = Budget("month", Amount(1e9), "month:").at(now)
        past = [spend for day, spend in days.items() if day < tenth]
        status = BudgetStatus(budget, Spend(so_far), Spend())
        low, likely, high = forecast(status, int(now // DAY) - len(past), past, [1] * 24, now).ends_at
        inside += low <= true <= high
        widths.append((high - low) / true)
        errors.append(abs(likely - true) / true)
        straight.append(abs(so_far / 9.5 * len(month) - true) / true)
    return {
        "inside": inside / len(widths),
        "median width": median(widths),
        "median error": median(errors),
        "mean error": mean(errors),
        "straight line's median error": median(straight),
        "straight line's mean error": mean(straight),
    }


if __name__ == "__main__":
    for name, figure in judged(range(*map(int, sys.argv[1:]))).items():
        print(f"{name}: {figure:.1%}")
