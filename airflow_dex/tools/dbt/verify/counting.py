"""Row counts: a table's from metadata, for free; a view's from a query, priced and gated."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from snowflake.connector.errors import ProgrammingError

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, quote
from airflow_dex.tools.context import ToolContext


@dataclass
class Counts:
    rows: dict[Name, int] = field(default_factory=dict)
    errors: dict[Name, int] = field(default_factory=dict)
    """Snowflake's error number, for each view that cannot be read."""
    quote: dict[str, Any] | None = None
    refusal: DexRefusal | None = None
    """Why the remaining views were not counted."""

    def query(self, views: list[Name], context: ToolContext, warehouse: str | None) -> None:
        statements = {view: f"select count(*) from {quote(*view)}" for view in views}
        try:
            self.quote = context.quote_total(list(statements.values()), warehouse)
            with closing(context.connect(context.confirm(self.quote), warehouse)) as connection:
                for view, sql in statements.items():
                    try:
                        [(self.rows[view],)] = connection.cursor().execute(sql).fetchall()
                    except ProgrammingError as error:
                        self.errors[view] = error.errno
        except DexRefusal as refusal:
            self.refusal = refusal
