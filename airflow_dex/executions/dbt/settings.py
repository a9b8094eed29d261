"""A dbt node's own settings, under `meta.dex`."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from airflow_dex.core.policy.model import age_or_off
from airflow_dex.exceptions import DexRefusal


@dataclass(frozen=True)
class NodeSettings:
    """None leaves a setting to the node's task."""

    budget: Any = None
    reuse_unchanged: bool | None = None
    fresh_for: float | None = None

    @classmethod
    def read(cls, node_id: str, meta: Any) -> NodeSettings:
        """
        >>> NodeSettings.read("model.p.m", {"fresh_for": "6h"}).fresh_for
        21600.0
        """
        if meta is None:
            return cls()
        is_known = isinstance(meta, dict) and meta and meta.keys() <= {field.name for field in fields(cls)}
        if not (is_known and isinstance(meta.get("reuse_unchanged", False), bool)):
            raise DexRefusal(
                "policy_invalid",
                f"{node_id}: write meta.dex with any of {{budget: 10m, reuse_unchanged: true, fresh_for: 6h}}.",
            )
        try:
            fresh_for = None if meta.get("fresh_for") is None else age_or_off(meta["fresh_for"])
        except ValueError as error:
            raise DexRefusal("policy_invalid", f"{node_id}: meta.dex.fresh_for: {error}") from None
        return cls(meta.get("budget"), meta.get("reuse_unchanged"), fresh_for)
