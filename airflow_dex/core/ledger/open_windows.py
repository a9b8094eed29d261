"""The open windows, as one transaction sees and changes them.

Each is stored whole and as an outline. A transaction reads every outline, and only the windows that it asks for.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence, ValuesView
from typing import Any

from sqlalchemy import Integer, bindparam, func, literal, literal_column, null, select

from airflow_dex.core.billing.windows import Outline, Window
from airflow_dex.core.ledger import stored_json
from airflow_dex.core.ledger.batch import Batch, as_json, replacing
from airflow_dex.core.ledger.schema import windows

NO_FIGURES = (literal_column("0", Integer).label("seconds"), literal_column("0", Integer).label("credits"))
"""A transaction reads its whole state as one union, with rows of a kind, a key, a text, seconds and credits."""

WHOLE = select(literal("window"), windows.c.id, windows.c.body, *NO_FIGURES)
"""Reads every window whole. Every format of the ledger can answer this query."""

_AMONG = windows.c.id.in_(bindparam("window_ids"))
_SOME, _DELETE = WHOLE.where(_AMONG), windows.delete().where(_AMONG)
_JOINED = func.aggregate_strings(func.coalesce(windows.c.outline, windows.c.body), ",")

OUTLINED = (select(literal("outlines"), null(), _JOINED, *NO_FIGURES), _SOME)
"""One row with all the outlines, and one for each of `window_ids`. A window that an older release wrote comes whole."""

_Listed = list[Outline | Window]


class OpenWindows(Mapping[str, Window]):
    """The open windows, by id."""

    def __init__(self, batch: Batch, rows: Sequence[Any]) -> None:
        """`rows` include the answer to `OUTLINED` or to `WHOLE`."""
        self._batch = batch
        joined = next((row[2] for row in rows if row[0] == "outlines"), None) or ""
        listed = stored_json.decode(f"[{joined}]", _Listed)
        self._outlines = {each.id: each if isinstance(each, Outline) else each.outline for each in listed}
        self._whole: dict[str, Window] = {}
        self._removed: set[str] = set()
        self._note([row for row in rows if row[0] == "window"])

    def __getitem__(self, window_id: str) -> Window:
        if window_id not in self:
            raise KeyError(window_id)
        return self.whole([window_id])[0]

    def __contains__(self, window_id: object) -> bool:
        return window_id in self._outlines

    def __iter__(self) -> Iterator[str]:
        return iter(self._outlines)

    def __len__(self) -> int:
        return len(self._outlines)

    def values(self) -> ValuesView[Window]:
        self.whole(self._outlines)
        return super().values()

    @property
    def outlines(self) -> Collection[Outline]:
        return self._outlines.values()

    def on(self, place: str) -> list[Outline]:
        return [outline for outline in self.outlines if outline.place == place]

    def whole(self, ids: Collection[str]) -> list[Window]:
        unread = [window_id for window_id in ids if window_id not in self._whole]
        for some in self._batch.slices(unread):
            self._note(self._batch.read(_SOME, window_ids=some))
        return [self._whole[window_id] for window_id in ids]

    def put(self, window: Window) -> None:
        self._keep(window)
        row = {
            "id": window.id,
            "body": stored_json.encode(window),
            "outline": as_json(self._outlines[window.id]),
        }
        self._removed.discard(window.id)
        self._batch.insert(windows, row, on_conflict=replacing("body", "outline"))

    def remove(self, window_id: str) -> None:
        del self._outlines[window_id]
        self._whole.pop(window_id, None)
        self._removed.add(window_id)

    def save(self) -> None:
        for some in self._batch.slices(self._removed):
            self._batch.write(_DELETE, window_ids=some)
        self._removed.clear()

    def _note(self, rows: Sequence[Any]) -> None:
        for row in rows:
            self._keep(stored_json.decode(row[2], Window))

    def _keep(self, window: Window) -> None:
        self._whole[window.id], self._outlines[window.id] = window, window.outline
