"""A dbt node's own settings, under `meta.dex`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.policy.model import Policy, age_or_off
from airflow_dex.exceptions import DexRefusal

_KEYS = {"budget", "reuse_unchanged", "fresh_for"}


def meta_of(node: Mapping[str, Any]) -> dict[str, Any]:
    """The `meta` of a manifest's node, which may stand in its config or beside it."""
    return {**(node.get("meta") or {}), **((node.get("config") or {}).get("meta") or {})}


@dataclass(frozen=True)
class NodeSettings:
    """None leaves a setting to the node's task."""

    node_id: str = ""
    budget: Any = None
    reuse_unchanged: bool | None = None
    fresh_for: float | None = None
    fault: str = ""
    """What is wrong with `meta.dex`, if anything. Then no setting is taken from it."""

    @classmethod
    def of(cls, node_id: str, node: Mapping[str, Any]) -> NodeSettings:
        """Read the settings of a manifest's node. A fault is kept, so that it fails only that node."""
        try:
            return cls.read(node_id, meta_of(node).get("dex"))
        except DexRefusal as refusal:
            return cls(node_id, fault=refusal.message)

    @classmethod
    def read(cls, node_id: str, meta: Any) -> NodeSettings:
        """
        >>> NodeSettings.read("model.p.m", {"fresh_for": "6h"}).fresh_for
        21600.0
        """
        if meta is None:
            return cls(node_id)
        is_known = isinstance(meta, dict) and meta and meta.keys() <= _KEYS
        if not (is_known and isinstance(meta.get("reuse_unchanged", False), bool)):
            raise DexRefusal(
                "policy_invalid",
                f"{node_id}: write meta.dex with any of {{budget: 10m, reuse_unchanged: true, fresh_for: 6h}}.",
            )
        try:
            fresh_for = None if meta.get("fresh_for") is None else age_or_off(meta["fresh_for"])
        except ValueError as error:
            raise DexRefusal("policy_invalid", f"{node_id}: meta.dex.fresh_for: {error}") from None
        return cls(node_id, meta.get("budget"), meta.get("reuse_unchanged"), fresh_for)

    def budget_under(self, policy: Policy) -> Amount | None:
        """The node's own budget, if it has one. Raises DexRefusal if any of its settings is wrong."""
        if self.fault:
            raise DexRefusal("policy_invalid", self.fault)
        return policy.budget_of(self.budget, f"{self.node_id}: meta.dex.budget")
