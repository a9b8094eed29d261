"""Records which definition each dbt relation was last built from, so that `fresh_for` can follow its ancestors.

The manifest tells that a model has been redefined, but not whether it has been built since, nor fully refreshed.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

import msgspec

from airflow_dex.core.gate.subject import Definition
from airflow_dex.core.ledger import builds
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.reuse.records import digest
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, display

log = logging.getLogger(__name__)


class Revision(NamedTuple):
    digest: str = ""
    """Of the node's definition, and of its parents' revisions when it was built."""
    refreshed_at: float = 0.0


def read(database: Database, account: str, relations: Collection[Name]) -> dict[Name, Revision]:
    names = {_key(name): name for name in relations if name}
    stored = builds.read(database, account, names)
    return {names[key]: msgspec.json.decode(each.body, type=Revision) for key, each in stored.items()}


def begin(database: Database, account: str, now: float, built: Definition) -> Callable[[], None]:
    """Read a node's revisions before its build. Call the result, which never fails, once the relation is written."""
    found = read(database, account, [built.relation, *built.parents])
    old, parents = found.get(built.relation, Revision()), [found.get(name) for name in built.parents]
    new = Revision(digest(built.digest, parents), now if built.is_full_refresh else old.refreshed_at)

    def keep() -> None:
        try:
            if new != old:
                key = builds.Key(account, _key(built.relation))
                builds.keep(database, key, "", now, msgspec.json.encode(new).decode())
        except DexRefusal as error:
            log.warning("The ledger was not told that %s was redefined: %s", display(*built.relation), error)

    return keep


def _key(relation: Name) -> str:
    return f"revision {display(*relation)}"
