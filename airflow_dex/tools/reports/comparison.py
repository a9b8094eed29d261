"""A period beside the one before it, as the lines that the pages, `report` and their CSV files show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from airflow_dex.core.billing.amounts import show_credits
from airflow_dex.core.figures import changes, money, periods
from airflow_dex.core.figures.bill import Bill, Row, Scope
from airflow_dex.core.figures.changes import Change
from airflow_dex.core.figures.days import DAY
from airflow_dex.core.figures.periods import Span
from airflow_dex.tools.reports import csv_text
from airflow_dex.tools.reports.chargeback import NO_DAG

_PLACES = {"credits_before": 4, "credits": 4, "credits_change": 4, "dollars_change": 2}


@dataclass
class Comparison:
    bill: Bill
    span: Span
    scope: Scope
    price: float | None
    """For the credits that were charged with no price."""
    period: str = ""

    @cached_property
    def earlier(self) -> tuple[float, float]:
        return periods.before(self.span, self.bill.now, self.period)

    @cached_property
    def whole(self) -> Change:
        return changes.compare(self.bill, self.earlier, self.span, self.scope)

    @cached_property
    def total(self) -> Row:
        return self._line(self.whole, 0) | {"name": "Total"}

    @property
    def summary(self) -> str:
        """Give the whole change in a sentence or two, with its likely cause if it is large."""
        before, change = self.total["credits_before"], self.whole.credits
        when = "from {} to {}".format(*periods.dates(self.earlier, self.bill.now))
        when += " up to the same time of day" if self.earlier[1] % DAY else ""
        if before <= 0:
            return f"Nothing was billed {when}, so there is nothing to compare with."
        how = f"{show_credits(abs(change))} ({abs(change) / before:.0%}) {'more' if change >= 0 else 'less'}"
        first = self.bill.first_day(self.scope.deployment)
        begins = (
            f"The ledger begins only on {periods.dates((first, None), first)[0]}."
            if first > self.earlier[0]
            else ""
        )
        return " ".join(filter(None, (f"{how} than {when}.", begins, self.whole.why)))

    def lines(self, most_dags: int | None = None, most_models: int | None = None) -> list[Row]:
        """List each DAG at level 1, and under it each model or task at level 2. Each level adds up to the total."""
        found, dags = [], self.whole.parts
        for dag in dags[:most_dags]:
            found += [self._line(dag, 1), *(self._line(part, 2) for part in dag.parts[:most_models])]
            found += self._rest(dag.parts, most_models, 2)
        return [*found, *self._rest(dags, most_dags, 1)]

    def as_csv(self) -> str:
        """Write a row for each model or task, and the total."""
        lines = [line for line in self.lines() if line["level"] == 2]
        rounded = [
            csv_text.column([line[name] for line in lines], places) for name, places in _PLACES.items()
        ]
        dates = [day for span in (self.earlier, self.span) for day in periods.dates(span, self.bill.now)]
        names = [*((line["dag_id"] or NO_DAG, line["name"]) for line in lines), ("Total", "")]
        return csv_text.for_excel(
            ("dag", "model_or_task", "before_from", "before_to", "from", "to", *_PLACES, "likely_cause"),
            (
                (*name, *dates, *cells, line["why"])
                for name, line, *cells in zip(names, [*lines, self.total], *rounded, strict=True)
            ),
        )

    def _rest(self, parts: Sequence[Change], most: int | None, level: int) -> Iterator[Row]:
        if most is not None and (rest := parts[most:]):
            name = f"{len(rest):,} other{'s' if rest[1:] else ''}"
            yield self._line(changes.summed(rest), level) | {"name": name}

    def _line(self, change: Change, level: int) -> Row:
        before, after = (money.dollars(side, self.price) if side["credits"] else 0.0 for side in change.money)
        return {
            "level": level,
            "name": change.name or NO_DAG,
            **{name: getattr(change, name) for name in ("dag_id", "task_id", "model", "cause", "why")},
            "credits_before": change.money[0]["credits"],
            "credits": change.money[1]["credits"],
            "credits_change": change.credits,
            "dollars_change": None if before is None or after is None else after - before,
        }
