"""The text of each file of a new dbt project, and of its DAG."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from airflow_dex.guard import Name, display

TARGET = "dev"
LAYERS = {"staging": "view", "intermediate": "view", "marts": "table"}
"""Each folder of models, with its materialization."""

_MODELS = {
    "models/staging/stg_example.sql": "-- Replace this with a select from a source.\n"
    "select 1 as id, 'first' as name\n",
    "models/marts/example.sql": "select id, name from {{ ref('stg_example') }}\n",
    "models/marts/marts.yml": "models:\n  - name: example\n    columns:\n"
    "      - name: id\n        data_tests: [unique, not_null]\n",
    "models/intermediate/.gitkeep": "",
    ".gitignore": "target/\nlogs/\ndbt_packages/\n.user.yml\n",
}

_SCHEMA_MACRO = """\
{# A layer builds in LAYER_TARGET, such as STAGING_DEV. Anything else builds in the target's own schema. #}
{% macro generate_schema_name(custom_schema_name, node) -%}
    {%- if custom_schema_name is none -%}
        {{ target.schema }}
    {%- else -%}
        {{ (custom_schema_name | trim ~ '_' ~ target.name) | upper }}
    {%- endif -%}
{%- endmacro %}
"""

_PROFILES_HEADER = """\
# For running dbt by hand, which no budget covers. The DAG does not read this file:
# it logs in with its Airflow connection, and builds where the policy says.
"""

_DAG = '''\
"""Checks, builds and verifies a dbt project, within the policy's budgets."""

from pathlib import Path

from airflow.sdk import DAG
from cosmos import DbtTaskGroup, ProfileConfig, ProjectConfig

from airflow_dex.cosmos import DexSnowflakeProfileMapping
from airflow_dex.operators.dbt import DexDbtPreflightOperator, DexDbtVerifyOperator
from airflow_dex.operators.report import DexRunReportOperator

PROJECT = (Path(__file__).resolve().parent / {path}).resolve()

with DAG({name}, schedule=None, doc_md=__doc__):
    # The warehouse, database and schema come from the policy.
    mapping = DexSnowflakeProfileMapping({conn_id})
    configs = {{
        "project_config": ProjectConfig(PROJECT),
        "profile_config": ProfileConfig({name}, {target}, profile_mapping=mapping),
    }}
    (
        DexDbtPreflightOperator(task_id="preflight", **configs)
        >> DbtTaskGroup(group_id="dbt", **configs)
        >> DexDbtVerifyOperator(task_id="verify", **configs)
        >> DexRunReportOperator(task_id="report")
    )
'''


@dataclass(frozen=True)
class Scaffold:
    folder: Path
    dag_file: Path
    name: str
    conn_id: str
    warehouse: str
    database: str
    schema: str
    is_layered: bool

    @property
    def schemas(self) -> list[Name]:
        """Every schema that the project would build in."""
        layers = [f"{layer}_{TARGET}".upper() for layer in LAYERS] if self.is_layered else []
        return [(self.database, schema) for schema in dict.fromkeys([self.schema, *layers])]

    def files(self) -> dict[Path, str]:
        own = {"dbt_project.yml": self._project(), "profiles.yml": self._profiles(), **_MODELS}
        if self.is_layered:
            own["macros/generate_schema_name.sql"] = _SCHEMA_MACRO
        return {**{self.folder / name: text for name, text in own.items()}, self.dag_file: self._dag()}

    def _project(self) -> str:
        layers = {
            layer: {"+materialized": kind, **({"+schema": layer} if self.is_layered else {})}
            for layer, kind in LAYERS.items()
        }
        return _yaml(
            {"name": self.name, "version": "1.0.0", "profile": self.name, "models": {self.name: layers}}
        )

    def _profiles(self) -> str:
        output = {
            "type": "snowflake",
            **{key: f"{{{{ env_var('SNOWFLAKE_{key.upper()}', 'unset') }}}}" for key in ("account", "user")},
            "authenticator": "externalbrowser",
            **{key: _not_jinja(display(getattr(self, key))) for key in ("warehouse", "database", "schema")},
            "threads": 4,
        }
        return _PROFILES_HEADER + _yaml({self.name: {"target": TARGET, "outputs": {TARGET: output}}})

    def _dag(self) -> str:
        path = Path(os.path.relpath(self.folder.resolve(), self.dag_file.resolve().parent)).as_posix()
        values = {"path": path, "name": self.name, "conn_id": self.conn_id, "target": TARGET}
        return _DAG.format_map({key: json.dumps(value, ensure_ascii=False) for key, value in values.items()})


def _yaml(keys: dict[str, Any]) -> str:
    return yaml.safe_dump(keys, sort_keys=False, allow_unicode=True)


def _not_jinja(text: str) -> str:
    return f"{{{{ {text!r} }}}}" if "{" in text else text
