"""Follows work inside Snowflake while its reservation stands."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airflow_dex.triggers.sql_api import DexSqlApiTrigger

if TYPE_CHECKING:
    from airflow_dex.sql_api.follower import Follower


class DexInsideTrigger(DexSqlApiTrigger):
    """Only a task graph's polls use a warehouse, and that one is reserved."""

    def follow(self) -> Follower:
        from airflow_dex.inside.rejoining import follower_of

        return follower_of(self.ticket)
