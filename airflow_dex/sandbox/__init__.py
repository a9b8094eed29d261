"""A local Snowflake with warehouses, timeouts and a meter. It needs the ``sandbox`` extra."""

from airflow_dex.sandbox.records import Login, Statement
from airflow_dex.sandbox.sandbox import Sandbox

__all__ = ["Login", "Sandbox", "Statement"]
