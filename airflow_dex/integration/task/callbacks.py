"""Runs our own code when a task ends, beside whatever its author has set."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

State = Literal["executed", "success", "failed", "skipped", "up_for_retry"]
"""The first is straight after `execute` has returned, before Airflow sets the task's state."""

_CALLBACKS = {
    "success": "on_success_callback",
    "failed": "on_failure_callback",
    "skipped": "on_skipped_callback",
    "up_for_retry": "on_retry_callback",
}


def add(
    task: Any,
    ours: Callable[[Any, str], None],
    states: Iterable[State],
    *,
    first: bool = False,
    while_running_them: bool = False,
) -> None:
    """`ours` is given the context and the state. It comes after the author's callbacks, unless it is `first`.

    With `while_running_them`, it is called even if Airflow is already going through the author's callbacks.
    """
    for state in states:
        if state == "executed":
            _after_execute(task, ours)
            continue

        def callback(context: Any, state: str = state) -> None:
            ours(context, state)

        name, theirs = _CALLBACKS[state], getattr(task, _CALLBACKS[state])
        if while_running_them:
            theirs.append(callback)
        else:  # The list may be shared with other tasks, through `default_args`.
            setattr(task, name, [callback, *theirs] if first else [*theirs, callback])


def _after_execute(task: Any, ours: Callable[[Any, str], None]) -> None:
    """Airflow runs a generator's `post_execute` for the metadata that it yields, so ours must then be one too."""
    theirs = task.post_execute

    def plain(context: Any, *args: Any) -> None:
        theirs(context, *args)
        ours(context, "executed")

    def yielding(context: Any, *args: Any) -> Iterator[Any]:
        yield from theirs(context, *args)
        ours(context, "executed")

    task.post_execute = yielding if inspect.isgeneratorfunction(theirs) else plain
