"""k-means over standardised columns. It needs the `cluster` extra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from airflow_dex.exceptions import DexRefusal

SMALLEST = 5
"""The centroid of fewer rows is withheld: it is too close to being a row."""

MAX_CLUSTERS = 50
_TRIED = range(2, 9)
_SCORED_ROWS = 2_000


def fit(rows: Sequence[Sequence[Any]], columns: Sequence[str], k: int | None) -> dict[str, Any]:
    """With no `k`, the one from 2 to 8 that has the best silhouette."""
    points = numpy.array(rows, dtype=float).reshape(len(rows), len(columns))
    points = points[numpy.isfinite(points).all(axis=1)]
    max_k = min(len(points) // SMALLEST, len(numpy.unique(points, axis=0)))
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
    clusters = [
        {
            "size": len(group),
            "centroid": dict(zip(columns, group.mean(axis=0).tolist(), strict=True))
            if len(group) >= SMALLEST
            else None,
        }
        for group in groups
    ]
    return {
        "sampled_rows": len(points),
        "k": len(clusters),
        "silhouette": round(score, 4),
        "clusters": clusters,
    }


def _labels(scaled: Any, count: int) -> Any:
    return KMeans(count, n_init=4, random_state=0).fit_predict(scaled)


def _silhouette(scaled: Any, labels: Any) -> float:
    """Scores a sample that includes every cluster, since the score takes quadratic time."""
    drawn = numpy.random.default_rng(0).permutation(len(labels))[:_SCORED_ROWS]
    chosen = numpy.union1d(drawn, numpy.unique(labels, return_index=True)[1])
    return float(silhouette_score(scaled[chosen], labels[chosen]))
