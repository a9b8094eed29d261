"""Inventory, profile, relationships, query and cluster, as tasks."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.operators.exploring import ExploringOperator, SpendingOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.explore.explorer import Explorer


class DexInventoryOperator(ExploringOperator):
    """Lists databases, schemas, tables and views. It wakes no warehouse."""

    def __init__(self, *, columns: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns = columns

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        from airflow_dex.explore.inventory import inventory

        return inventory(explorer, columns=self.columns)


class DexProfileOperator(SpendingOperator):
    """Profiles `tables`, or all in scope. If the budget ends midway it succeeds, with `partial` set."""

    template_fields: Sequence[str] = (*SpendingOperator.template_fields, "tables")

    def __init__(
        self, *, tables: str | Sequence[str] | None = None, refresh: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.tables, self.refresh = tables, refresh

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        from airflow_dex.explore.profile import profile

        return profile(explorer, self.tables, refresh=self.refresh)


class DexRelationshipsOperator(SpendingOperator):
    """Infers keys and joins from stored profiles and a dbt `manifest`. It spends only with `verify`."""

    template_fields: Sequence[str] = (*SpendingOperator.template_fields, "manifest")

    def __init__(self, *, manifest: str | Path | None = None, verify: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.manifest, self.verify = manifest, verify

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        from airflow_dex.explore.relationships import relationships

        return relationships(explorer, self.manifest, verify=self.verify)


class DexQueryOperator(SpendingOperator):
    """Runs one read, and returns up to `max_rows` of its rows. They are stored as an XCom."""

    template_fields: Sequence[str] = (*SpendingOperator.template_fields, "sql")
    template_ext: Sequence[str] = (".sql",)
    template_fields_renderers = {"sql": "sql"}  # noqa: RUF012

    def __init__(self, *, sql: str, max_rows: int = 100, auto_profile: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sql, self.max_rows, self.auto_profile = sql, max_rows, auto_profile

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        from airflow_dex.explore.query import query

        return query(explorer, self.sql, max_rows=self.max_rows, auto_profile=self.auto_profile)


class DexClusterOperator(SpendingOperator):
    """Runs k-means on a sample of a table, and returns sizes and centroids. It needs the `cluster` extra."""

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

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        try:
            from airflow_dex.explore.cluster import cluster
        except ModuleNotFoundError as error:
            fix = "Install airflow-dex with its `cluster` extra on the workers."
            raise DexRefusal("not_allowed", f"Clustering needs {error.name}. {fix}") from None
        return cluster(
            explorer,
            self.table,
            self.columns,
            k=self.k,
            sample_rows=self.sample_rows,
            auto_profile=self.auto_profile,
        )
