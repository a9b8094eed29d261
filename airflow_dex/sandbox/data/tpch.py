"""SNOWFLAKE_SAMPLE_DATA.TPCH_SF1, at any scale, from tpchgen-cli."""

from __future__ import annotations

import shutil
import subprocess
import sysconfig
from pathlib import Path

from airflow_dex.sandbox.data.catalog import Database, Schema, Table
from airflow_dex.sandbox.data.columns import Column, stored_type
from airflow_dex.sandbox.data.engine import Engine

TABLES = ("customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier")
# The widths that the TPC-H specification gives.
_LENGTHS = {
    "C_NAME": 25, "C_ADDRESS": 40, "C_PHONE": 15, "C_MKTSEGMENT": 10, "C_COMMENT": 117,
    "L_RETURNFLAG": 1, "L_LINESTATUS": 1, "L_SHIPINSTRUCT": 25, "L_SHIPMODE": 10, "L_COMMENT": 44,
    "N_NAME": 25, "N_COMMENT": 152, "R_NAME": 25, "R_COMMENT": 152, "PS_COMMENT": 199,
    "O_ORDERSTATUS": 1, "O_ORDERPRIORITY": 15, "O_CLERK": 15, "O_COMMENT": 79,
    "P_NAME": 55, "P_MFGR": 25, "P_BRAND": 10, "P_TYPE": 25, "P_CONTAINER": 10, "P_COMMENT": 23,
    "S_NAME": 25, "S_ADDRESS": 40, "S_PHONE": 15, "S_COMMENT": 101,
}  # fmt: skip


def generate(directory: Path, scale: float) -> None:
    """Write one parquet file per table, named like ``lineitem.parquet``."""
    program = shutil.which("tpchgen-cli", path=sysconfig.get_path("scripts")) or shutil.which("tpchgen-cli")
    if program is None:
        raise RuntimeError("The sandbox needs tpchgen-cli. Install airflow-dex with its `sandbox` extra.")
    command = [program, "parquet", f"--scale-factor={scale}", f"--output-dir={directory}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"tpchgen-cli failed: {done.stderr.strip()}")


def load(engine: Engine, directory: Path) -> Database:
    schema = Schema()
    for name in TABLES:
        file = [str(directory / f"{name}.parquet")]
        described = engine.execute("DESCRIBE FROM read_parquet(?)", file)
        columns = [_column(row[0].upper(), row[1]) for row in described]
        table = schema.relations[name.upper()] = Table(columns, engine.create(columns))
        engine.execute(f"INSERT INTO {table.storage.name} FROM read_parquet(?)", file)
    return Database({"TPCH_SF1": schema}, read_only=True)


def _column(name: str, kind: str) -> Column:
    kind = "DECIMAL(12,2)" if kind.startswith("DECIMAL") else stored_type(kind)
    return Column(name, kind, declared_length=_LENGTHS.get(name))
