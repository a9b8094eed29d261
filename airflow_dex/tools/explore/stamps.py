"""Reads stamps that tell whether a table has changed, as its rows and bytes do not after an UPDATE."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing, suppress

from snowflake.connector.errors import Error, ProgrammingError

from airflow_dex.core.reuse.reading import Reader, Reading
from airflow_dex.core.reuse.records import Doubt
from airflow_dex.executions.logins import metadata_session
from airflow_dex.guard import Name
from airflow_dex.tools.context import ToolContext
from airflow_dex.tools.explore.relation import Relation

_BATCH = 100
_NO_SUCH_WAREHOUSE = "DEX_NO_WAREHOUSE"
_NEEDS_A_WAREHOUSE = 606


def read(context: ToolContext, relations: Sequence[Relation]) -> dict[Name, str]:
    """Return each relation's stamp, which differs after any change. No warehouse wakes.

    A relation has no stamp if its change token cannot be read or trusted. Tokens are read in a session with no
    warehouse, so a read that turns out to need one fails and costs nothing.
    """
    names, reading = [relation.name for relation in relations if relation.rows], Reading()
    if not names:
        return {}
    session = metadata_session(context.gate_context.gate, context.parameters, _NO_SUCH_WAREHOUSE)
    with closing(session), suppress(Error):
        if not session.rows("select current_warehouse() as name")[0]["name"]:
            reader = Reader(context.account.metadata.rows, session.rows)
            starts = range(0, len(names), _BATCH)
            for start in context.progress.over("Batches of tables checked", starts, len(starts)):
                _read_batch(reader, reading, names[start : start + _BATCH])
    return {name: found.stamp for name, found in reading.relations.items() if not found.definition.doubt}


def _read_batch(reader: Reader, reading: Reading, names: Sequence[Name]) -> None:
    """Read a batch of stamps. One unreadable table fails the whole batch, so then retry each table alone."""
    try:
        reader.add_to(reading, names)
    except (ProgrammingError, Doubt) as error:
        if getattr(error, "errno", None) == _NEEDS_A_WAREHOUSE:
            raise
        for name in names if len(names) > 1 else ():
            _read_batch(reader, reading, [name])
