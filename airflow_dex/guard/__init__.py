"""What a statement is, and whether it may run. Pure: no Airflow, no I/O."""

from airflow_dex.guard.names import Name, display, parse_name, quote
from airflow_dex.guard.verdict import Access, Cost, Verdict, WarehouseChange

__all__ = ["Access", "Cost", "Name", "Verdict", "WarehouseChange", "display", "parse_name", "quote"]
