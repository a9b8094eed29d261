"""What CREATE and DROP have in common, whatever the object."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Name, Schema, Table, View, kind_of, securable
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import OWNERSHIP
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql.reader import Reader

CREATE = "CREATE( OR REPLACE)?"


@dataclass(frozen=True)
class Creation:
    """The words of a CREATE up to the object's name."""

    kind: str
    replace: bool
    optional: bool
    modifiers: frozenset[str]

    @classmethod
    def read(cls, reader: Reader, kind: str) -> Creation:
        reader.expect("CREATE")
        replace, modifiers = reader.accept("OR REPLACE"), set()
        while not reader.accept(kind):
            modifiers.add(reader.take("word").key)
        optional = reader.accept("IF NOT EXISTS")
        if replace and optional:
            raise errors.syntax("OR REPLACE and IF NOT EXISTS are incompatible")
        return cls(kind, bool(replace), bool(optional), frozenset(modifiers))

    @property
    def temporary(self) -> bool:
        return bool(self.modifiers & {"TEMP", "TEMPORARY", "VOLATILE"})

    def keeps(self, name: str, *, exists: bool) -> Result | None:
        """The answer when an existing object is to stay, or None when the CREATE goes ahead."""
        if not exists or self.replace:
            return None
        if not self.optional:
            raise errors.exists(name)
        return Result.status(f"{name} already exists, statement succeeded.")

    def keeps_relation(self, run: Execution, name: Name) -> Result | None:
        relations = run.catalog.schema(name, write=True).relations
        if not (self.temporary and self.kind == "TABLE"):
            kind = "DYNAMIC TABLE" if "DYNAMIC" in self.modifiers else self.kind
            run.access.require(f"CREATE {kind}", "SCHEMA", *name[:2])
        old = run.session.temporary.get(name) if self.temporary else relations.get(name.name)
        if old and kind_of(old) != self.kind:
            message = f"SQL compilation error:\nObject '{name.name}' already exists as {kind_of(old)}"
            raise errors.SqlError(1998, "42710", message)
        if old and self.replace:
            run.access.require(OWNERSHIP, securable(old), *name)
        return self.keeps(name.name, exists=old is not None)

    def publish(
        self,
        run: Execution,
        name: Name,
        relation: Table | View,
        *,
        copies_grants: bool = False,
        source: Name | None = None,
    ) -> Result:
        """Give a finished table or view its name. Until now, a kill leaves the old one in place.

        COPY GRANTS copies the grants of the replaced relation, or else of the ``source`` of a CLONE or LIKE.
        """
        with run.account.changed:
            run.query.check()
            if kept := self.keeps_relation(run, name):
                return kept
            if not self.temporary:
                keep_for_undrop(run, name)
                original = name if name.name in run.catalog.schema(name).relations else source
                run.access.own(securable(relation), *name, grants_of=original if copies_grants else None)
            put(run, name, relation, temporary=self.temporary)
        return Result.status(f"{self.kind.title()} {name.name} successfully created.")


def find(run: Execution, name: Name, kind: str | None = None) -> Table | View | None:
    """The table or view that a DROP or an ALTER names, if the role can see one."""
    if name not in run.session.temporary and not run.catalog.has(name.database, name.schema):
        return None
    relation = run.session.temporary.get(name) or run.catalog.schema(name, write=True).relations.get(
        name.name
    )
    if relation and not run.access.sees(securable(relation), *name):
        return None
    if relation and kind and kind_of(relation) != kind:
        raise errors.wrong_kind(kind_of(relation), kind)
    return relation


def put(run: Execution, name: Name, relation: Table | View, *, temporary: bool) -> None:
    if temporary:
        run.session.temporary[name] = relation
    else:
        run.catalog.schema(name, write=True).relations[name.name] = relation


def remove(run: Execution, name: Name) -> None:
    if not run.session.temporary.pop(name, None):
        del run.catalog.schema(name, write=True).relations[name.name]


def keep_for_undrop(run: Execution, name: Name) -> None:
    schema = run.catalog.schema(name, write=True)
    if isinstance(table := schema.relations.get(name.name), Table):
        schema.dropped[name.name] = table


def note_ddl(run: Execution, *relations: Table | View) -> None:
    for relation in relations:
        if isinstance(relation, Table) and run.account.readings["token_of_ddl"] == "moved":
            relation.move_token()


def already_dropped(kind: str, name: str, optional: object) -> Result:
    if not optional:
        raise errors.missing(kind, name)
    return Result.status(f"Drop statement executed successfully ({name} already dropped).")


def drop_from_schema(
    run: Execution, reader: Reader, kind: str, objects: Callable[[Schema], dict[str, Any]]
) -> Result:
    """Carry out a DROP of a kind of object that nothing else refers to."""
    reader.expect(f"DROP {kind.upper()}")
    optional, name = reader.accept("IF EXISTS"), run.qualify(reader.path())
    reader.end()
    if not objects(run.catalog.schema(name, write=True)).pop(name.name, None):
        return already_dropped(kind, str(name), optional)
    return Result.status(f"{name.name} successfully dropped.")
