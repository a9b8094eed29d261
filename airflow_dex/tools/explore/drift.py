"""`snapshot` and `check`: how the sources have changed, from SHOW alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.manifest import Manifest
from airflow_dex.tools.explore import arguments, baselines, inventory
from airflow_dex.tools.explore.changes import FAILING, KINDS, changes
from airflow_dex.tools.explore.sources import sources_of, under

_MAX_NAMED = 10


def snapshot(context: ToolContext, baseline: str = "default") -> dict[str, Any]:
    sources = sources_of(context)
    relations = inventory.relations(context, sources)
    if not relations:
        raise DexRefusal(
            "bad_argument",
            "The role sees no table or view in scope, so the baseline was left as it is. "
            "Check the scope, snowflake.databases and the role's grants.",
        )
    return {
        "baseline": baseline,
        "taken_at": _iso_time(baselines.save(context, sources, baseline, relations)),
        "relations": len(relations),
        "columns": sum(len(relation.columns or ()) for relation in relations),
    }


def check(
    context: ToolContext,
    baseline: str = "default",
    *,
    manifest: str | Path | None = None,
    fail_on: str | Sequence[str] | None = None,
    volume_threshold: float = 0.5,
    update_baseline: bool = False,
) -> dict[str, Any]:
    """Compare the sources with their baseline.

    With `update_baseline`, a check that passes becomes the new baseline for checks with the same `fail_on` and
    `volume_threshold`.
    """
    failing = _failing_kinds(fail_on, volume_threshold)
    dbt = None if manifest is None else Manifest.read(Path(manifest))
    criteria = f"{float(volume_threshold)} {' '.join(sorted(set(failing)))}"
    stored = baselines.load(context, baseline, criteria)
    recorded = stored.relations if stored else {}
    sources = sources_of(context, former={name[:2] for name in recorded}) if recorded else None
    old = {name: relation for name, relation in recorded.items() if sources and sources.holds(name)}
    if not (stored and sources and old):
        raise DexRefusal(
            "no_baseline",
            f"The baseline {baseline} has nothing in this scope to compare with. "
            "Take it with `airflow-dex snapshot` or DexSnapshotOperator.",
        )
    seen = inventory.relations(context, sources)
    new = {relation.name: relation for relation in seen if under(relation.name, stored.covers)}
    uncounted = {name for name in old.keys() & new.keys() if None in (old[name].rows, new[name].rows)}

    def fails(kind: str, name: Name) -> bool:
        # A table that has become a view may have lost every row, and SHOW cannot tell.
        return kind in failing or (kind == "kind_changed" and name in uncounted and "volume_swing" in failing)

    highest = {name: peaks[0].rows for name, peaks in stored.peaks.items()}
    findings = [
        {
            "table": display(*name),
            **change._asdict(),
            "fails": fails(change.kind, name),
            "downstream": dbt.downstream(name) if dbt else [],
        }
        for name in sorted(old.keys() | new.keys())
        for change in changes(old.get(name), new.get(name), volume_threshold, highest.get(name, 0))
    ]
    passed = not any(finding["fails"] for finding in findings)
    if passed and update_baseline:
        now = context.gate_context.gate.clock.now()
        reported = {finding["table"] for finding in findings if finding["kind"] == "volume_swing"}
        recent = {
            name: baselines.peaks_after_update(stored.peaks.get(name, ()), old[name].rows or 0, rows, now)
            for name in old.keys() & new.keys()
            if (rows := new[name].rows) and display(*name) not in reported
        }
        baselines.advance(context, sources, baseline, criteria, seen, recent)
    return {
        "passed": passed,
        "baseline": baseline,
        "taken_at": _iso_time(stored.taken_at),
        "compared": len(old),
        "rows_not_compared": len(uncounted),
        "not_in_baseline": len(seen) - len(new),
        "findings": findings,
    }


def refusal(result: dict[str, Any]) -> DexRefusal:
    """Build the refusal for a check that did not pass."""
    findings = [finding for finding in result["findings"] if finding["fails"]]
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(f["kind"] for f in findings).items())
    models = sorted({model for finding in findings for model in finding["downstream"]})
    downstream = f" Downstream in dbt: {_abridged(models)}." if models else ""
    return DexRefusal(
        "drift_found",
        f"The sources differ from the baseline {result['baseline']} ({counts}): "
        f"{_abridged([_sentence(finding) for finding in findings])}.{downstream} Undo the change, or accept it "
        "with `airflow-dex snapshot` or DexSnapshotOperator.",
    )


def _failing_kinds(fail_on: str | Sequence[str] | None, volume_threshold: float) -> Sequence[str]:
    kinds = FAILING if fail_on is None else arguments.as_list(fail_on)
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise DexRefusal("bad_argument", f"fail_on has {unknown[0]!r}. Choose from {', '.join(KINDS)}.")
    if not (isinstance(volume_threshold, (int, float)) and volume_threshold >= 0):
        raise DexRefusal(
            "bad_argument",
            f"volume_threshold is {volume_threshold!r}. Give a share of the rows, such as 0.5.",
        )
    return kinds


def _sentence(finding: dict[str, Any]) -> str:
    subject = finding["table"] + (f".{display(finding['column'])}" if finding["column"] else "")
    both = finding["before"] is not None and finding["after"] is not None
    place = "position " if finding["kind"] == "columns_reordered" else ""
    what = (
        f"went from {place}{finding['before']} to {finding['after']}"
        if both
        else finding["kind"].split("_")[1]
    )
    return f"{subject} {what} rows" if finding["kind"] == "volume_swing" else f"{subject} {what}"


def _abridged(items: list[str]) -> str:
    more = len(items) - _MAX_NAMED
    return "; ".join(items[:_MAX_NAMED]) + (f"; and {more:,} more" if more > 0 else "")


def _iso_time(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat()
