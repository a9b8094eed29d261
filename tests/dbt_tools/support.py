"""Hand-made manifests, since dbt takes seconds to write one."""

import hashlib
import json
import os

import pytest

from airflow_dex.core.estimator import Sample, Statement
from airflow_dex.core.ledger import history
from airflow_dex.integration.task import settings

TARGET = {"dev_database": "ANALYTICS", "dev_schema": "DBT"}

IS_FULL = bool(os.environ.get("DEX_FULL"))
only_in_full = pytest.mark.skipif(not IS_FULL, reason="It takes long. Set DEX_FULL=1.")


def node(name, sql="select 1", parents=(), kind="model", schema="DBT", macros=(), **config):
    config = {"materialized": "table" if kind == "model" else kind, **config}
    builds = kind != "test" and config["materialized"] != "ephemeral"
    return {
        "unique_id": f"{kind}.small.{name}",
        "name": name,
        "resource_type": kind,
        "package_name": "small",
        "fqn": ["small", name],
        "original_file_path": f"models/{name}.sql",
        "relation_name": f"ANALYTICS.{schema}.{name}" if builds else None,
        "raw_code": sql,
        "checksum": {"checksum": hashlib.sha256(sql.encode()).hexdigest()},
        "config": config,
        "unrendered_config": config,
        "tags": config.get("tags", []),
        "depends_on": {
            "nodes": [p if "." in p else f"model.small.{p}" for p in parents],
            "macros": list(macros),
        },
    }


def source(name, schema="SNOWFLAKE_SAMPLE_DATA.TPCH_SF1"):
    return node(name, kind="source") | {"relation_name": f"{schema}.{name}", "source_name": "tpch"}


def manifest(*nodes, macros=None, **metadata):
    return {
        "metadata": {"generated_at": "2020-01-01T00:00:00Z", "project_name": "small", **metadata},
        "nodes": {n["unique_id"]: n for n in nodes if n["resource_type"] != "source"},
        "sources": {n["unique_id"]: n for n in nodes if n["resource_type"] == "source"},
        "macros": macros or {},
    }


def write_manifest(folder, *nodes, name="manifest.json", **more):
    (folder / name).write_text(json.dumps(manifest(*nodes, **more)))
    return folder / name


def remember(dex, now, seconds_by_model, runs=3, size=1, killed=False):
    """Puts earlier runs, an hour apart, in the ledger."""
    [(region, account)] = dex.admin("select current_region(), current_account()")
    samples = [
        Sample(
            Statement(name, name, size, None, True, f"model.small.{name}"), seconds, now - 3600 * ago, killed
        )
        for name, seconds in seconds_by_model.items()
        for ago in range(1, runs + 1)
    ]
    with settings.ledger().database.transaction() as batch:
        history.add(batch, f"{region}.{account}", samples)


def configs(project, mapping="", render=""):
    """The start of a DAG's body: `shared` has the arguments for a group and for our operators."""
    return f"""\
from cosmos import DbtBuildLocalOperator, ProfileConfig, ProjectConfig, RenderConfig
from airflow_dex.cosmos import DexSnowflakeProfileMapping
from airflow_dex.operators.dbt import *
shared = dict(
    project_config=ProjectConfig({project}),
    profile_config=ProfileConfig("tpch", "prod", profile_mapping=DexSnowflakeProfileMapping({mapping})),
    render_config=RenderConfig({render}),
)
"""


def from_manifest(path, **more):
    return configs(f"manifest_path={str(path)!r}, project_name='small'", **more)
