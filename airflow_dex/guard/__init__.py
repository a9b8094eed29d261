"""What a statement is, and whether it may run. Pure: no Airflow, no I/O."""

from airflow_dex.guard.hashes import exact_hash, fingerprint
from airflow_dex.guard.names import Name, display, has_pattern, is_among, is_under, parse_name, quote
from airflow_dex.guard.request import check, relations
from airflow_dex.guard.review import Known
from airflow_dex.guard.scope import narrow
from airflow_dex.guard.script import split
from airflow_dex.guard.sources import Sources
from airflow_dex.guard.spend import OUTSIDE_SPEND
from airflow_dex.guard.verdict import Access, Cost, Verdict, WarehouseChange

__all__ = [
    "OUTSIDE_SPEND",
    "Access",
    "Cost",
    "Known",
    "Name",
    "Sources",
    "Verdict",
    "WarehouseChange",
    "check",
    "display",
    "exact_hash",
    "fingerprint",
    "has_pattern",
    "is_among",
    "is_under",
    "narrow",
    "parse_name",
    "quote",
    "relations",
    "split",
]
