"""Decides where a new dbt project builds, writes the project, and warns of what is in its schemas already."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.dbt.listing import Listing
from airflow_dex.tools.dbt.preflight import places
from airflow_dex.tools.scaffold.files import Scaffold

_TAKEN_NAMES = ("dbt", "dbt_snowflake")


def name_for(folder: Path) -> str:
    """Derive the project's name from its folder. The profile and the DAG get the same name.

    >>> name_for(Path("/dags/Sales-Marts"))
    'sales_marts'
    """
    name = re.sub(r"[^a-z0-9_]+", "_", folder.resolve().name.lower()).strip("_")
    if (
        not re.fullmatch(r"[a-z]\w{0,99}", name)
        or name in _TAKEN_NAMES
        or not folder.resolve().name.isascii()
    ):
        raise DexRefusal(
            "bad_argument",
            f"The project is named after its folder, and dbt does not take {folder.resolve().name!r}. "
            "Give --dbt a folder whose name is ASCII, starts with a letter and is not dbt, such as dbt/analytics.",
        )
    return name


def dev_target(policy: Policy) -> tuple[str, str, str]:
    """Return the policy's warehouse, database and schema. The connection's defaults may be production's."""
    listed = policy.snowflake
    if listed.warehouse and listed.dev_database and listed.dev_schema:
        return listed.warehouse, listed.dev_database, listed.dev_schema
    unset = [
        f"snowflake.{key}" for key in ("warehouse", "dev_database", "dev_schema") if not getattr(listed, key)
    ]
    raise DexRefusal(
        "policy_invalid",
        f"The policy does not say where dbt builds, so nothing was written. Set {', '.join(unset)} in "
        f"{policy.source or 'the policy file, which `airflow-dex init` writes'}.",
    )


def write(scaffold: Scaffold) -> list[Path]:
    """Write all of the files, or none. No file is ever overwritten."""
    files, written = scaffold.files(), []
    if not any(path.suffix == ".py" for path in files):
        raise DexRefusal(
            "bad_argument", "Airflow reads a DAG only from a .py file. Give --dag-file such a name."
        )
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for path in written:
            with suppress(OSError):
                path.unlink()
        raise DexRefusal(
            "bad_argument",
            f"{error.filename or scaffold.folder} cannot be created ({error.strerror}), so no file was written. "
            "Give --dbt another folder, or --dag-file another file.",
        ) from None
    return written


def warnings(scaffold: Scaffold, context: ToolContext) -> list[str]:
    """Warn of a missing database, and of schemas that are not empty. Only SHOW is used."""
    metadata = context.account.metadata
    schemas: dict[tuple[str, ...], set[str]] = {schema: set() for schema in scaffold.schemas}
    missing = places.databases(context, schemas, metadata.open().role or "")
    return [
        finding.message for finding in (*missing, *places.other_objects(schemas, set(), Listing(metadata)))
    ]
