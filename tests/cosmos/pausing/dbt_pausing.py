"""A dbt plugin that counts each node's statements, and holds a node named like `merge__3` after its third.

The folder in DEX_PAUSING gets a line in `sent` for each statement, and a file for each node that is held. The node
`late` waits to start until a file `late` is there. All go on when `go` is.
"""

import os
import threading
import time
from collections import Counter
from pathlib import Path

from dbt.adapters.sql import SQLConnectionManager

_folder, _add_query = Path(os.environ["DEX_PAUSING"]), SQLConnectionManager.add_query
_counts, _lock = Counter(), threading.Lock()


def _wait_for(*names):
    while not any((_folder / name).exists() for name in names):
        time.sleep(0.5)


def _pausing(manager, *arguments, **options):
    kind, _, node = manager.get_thread_connection().name.partition(".small.")
    last = int(node.partition("__")[2] or 10**6)
    if node == "late":
        _wait_for("late", "go")
    with _lock:
        _counts[node] += 1
        number = _counts[node]
    if number > last:  # It is one of a microbatch's other threads.
        _wait_for("go")
    answer = _add_query(manager, *arguments, **options)
    if kind in ("model", "seed", "snapshot", "test"):
        with (_folder / "sent").open("a") as sent:
            print(node, file=sent)
    if number == last:
        (_folder / f"{node}.held").touch()
        _wait_for("go")
    return answer


SQLConnectionManager.add_query = _pausing
