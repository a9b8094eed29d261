"""Inventory, profile, relationships, query and cluster, as tasks."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.operators.exploring import ExploringOperator, SpendingOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.tools.context import ToolContext


class DexInventoryOperator(ExploringOperator):
    """Lists databases, schemas, tables and views. It wakes no warehouse.

    :param columns: List the columns too, which takes longer.
    """

    def __init__(self, *, columns: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns = columns

    def explore(self, tool_context: ToolContext, context: Context) -> dict[str, Any]:
        from airflow_dex.tools.explore.inventory import inventory

        return inventory(tool_context, columns=self.columns)


class DexProfileOperator(SpendingOperator):
    """Profiles tables. If the budget ends midway, the task succeeds with ``partial`` set.

    :param tables: Tables or views. By default, every table in scope. Templated.
    :param refresh: Profile a table even if it looks unchanged.
    """

    template_fields: Sequence[str] = (*SpendingOperator.template_fields, "tables")

    def __init__(
        self, *, tables: str | Sequence[str] | None = None, refresh: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tables, self.refresh = tables, refresh

    def explore(self, tool_context: ToolContext, context: Context) -> dict[str, Any]:
        from airflow_dex.tools.explore.profile import profile

        return profile(tool_context, self.tables, refresh=self.refresh)


class DexRelationshipsOperator(SpendingOperator):
    """Infers keys and joins from stored profiles and dbt tests.

    :param manifest: The path of a dbt manifest.json, whose tests declare keys and joins. Templated.
    :param verify: Probe each join's overlap. Nothing else here is billed.
    """

    template_fields: Sequence[str] = (*SpendingOperator.template_fields, "manifest")

    def __init__(self, *, manifest: str | Path | None = None, verify: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.manifest, self.verify = manifest, verify

    def explore(self, tool_context: ToolContext, context: Context) -> dict[str, Any]:
        from airflow_dex.tools.explore.relationships import relationships

        return relationships(tool_context, self.manifest, verify=self.verify)


class DexQueryOperator(SpendingOperator):
    """Runs one read, and returns its rows. They are stored as an XCom, and not logged.

    :param sql: One read-only statement, or the path of a .sql file. Templated.
    :param max_rows: The most rows to return.
    :param auto_profile: Profile a table that has no profile yet. If false, such a table is refused.
    """

    template_fields: Sequence[str] = (*SpendingOperator.template_fields, "sql")
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers = {"sql": "sql"}  # noqa: RUF012

    def __init__(self, *, sql: str, max_rows: int = 100, auto_profile: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sql, self.max_rows, self.auto_profile = sql, max_rows, auto_profile

    def explore(self, tool_context: ToolContext, context: Context) -> dict[str, Any]:
        from airflow_dex.tools.explore.query import hiding_values, query

        with hiding_values():
            return query(tool_context, self.sql, max_rows=self.max_rows, auto_profile=self.auto_profile)


class DexClusterOperator(SpendingOperator):
    """Runs k-means on a sample of a table, and returns sizes and centroids. It needs the ``cluster`` extra.

    :param table: A table or view. Templated.
    :param columns: The numeric columns to use. By default, all that are not keys, personal, constant or mostly
        null. Templated.
    :param k: The number of clusters. By default, the best of 2 to 8.
    :param sample_rows: The size of the sample.
    :param auto_profile: Profile a table that has no profile yet. If false, such a table is refused.
    """

    template_fields: Sequence[str] = (*SpendingOperator.template_fields, "table", "columns")

    def __init__(
        self,
        *,
        table: str,
        columns: str | Sequence[str] | None = None,
        k: int | None = None,
        sample_rows: int = 10_000,
        auto_profile: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table, self.columns, self.k = table, columns, k
        self.sample_rows, self.auto_profile = sample_rows, auto_profile

    def explore(self, tool_context: ToolContext, context: Context) -> dict[str, Any]:
        try:
            from airflow_dex.tools.explore.cluster import cluster
        except ModuleNotFoundError as error:
            fix = "Install airflow-dex with its `cluster` extra on the workers."
            raise DexRefusal("not_allowed", f"Clustering needs {error.name}. {fix}") from None
        return cluster(
            tool_context,
            self.table,
            self.columns,
            k=self.k,
            sample_rows=self.sample_rows,
            auto_profile=self.auto_profile,
        )
