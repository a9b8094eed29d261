"""k-means over standardised columns. It needs the `cluster` extra."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from airflow_dex.core.ledger.coarse import FEWEST
from airflow_dex.exceptions import DexRefusal

MAX_CLUSTERS = 50
_TRIED = range(2, 9)
_SCORED_ROWS = 2_000
_DIGITS = 3


def fit(
    rows: Sequence[Sequence[Any]], columns: Sequence[str], k: int | None, exact: Collection[str]
) -> dict[str, Any]:
    """Cluster the rows. With no `k`, try 2 to 8 clusters and keep the best silhouette.

    The means of the `exact` columns are not rounded.
    """
    points = numpy.array(rows, dtype=float).reshape(len(rows), len(columns))
    points = points[numpy.isfinite(points).all(axis=1)]
    max_k = min(len(points) // FEWEST, len(numpy.unique(points, axis=0)))
    if max_k < (k or 2):
        raise DexRefusal(
            "bad_argument",
            f"The sample has {len(points):,} complete rows, too few or too much alike for {k or 2} clusters. "
            "Lower k, or choose other columns.",
        )
    scaled = StandardScaler().fit_transform(points)
    with threadpool_limits(1):  # A worker's other tasks need its cores, and more threads gain little here.
        tried = [_labels(scaled, count) for count in ([k] if k else _TRIED) if count <= max_k]
        score, labels = max(
            ((_silhouette(scaled, found), found) for found in tried), key=lambda pair: pair[0]
        )
    groups = sorted((points[labels == label] for label in numpy.unique(labels)), key=len, reverse=True)
    clusters = [{"size": len(group), "centroid": _centroid(group, columns, exact)} for group in groups]
    return {
        "sampled_rows": len(points),
        "k": len(clusters),
        "silhouette": round(score, 4),
        "clusters": clusters,
    }


def _centroid(group: Any, columns: Sequence[str], exact: Collection[str]) -> dict[str, float | None] | None:
    """Return a cluster's means, with None for any that is withheld.

    The mean of a few rows, or of rows that are mostly equal, would come close to revealing a row.
    """
    if len(group) < FEWEST:
        return None
    varies = len(numpy.unique(group, axis=0)) >= FEWEST
    means = {
        name: float(values.mean()) if name in exact else _coarse_mean(values) if varies else None
        for name, values in zip(columns, group.T, strict=True)
    }
    return means if any(mean is not None for mean in means.values()) else None


def _coarse_mean(values: Any) -> float | None:
    distinct, counts = numpy.unique(values, return_counts=True)
    mean, commonest = (float(f"{value:.{_DIGITS}g}") for value in (values.mean(), distinct[counts.argmax()]))
    # Beside a commonest value such as 0, the mean times the size is the sum of the other rows.
    gives_away = mean == commonest or len(values) - counts.max() < FEWEST
    return None if gives_away and 2 * counts.max() > len(values) else mean


def _labels(scaled: Any, count: int) -> Any:
    return KMeans(count, n_init=4, random_state=0).fit_predict(scaled)


def _silhouette(scaled: Any, labels: Any) -> float:
    """Score a sample that includes every cluster, since scoring takes quadratic time."""
    drawn = numpy.random.default_rng(0).permutation(len(labels))[:_SCORED_ROWS]
    chosen = numpy.union1d(drawn, numpy.unique(labels, return_index=True)[1])
    return float(silhouette_score(scaled[chosen], labels[chosen]))
