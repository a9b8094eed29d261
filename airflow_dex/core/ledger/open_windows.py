"""The open windows, as one transaction sees and changes them.

Each is stored whole and as an outline. A transaction reads every outline, and only the windows that it asks for.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence, ValuesView
from typing import Any

from airflow_dex.core.billing.windows import Outline, Window
from airflow_dex.core.ledger import stored_json
from airflow_dex.core.ledger.batch import Batch, as_json, marks, replacing

WHOLE = "SELECT 'window', id, body, 0, 0 FROM dex_windows"
"""Every format of the ledger can answer this."""

_JOINS_TEXT = {"sqlite": "group_concat", "postgresql": "string_agg"}
_PUT = replacing("id", "body", "outline")
_IDS_AT_ONCE = 500
_Listed = list[Outline | Window]


def query(batch: Batch, window_id: str) -> tuple[str, list[str]]:
    """One row with all the outlines, and one with this window. A window that an older release wrote comes whole."""
    joined = f"{_JOINS_TEXT[batch.dialect]}(coalesce(outline, body), ',')"
    sql = f"SELECT 'outlines', '', {joined}, 0, 0 FROM dex_windows"
    return (f"{sql} UNION ALL {WHOLE} WHERE id = ?", [window_id]) if window_id else (sql, [])


class OpenWindows(Mapping[str, Window]):
    """By id."""

    def __init__(self, batch: Batch, rows: Sequence[Any]) -> None:
        """`rows` include the answer to `query` or to `WHOLE`."""
        self._batch = batch
        joined = next((row[2] for row in rows if row[0] == "outlines"), None) or ""
        listed = stored_json.decode(f"[{joined}]", _Listed)
        self._outlines = {each.id: each if isinstance(each, Outline) else each.outline for each in listed}
        self._whole: dict[str, Window] = {}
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
        for start in range(0, len(unread), _IDS_AT_ONCE):
            some = unread[start : start + _IDS_AT_ONCE]
            self._note(self._batch.read(f"{WHOLE} WHERE id IN {marks(some)}", *some))
        return [self._whole[window_id] for window_id in ids]

    def put(self, window: Window) -> None:
        self._keep(window)
        row = {
            "id": window.id,
            "body": stored_json.encode(window),
            "outline": as_json(self._outlines[window.id]),
        }
        self._batch.insert("dex_windows", row, on_conflict=_PUT)

    def remove(self, window_id: str) -> None:
        del self._outlines[window_id]
        self._whole.pop(window_id, None)
        self._batch.write("DELETE FROM dex_windows WHERE id = ?", window_id)

    def _note(self, rows: Sequence[Any]) -> None:
        for row in rows:
            self._keep(stored_json.decode(row[2], Window))

    def _keep(self, window: Window) -> None:
        self._whole[window.id], self._outlines[window.id] = window, window.outline
