"""Tables of arguments, in which an argument that many entries share is explained once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from docgen.markdown import one_line, paragraphs, table

Row = tuple[str, ...]
"""An argument's name comes first."""

_MIN_USES = 3


class Arguments:
    def __init__(self, headings: Sequence[str], entries: Iterable[Sequence[Row]]) -> None:
        self._headings = headings
        # A name has one shared meaning, the commonest. An entry with another meaning keeps its own row.
        self._shared: dict[str, Row] = {}
        for row, uses in Counter(_plain(row) for rows in entries for row in rows).most_common():
            if uses >= _MIN_USES:
                self._shared.setdefault(row[0], row)

    def shared_section(self) -> str:
        return paragraphs(["## Shared arguments", table(self._headings, sorted(self._shared.values()))])

    def of_entry(self, rows: Sequence[Row]) -> str:
        own = [row for row in rows if self._shared.get(row[0]) != _plain(row)]
        names = ", ".join(row[0] for row in rows if row not in own)
        return paragraphs(
            [table(self._headings, own), names and f"[Shared arguments](#shared-arguments): {names}."]
        )


def _plain(row: Row) -> Row:
    return tuple(map(one_line, row))
