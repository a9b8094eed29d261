"""Shortens lists of names for messages."""

from __future__ import annotations

from collections.abc import Iterable


def some(names: Iterable[str], limit: int = 5) -> str:
    """Join the first few names in sorted order, and count the rest.

    >>> some("dcba", limit=2)
    'a, b and 2 more'
    """
    listed = sorted(names)
    return ", ".join(listed[:limit]) + (f" and {len(listed) - limit:,} more" if len(listed) > limit else "")
