"""The counts that need a query, which is priced and gated."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, quote
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.listing import Listing


@dataclass
class Counts:
    listing: Listing
    answers: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By the query's SQL."""
    errors: dict[str, int] = field(default_factory=dict)
    """Snowflake's error number, for each query that failed."""
    refused: dict[str, str] = field(default_factory=dict)
    """The guard's code, for each query that may not be sent."""
    quote: dict[str, Any] | None = None
    refusal: DexRefusal | None = None
    """Why the remaining queries were not sent."""

    def rows(self, relation: Name) -> int | None:
        """A table's come from metadata, for free."""
        answer = self.answers.get(count_sql(relation))
        return answer[0] if answer else self.listing.measure(relation, "rows")

    def query(self, statements: list[str], context: ToolContext, warehouse: str | None) -> None:
        try:
            self.quote = context.quote_total(statements, warehouse)
            with closing(context.connect(context.confirm(self.quote), warehouse)) as connection:
                for sql in statements:
                    try:
                        [self.answers[sql]] = connection.cursor().execute(sql).fetchall()
                    except ProgrammingError as error:
                        self.errors[sql] = error.errno
        except DexRefusal as refusal:
            self.refusal = refusal


def columns_of(context: ToolContext, listing: Listing, relation: Name) -> list[str]:
    """List a relation's column names in order, for free. A missing or broken relation has none."""
    if len(relation) != 3 or not (row := listing.row(relation)):
        return []
    kind = "view" if "VIEW" in row["kind"] else "table"
    try:
        rows = context.account.metadata.rows(f"show columns in {kind} {quote(*relation)}")
    except ProgrammingError:
        return []
    return [row["column_name"] for row in rows]


def count_sql(relation: Name) -> str:
    return f"select count(*) from {quote(*relation)}"
