"""Made-up daily spend with weekly patterns, growth, spikes and steps, to judge forecasts by.

python -m tests.insight.histories 10000 15000
"""

import calendar
import math
import random
from datetime import date, timedelta


def history(seed):
    """Each day's spend by date, up to the end of a month. 5 to 26 weeks of it lie before that month's 10th."""
    rnd = random.Random(seed)
    tenth = date(2026, rnd.randint(1, 12), 10)
    first = tenth - timedelta(days=rnd.randint(35, 182))
    last = tenth.replace(day=calendar.monthrange(tenth.year, tenth.month)[1])
    weekend, heavy_day = rnd.choice([1, rnd.uniform(0.1, 0.7)]), rnd.choice([None, rnd.randrange(7)])
    weekly = [(weekend if day > 4 else 1) * (rnd.uniform(1.5, 4) if day == heavy_day else 1) for day in range(7)]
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
