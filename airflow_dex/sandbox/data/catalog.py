"""The account's databases, schemas, and the objects in them, by their Snowflake names."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from sqlglot import exp

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.columns import Column
from airflow_dex.sandbox.data.engine import Engine, Storage
from airflow_dex.sandbox.data.stage import Stage
from airflow_dex.sandbox.data.task import Task
from airflow_dex.sandbox.privileges import Access

#: The ``kind`` of a hybrid table.
HYBRID = "HYBRID"


class Name(NamedTuple):
    database: str
    schema: str
    name: str

    def __str__(self) -> str:
        return ".".join(self)

    @property
    def columns(self) -> dict[str, str]:
        """The name as the columns of a SHOW row."""
        return {"name": self.name, "database_name": self.database, "schema_name": self.schema}


@dataclass
class Dynamic:
    """What makes a table a dynamic table."""

    sql: str
    text: str
    owner: str
    options: dict[str, str]
    refreshed: float | None = None
    suspended: bool = False


class LockHolder(Protocol):
    """What a table knows of the transaction that has locked it."""

    def copy_of(self, table: Table) -> Storage | None: ...


@dataclass(eq=False)
class Table:
    columns: list[Column]
    storage: Storage
    kind: str = "TABLE"
    comment: str = ""
    cluster_by: str = ""
    change_tracking: bool = False
    dynamic: Dynamic | None = None
    #: The name and checksum of each file that COPY has loaded.
    loaded: set[tuple[str, str]] = field(default_factory=set)
    created_on: float = field(default_factory=time.time)
    last_altered: float = field(default_factory=time.time)
    #: What SYSTEM$LAST_CHANGE_COMMIT_TIME gives.
    token: int = field(default_factory=time.time_ns)
    #: The transaction that has changed existing rows, for which other such writers wait.
    locked_by: LockHolder | None = None
    #: Held while rows are copied from, or committed to, ``storage``.
    latch: threading.RLock = field(default_factory=threading.RLock)

    def move_token(self, to: int = 0) -> None:
        self.token = max(self.token + 1, to or time.time_ns())


@dataclass(eq=False)
class View:
    columns: list[Column]
    query: exp.Expr
    text: str
    secure: bool = False
    comment: str = ""
    created_on: float = field(default_factory=time.time)


@dataclass(frozen=True)
class Procedure:
    parameters: tuple[str, ...]
    statements: list[str]
    callers_rights: bool


@dataclass
class DbtProject:
    owner: str
    options: dict[str, str] = field(default_factory=dict)
    #: The warehouse of the project's profile, and the SQL that a run sends there.
    warehouse: str | None = None
    statements: tuple[str, ...] = ()
    created_on: float = field(default_factory=time.time)


@dataclass
class Schema:
    relations: dict[str, Table | View] = field(default_factory=dict)
    #: For UNDROP, the table that was last dropped or replaced under each name.
    dropped: dict[str, Table] = field(default_factory=dict)
    #: By name and number of parameters.
    procedures: dict[tuple[str, int], Procedure] = field(default_factory=dict)
    dbt_projects: dict[str, DbtProject] = field(default_factory=dict)
    stages: dict[str, Stage] = field(default_factory=dict)
    file_formats: dict[str, dict[str, Any]] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)
    created_on: float = field(default_factory=time.time)


@dataclass
class Database:
    schemas: dict[str, Schema] = field(default_factory=lambda: {"PUBLIC": Schema()})
    read_only: bool = False
    created_on: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        self.schemas["INFORMATION_SCHEMA"] = Schema()


@dataclass
class Catalog:
    engine: Engine
    databases: dict[str, Database]
    access: Access = field(default_factory=Access)

    def database(self, name: str, *, write: bool = False) -> Database:
        if not self.has(name):
            raise errors.missing("Database", name)
        if write and self.databases[name].read_only:
            raise errors.read_only(name)
        return self.databases[name]

    def schema(self, name: Name, *, write: bool = False) -> Schema:
        """The schema that the object ``name`` belongs in."""
        schemas = self.database(name.database, write=write).schemas
        if not self.has(name.database, name.schema):
            raise errors.missing("Schema", f"{name.database}.{name.schema}")
        if write and name.schema == "INFORMATION_SCHEMA":
            raise errors.read_only(f"{name.database}.{name.schema}")
        return schemas[name.schema]

    def task(self, name: Name) -> Task:
        if (task := self.schema(name).tasks.get(name.name)) and self.access.sees("TASK", *name):
            return task
        raise errors.missing("Task", str(name))

    def dbt_project(self, name: Name) -> DbtProject:
        project = self.schema(name).dbt_projects.get(name.name)
        if project and self.access.sees("DBT PROJECT", *name):
            return project
        raise errors.missing("DBT PROJECT", str(name))

    def stage(self, name: Name) -> Stage:
        if stage := self.schema(name).stages.get(name.name):
            return stage
        raise errors.missing("Stage", str(name))

    def has(self, database: str | None, schema: str | None = "INFORMATION_SCHEMA") -> bool:
        if database is None or schema is None or database not in self.databases:
            return False
        if schema not in self.databases[database].schemas or not self.access.may(
            "USAGE", "DATABASE", database
        ):
            return False
        return schema == "INFORMATION_SCHEMA" or self.access.may("USAGE", "SCHEMA", database, schema)

    def schemas(self, scope: tuple[str, ...] = ()) -> dict[tuple[str, str], Schema]:
        """Return the schemas within ``scope`` that the role may use."""
        return {
            (database_name, name): schema
            for database_name, database in list(self.databases.items())
            for name, schema in list(database.schemas.items())
            if (database_name, name)[: len(scope)] == scope[:2] and self.has(database_name, name)
        }

    def relations(self, scope: tuple[str, ...] = ()) -> dict[Name, Table | View]:
        """Return the tables and views within ``scope`` that the role can see."""
        return {
            Name(*path, name): relation
            for path, schema in self.schemas(scope).items()
            for name in scope[2:] or list(schema.relations)
            if (relation := schema.relations.get(name)) and self.access.sees(securable(relation), *path, name)
        }


def securable(relation: Table | View) -> str:
    """Return the kind of object that a GRANT calls this relation."""
    return "DYNAMIC TABLE" if isinstance(relation, Table) and relation.dynamic else kind_of(relation)


def kind_of(relation: Table | View) -> str:
    return "VIEW" if isinstance(relation, View) else "TABLE"
