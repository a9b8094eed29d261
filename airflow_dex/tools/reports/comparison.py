"""Compares a period with the one before it, for the pages, `report` and their CSV files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import pairwise

from airflow_dex.core.billing.amounts import show_credits
from airflow_dex.core.figures import changes, money, periods
from airflow_dex.core.figures.bill import Bill, Row, Scope
from airflow_dex.core.figures.changes import Change
from airflow_dex.core.figures.days import DAY
from airflow_dex.core.figures.periods import Span
from airflow_dex.tools.reports import csv_text
from airflow_dex.tools.reports.chargeback import NO_DAG

_FIGURES = ("credits_before", "credits", "credits_change", "dollars_change")


@dataclass
class Comparison:
    bill: Bill
    span: Span
    scope: Scope
    price: float | None
    """The price for credits that were charged with none."""
    period: str = ""

    @cached_property
    def spans(self) -> tuple[Span, Span]:
        """The earlier span and the later span. Today is left out, unless the period has no day that has ended."""
        (since, until), midnight = self.span, self.bill.now // DAY * DAY
        start, end = periods.before(self.span, self.bill.now, self.period)
        if until is None and since <= midnight - DAY:
            return (start, min(end, start + midnight - since)), (since, midnight)
        return (start, end), self.span

    @cached_property
    def whole(self) -> Change:
        return changes.compare(self.bill, *self.spans, self.scope)

    @cached_property
    def total(self) -> Row:
        return self._line(self.whole, 0) | {"name": "Total"}

    @property
    def summary(self) -> str:
        """Give the whole change in a sentence or two, with its likely cause if it is large."""
        before, change = self.total["credits_before"], self.whole.credits
        then, now = map(self._dates_text, self.spans)
        if self.spans[1][1] is None:
            then += " up to the same time of day"
        if before <= 0:
            return f"Nothing was billed {then}, so there is nothing to compare with."
        shown = round(self.total["credits"], self._places) - round(before, self._places)
        size = f"{show_credits(abs(shown))} ({abs(change) / before:.0%})"
        words = [f"{size} {'more' if change >= 0 else 'less'} was billed {now} than {then}."]
        if self.spans[1] != self.span:
            words.append("Today is left out.")
        if (first := self.bill.first_day(self.scope.deployment)) > self.spans[0][0]:
            words.append(f"The ledger begins only {self._dates_text((first, first + DAY))}.")
        old, new = (money.mean_price(side, self.price) for side in self.whole.money)
        if old and new and abs(new / old - 1) > 0.01:
            words.append(f"The mean price of a credit went from ${old:,.2f} to ${new:,.2f}.")
        return " ".join([*words, self.whole.why]).strip()

    def lines(self, most_dags: int | None = None, most_models: int | None = None) -> list[Row]:
        """List each DAG at level 1, and under it each model or task at level 2. Each level adds up to the total."""
        found, dags = [], self.whole.parts
        for dag in dags[:most_dags]:
            found += [self._line(dag, 1), *(self._line(part, 2) for part in dag.parts[:most_models])]
            found += self._others_line(dag.parts, most_models, 2)
        return [*found, *self._others_line(dags, most_dags, 1)]

    def rounded(self, most_dags: int | None = None, most_models: int | None = None) -> list[Row]:
        """Return the `lines` and then the total, with figures that are rounded so that they still add up."""
        lines = self.lines(most_dags, most_models)
        leaves = [line for line, below in pairwise([*lines, self.total]) if below["level"] <= line["level"]]
        total = dict(self.total)
        for name, places in (
            ("credits_before", self._places),
            ("credits", self._places),
            ("dollars_change", 2),
        ):
            *cells, total[name] = csv_text.column([leaf[name] for leaf in leaves], places)
            for leaf, cell in zip(leaves, cells, strict=True):
                leaf[name] = cell
            parts: list[Decimal] = []
            for line in reversed(lines):
                if line["level"] == 2:
                    parts.append(line[name])
                elif parts:
                    line[name], parts = None if None in parts else sum(parts), []
        return [
            line | {"credits_change": line["credits"] - line["credits_before"]} for line in (*lines, total)
        ]

    def as_csv(self) -> str:
        """Write a row for each model or task, and the total."""
        dates = [day for span in self.spans for day in periods.dates(span, self.bill.now)]
        *lines, total = self.rounded()
        named = [(line["dag_id"] or NO_DAG, line["name"], line) for line in lines if line["level"] == 2]
        return csv_text.for_excel(
            ("dag", "model_or_task", "before_from", "before_to", "from", "to", *_FIGURES, "likely_cause"),
            (
                (dag, name, *dates, *map(line.get, _FIGURES), line["why"])
                for dag, name, line in (*named, ("Total", "", total))
            ),
        )

    @property
    def _places(self) -> int:
        return 2 if max(side["credits"] for side in self.whole.money) >= 10 else 4

    def _dates_text(self, span: Span) -> str:
        first, last = periods.dates(span, self.bill.now)
        return f"on {first}" if first == last else f"from {first} to {last}"

    def _others_line(self, parts: Sequence[Change], most: int | None, level: int) -> Iterator[Row]:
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
