"""OpenLineage without the stock look-ups, each of which would wake a warehouse."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlparse


def facets_on_start(operator: Any) -> Any:
    """Build the lineage facets from the SQL alone. The stock operator also reads INFORMATION_SCHEMA."""
    from airflow.providers.openlineage.sqlparser import get_openlineage_facets_with_sql

    return get_openlineage_facets_with_sql(
        operator._hook, operator.sql, str(operator.conn_id), operator.database, use_connection=False
    )


def authority(hook: Any) -> str | None:
    """The account's host. The stock hook reads it from `get_uri`, which would start the proxy."""
    from airflow.providers.snowflake.utils.openlineage import fix_snowflake_sqlalchemy_uri

    uri = hook._conn_params_to_sqlalchemy_uri(hook._get_conn_params())
    return urlparse(fix_snowflake_sqlalchemy_uri(uri)).hostname


def emit_query_events(hook: Any, task_instance: Any) -> None:
    """Emit an event for each query. The stock hook also reads the query history."""
    from airflow.providers.openlineage.sqlparser import SQLParser
    from airflow.providers.snowflake.utils.openlineage import emit_openlineage_events_for_snowflake_queries

    if hook.query_ids:
        namespace = SQLParser.create_namespace(hook.get_openlineage_database_info(None))
        emit_openlineage_events_for_snowflake_queries(
            task_instance=task_instance, query_ids=hook.query_ids, query_source_namespace=namespace
        )
