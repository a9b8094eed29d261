"""Runs our own code when a task ends, beside whatever its author has set."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

State = Literal["executed", "success", "failed", "skipped", "up_for_retry"]
"""When a callback runs. "executed" is just after `execute` returns, before Airflow sets the task's state."""

_CALLBACKS: dict[State, str] = {
    "success": "on_success_callback",
    "failed": "on_failure_callback",
    "skipped": "on_skipped_callback",
    "up_for_retry": "on_retry_callback",
}
ENDS = tuple(_CALLBACKS)


def add(task: Any, ours: Callable[[Any, str], None], states: Iterable[State], *, first: bool = False) -> None:
    """Call `ours` with the context and the state: after the author's callbacks, unless it is `first`."""
    for state in states:
        if state == "executed":
            _after_execute(task, ours)
            continue

        def callback(context: Any, state: str = state) -> None:
            ours(context, state)

        # The list may be shared with other tasks, and a cluster policy may have put a function or None there.
        theirs = getattr(task, _CALLBACKS[state]) or []
        theirs = theirs if isinstance(theirs, list | tuple) else [theirs]
        setattr(task, _CALLBACKS[state], [callback, *theirs] if first else [*theirs, callback])


def _after_execute(task: Any, ours: Callable[[Any, str], None]) -> None:
    """Call `ours` after `post_execute`. If that is a generator of metadata, the replacement must be one too."""
    theirs = task.post_execute

    def plain(context: Any, *args: Any) -> None:
        theirs(context, *args)
        ours(context, "executed")

    def yielding(context: Any, *args: Any) -> Iterator[Any]:
        yield from theirs(context, *args)
        ours(context, "executed")

    task.post_execute = yielding if inspect.isgeneratorfunction(theirs) else plain
