"""Turns the properties of CREATE and ALTER WAREHOUSE into settings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.warehouses.settings import SIZES, SNOWPARK_FACTORS, Settings

DAY = 86400
_SIZES = {size.upper().replace("-", ""): size for size in SIZES}
_SIZES |= {f"X{n}LARGE": f"{n}X-Large" for n in range(2, 7)} | {"XXLARGE": "2X-Large", "XXXLARGE": "3X-Large"}
_FIELDS = {"WAREHOUSE_SIZE": "size", "WAREHOUSE_TYPE": "type", "RESOURCE_CONSTRAINT": "memory"}
_CHOICES: dict[str, Iterable[str]] = {
    "WAREHOUSE_TYPE": ("STANDARD", "SNOWPARK-OPTIMIZED", "ADAPTIVE", "INTERACTIVE"),
    "GENERATION": ("1", "2"),
    "RESOURCE_CONSTRAINT": SNOWPARK_FACTORS,
    "SCALING_POLICY": ("STANDARD", "ECONOMY"),
}
_RANGES = {
    "MIN_CLUSTER_COUNT": range(1, 301),
    "MAX_CLUSTER_COUNT": range(1, 301),
    "MAX_CONCURRENCY_LEVEL": range(1, 1001),
    "AUTO_SUSPEND": range(2**31),
    "QUERY_ACCELERATION_MAX_SCALE_FACTOR": range(101),
    "STATEMENT_TIMEOUT_IN_SECONDS": range(7 * DAY + 1),
    "STATEMENT_QUEUED_TIMEOUT_IN_SECONDS": range(2**31),
}
_FLAGS = ("AUTO_RESUME", "ENABLE_QUERY_ACCELERATION")


def with_properties(settings: Settings, properties: Mapping[str, Any]) -> Settings:
    changes = {}
    for name, value in properties.items():
        if name == "RESOURCE_CONSTRAINT" and str(value).upper().startswith("STANDARD_GEN_"):
            name, value = "GENERATION", value[len("STANDARD_GEN_") :]
        changes[_FIELDS.get(name, name.lower())] = _checked(name, value)
    settings = replace(settings, **changes)
    if settings.min_cluster_count > settings.max_cluster_count:
        raise errors.invalid_value(settings.min_cluster_count, "MIN_CLUSTER_COUNT")
    if settings.type == "INTERACTIVE" and settings.auto_suspend:
        return replace(settings, auto_suspend=max(settings.auto_suspend, DAY))
    return settings


def without_properties(settings: Settings, names: Iterable[str]) -> Settings:
    for name in names:
        attribute = _FIELDS.get(name, name.lower())
        if attribute not in Settings.__dataclass_fields__:
            raise errors.not_modelled(f"the warehouse property {name}")
        settings = replace(settings, **{attribute: getattr(Settings(), attribute)})
    return with_properties(settings, {})


def _checked(name: str, value: Any) -> Any:
    text = str(value).upper()
    if name in ("COMMENT", "RESOURCE_MONITOR"):
        return str(value)
    if name == "AUTO_SUSPEND" and value is None:
        return None
    if name in ("WAREHOUSE_SIZE", "MAX_QUERY_PERFORMANCE_LEVEL"):
        checked: Any = _SIZES.get(text.replace("-", ""))
    elif name in _CHOICES:
        checked = text if text in _CHOICES[name] else None
    elif name in _RANGES:
        checked = int(text) if text.isdigit() and int(text) in _RANGES[name] else None
    elif name in _FLAGS:
        checked = {"TRUE": True, "FALSE": False}.get(text)
    else:
        raise errors.not_modelled(f"the warehouse property {name}")
    if checked is None:
        raise errors.invalid_value(value, name)
    return checked
