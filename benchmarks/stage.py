"""A sandbox, a policy and a ledger for this process. Enter it before importing Airflow."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from airflow_dex.sandbox import Sandbox

POLICY = "snowflake: {warehouse: TRANSFORMING_XS}\nbudget: {ceiling: 15m, session_ceiling: 1000h}\n"


@contextmanager
def stage(**options: Any) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory() as home, Sandbox(suspend_check=0, **options) as sandbox:
        (policy := Path(home) / "dex.yml").write_text(POLICY)
        os.environ.update(
            sandbox.env,
            PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            AIRFLOW_HOME=home,
            AIRFLOW__DEX__CONFIG_FILE=str(policy),
            AIRFLOW__CORE__LOAD_EXAMPLES="False",
            AIRFLOW__COSMOS__CACHE_DIR=f"{home}/cosmos",
            AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR",
        )
        yield sandbox


def login(sandbox: Sandbox) -> dict[str, Any]:
    """The connector's arguments, for the peer."""
    return {
        "account": sandbox.account,
        "host": sandbox.host,
        "port": sandbox.port,
        "user": "PEER",
        "password": "sandbox",
        "warehouse": "TRANSFORMING_XS",
        "database": "SNOWFLAKE_SAMPLE_DATA",
        "schema": "TPCH_SF1",
    }
