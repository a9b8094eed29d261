"""What only a running task can tell the guard."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from airflow_dex.guard.names import Name
from airflow_dex.guard.sources import DEFAULT_SEARCH_PATH


@dataclass(frozen=True)
class Known:
    """Each is asked only when the verdict depends on it. By default, nothing is known."""

    variable: Callable[[str], str | None] = lambda name: None
    """The text of a session variable, by its name in upper case."""
    exists: Callable[[str, Name], bool] = lambda kind, name: False
    """By kind, such as DYNAMIC TABLE, and full name."""
    has_hybrid_tables: Callable[[str], bool | None] = lambda database: None
    """Whether the database has a hybrid table that the role can see, and so would clone. None if unknown."""
    search_path: Callable[[], str] = lambda: DEFAULT_SEARCH_PATH
    """The session's SEARCH_PATH."""
