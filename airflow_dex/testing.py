"""The pytest fixture `dex_sandbox`, with which a DAG's cost is tested. pytest finds it by itself."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from airflow_dex.tools.demo.rehearsal import Rehearsal


@pytest.fixture
def dex_sandbox(tmp_path: Path) -> Iterator[Rehearsal]:
    """A sandbox with an Airflow and a ledger of its own. It needs the `sandbox` extra."""
    from airflow_dex.tools.demo.rehearsal import Rehearsal

    with Rehearsal(tmp_path / "airflow") as rehearsal:
        yield rehearsal
