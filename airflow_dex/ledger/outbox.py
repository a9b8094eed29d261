"""Settlements that the ledger could not take, kept on this host until it can."""

from __future__ import annotations

import logging
from pathlib import Path

from msgspec import DecodeError, json

from airflow_dex.ledger.ledger import Ledger
from airflow_dex.ledger.records import Settlement

log = logging.getLogger(__name__)


class Outbox:
    """If the host is lost, so is this: the window then expires and is charged in full."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keep(self, settlement: Settlement) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            partial = self._folder / f"{settlement.window.id}.partial"
            partial.write_bytes(json.encode(settlement))
            partial.replace(partial.with_suffix(".json"))
        except OSError as error:
            log.warning("The settlement cannot be kept (%s), so its window will be charged in full.", error)

    def deliver(self, ledger: Ledger, now: float) -> None:
        for path in sorted(self._folder.glob("*.json")):
            try:
                ledger.settle(json.decode(path.read_bytes(), type=Settlement, strict=False), now)
                path.unlink()
            except FileNotFoundError:
                pass  # Another task on this host delivered it.
            except (OSError, DecodeError):
                log.warning("%s is unreadable, so its window is charged in full. Delete the file.", path)
