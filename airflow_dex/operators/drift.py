"""Watches the sources from a DAG. Neither operator wakes a warehouse."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from airflow_dex.operators.exploring import ExploringOperator

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dex.explore.explorer import Explorer


class DexSnapshotOperator(ExploringOperator):
    """Records the sources as they are, in the named baseline."""

    template_fields: Sequence[str] = (*ExploringOperator.template_fields, "baseline")

    def __init__(self, *, baseline: str = "default", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.baseline = baseline

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        from airflow_dex.explore.drift import snapshot

        return snapshot(explorer, self.baseline)


class DexDriftCheckOperator(ExploringOperator):
    """Fails, without retries, on the kinds of drift in `fail_on`. XCom `dex_drift` has the findings either way."""

    template_fields: Sequence[str] = (*ExploringOperator.template_fields, "baseline", "manifest")

    def __init__(
        self,
        *,
        baseline: str = "default",
        manifest: str | Path | None = None,
        fail_on: str | Sequence[str] | None = None,
        volume_threshold: float = 0.5,
        update_baseline: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.baseline, self.manifest, self.fail_on = baseline, manifest, fail_on
        self.volume_threshold, self.update_baseline = volume_threshold, update_baseline

    def explore(self, explorer: Explorer, context: Context) -> dict[str, Any]:
        from airflow_dex.explore import drift

        result = drift.check(
            explorer,
            self.baseline,
            manifest=self.manifest,
            fail_on=self.fail_on,
            volume_threshold=self.volume_threshold,
            update_baseline=self.update_baseline,
        )
        context["ti"].xcom_push(key="dex_drift", value=result)
        if not result["passed"]:
            raise drift.refusal(result)
        return result
