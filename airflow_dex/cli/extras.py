"""Commands that need more than the base install."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SystemExit(
            f"This command needs {error.name}. Install airflow-dex with its `{extra}` extra: pip install '.[{extra}]'"
        ) from None
