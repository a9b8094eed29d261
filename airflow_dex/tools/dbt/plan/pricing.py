"""Estimates each node's statement time from its own history, or else from the size of what it reads."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Literal

from airflow_dex.core.estimator import Estimate, Sample, Statement, estimate
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.build import Build
from airflow_dex.tools.dbt.listing import Listing
from airflow_dex.tools.dbt.manifest import DBTS_MACROS, Node, macros_called
from airflow_dex.tools.dbt.plan.edits import Edits
from airflow_dex.tools.dbt.plan.history import Run, runs_by_node

_MAY_PRUNE = re.compile(r"\b(where|limit|sample|tablesample|top|fetch|join)\b|\{%", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Price:
    node: Node
    warehouse: str | None
    """None if the node needs no warehouse."""
    estimate: Estimate
    edited: Literal["yes", "maybe"] | None = None
    """Whether the node has changed since the runs that it is priced from."""
    saved: float | None = None
    """For a node that would be reused, the seconds that its build last took."""

    def reused(self, saved: float) -> Price:
        """Price the node as reused: its hooks still run, and take what its history has beyond the `saved` seconds."""
        rest = max(0.0, (self.estimate.seconds or 0) - saved) if _has_hooks(self.node) else 0.0
        return Price(
            self.node, self.warehouse if rest else None, Estimate(rest, 0, rest, "history"), saved=saved
        )


def prices(
    build: Build, context: ToolContext, changed: Container[str] = (), before: Build | None = None
) -> list[Price]:
    """Price each node of a build.

    `changed` holds the ids of the nodes known to have changed since their recorded runs. `before` is the build that
    made those runs.
    """
    gate, listing = context.gate_context.gate, Listing(context.account.metadata)
    account, now = context.account.name, gate.clock.now()
    history = runs_by_node(context.database, account, {node.id for node in build.nodes}, now)
    # If a node's inputs have changed, its history is scaled by their size.
    rewired = [
        old
        for old in (before.nodes if before else ())
        if old.id in history and set(old.parents) != set(build.manifest.nodes[old.id].parents)
    ]
    scanned_before = _bytes_read(before, rewired, listing) if before and rewired else {}
    unseen = [
        node for node in build.nodes if not _is_free(node) and all(r.killed for r in history.get(node.id, ()))
    ]
    scanned = _bytes_read(build, unseen + [build.manifest.nodes[old.id] for old in rewired], listing)
    found, edits = [], Edits(build)
    for node in build.nodes:
        runs = history.get(node.id, [])
        if _is_free(node) and not (runs and _has_hooks(node)):
            found.append(Price(node, None, Estimate(0, 0, 0)))
            continue
        warehouse = build.target.warehouse_of(node)
        statement = Statement("", "", context.snapshot(warehouse).size, scanned.get(node.id), node.builds)
        edited = now if node.id in changed else edits.last_edit(node) if runs else 0
        same_since = now if runs and edits.varies(node) else edited
        samples = [_sample(run, same_since, scanned_before.get(node.id)) for run in runs]
        guess = estimate(statement, samples, now)
        # Without compiled SQL there is no EXPLAIN, and a filter may leave next to nothing to scan.
        if build.project.options.ignore_estimate or (
            guess.quality == "heuristic" and not _scans_whole_tables(build, node, listing)
        ):
            guess = replace(guess, low=0, least=0)
        if guess.quality == "history" and runs[0].ended <= edited:
            found.append(Price(node, warehouse, guess, "yes" if node.id in changed else "maybe"))
        else:
            found.append(Price(node, warehouse, guess))
    return found


def _has_hooks(node: Node) -> bool:
    return bool(node.config.get("pre-hook") or node.config.get("post-hook"))


def _is_free(node: Node) -> bool:
    return node.kind == "model" and node.is_view


def _sample(run: Run, same_since: float, scanned: int | None) -> Sample:
    """Turn a run into a sample. A run before `same_since` may have sent other SQL, so it cannot cause a refusal."""
    return Sample(
        Statement("", "" if run.ended > same_since else "edited", run.size, scanned),
        run.seconds,
        run.ended,
        run.killed,
    )


def _scans_whole_tables(build: Build, node: Node, listing: Listing) -> bool:
    return (
        node.materialized == "table"
        and not _MAY_PRUNE.search(node.raw.get("raw_code", ""))
        and all(key.startswith(DBTS_MACROS) for key in macros_called(node.raw))
        and all(listing.measure(build.manifest.nodes[key].relation, "bytes") for key in node.parents)
    )


def _bytes_read(build: Build, wanted: list[Node], listing: Listing) -> dict[str, int | None]:
    """Estimate the bytes that each wanted node reads.

    A view counts as large as what it reads, and a table that is not built yet as large as its largest input.
    """
    needed = {key for node in wanted for key in node.parents}
    sizes: dict[str, int | None] = {}
    for node in reversed(build.manifest.ordered):
        if node.id in needed:
            sizes[node.id] = None if _is_free(node) else listing.measure(node.relation, "bytes")
            needed.update(node.parents if sizes[node.id] is None else ())
    # Layers of views reach one table by many paths, and their sum would grow without bound.
    everything = sum(filter(None, sizes.values()))

    def read_by(node: Node) -> int | None:
        inputs = [sizes[key] for key in node.parents]
        if node.kind == "source":
            return listing.measure(node.relation, "bytes")
        return None if None in inputs else min(everything, sum(filter(None, inputs)))

    for node in build.manifest.ordered:
        if node.id in needed and sizes[node.id] is None and (read := read_by(node)) is not None:
            sizes[node.id] = (
                read if _is_free(node) else max((sizes[key] or 0 for key in node.parents), default=0)
            )
    return {node.id: 0 if node.kind == "unit_test" else read_by(node) for node in wanted}
