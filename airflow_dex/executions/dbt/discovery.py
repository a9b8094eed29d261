"""Finds the project of a dbt that a command has started, where that dbt does not import our plugin.

That is dbt 2, and a dbt 1 that ignores PYTHONPATH. Its manifest tells which nodes are microbatches, and its
run_results.json proves them. Neither is used for budgets or reuse.
"""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

import psutil

from airflow_dex.executions.dbt.invocation import Invocation, Node
from airflow_dex.executions.dbt.settings import NodeSettings

log = logging.getLogger(__name__)


class FoundDbt:
    def __init__(self, process: psutil.Process, command: list[str]) -> None:
        self.process = process
        self.invocation = Invocation(command, process.environ(), process.cwd(), started=process.create_time())
        self.sessions: set[object] = set()
        self.nodes: dict[str, Node] = {}
        try:
            self.nodes = {
                key: replace(node, settings=NodeSettings()) for key, node in self.invocation.nodes().items()
            }
        except Exception as error:
            log.warning(
                "dbt's manifest cannot be read, so a microbatch's full refresh is not protected: %s", error
            )


def find_dbt(known: list[FoundDbt]) -> FoundDbt | None:
    """The one dbt among this process's descendants, which may be a `known` one. None if there are several."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            command = process.cmdline()
            if command and Path(command[0]).name.lower().startswith("python"):
                command = list(dropwhile(lambda word: word.startswith("-"), command[1:]))
            if command and Path(command[0]).name == "dbt":
                found[process] = command
    if len(found) != 1:
        return None
    [(process, command)] = found.items()
    with suppress(psutil.Error):
        return next((each for each in known if each.process == process), None) or FoundDbt(process, command)
    return None
