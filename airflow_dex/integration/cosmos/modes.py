"""A Cosmos operator's execution mode and dbt node, and which of the modes can be gated."""

from __future__ import annotations

from typing import Any

from airflow_dex.exceptions import DexRefusal

ON_WORKER = ("LOCAL", "VIRTUALENV", "WATCHER")
IN_CONTAINER = ("KUBERNETES", "DOCKER")

_PACKAGE = "cosmos.operators."
_OTHER_NAMES = {"_asynchronous": "AIRFLOW_ASYNC", "_watcher": "WATCHER", "base": "custom"}


def mode_of(kind: type) -> str | None:
    """The execution mode of an operator class, or None if the class is not Cosmos's.

    Cosmos names each mode's module after the mode, so no provider has to be imported.
    """
    modules = [
        base.__module__.removeprefix(_PACKAGE).partition(".")[0]
        for base in kind.__mro__
        if base.__module__.startswith(_PACKAGE)
    ]
    # `base` has the mixins that every mode's operators share.
    module = next((name for name in modules if name != "base"), "base")
    return _OTHER_NAMES.get(module, module.upper()) if modules else None


def own_node(task: Any) -> dict[str, Any]:
    """The node that Cosmos made a task for, if any. A model's test task is given the model's, but does not run it."""
    node: dict[str, Any] = (getattr(task, "extra_context", None) or {}).get("dbt_node_config") or {}
    return node if getattr(task, "base_cmd", None) != ["test"] or node.get("resource_type") == "test" else {}


def not_gated(kind: type) -> DexRefusal:
    mode = mode_of(kind)
    if mode in IN_CONTAINER:
        return DexRefusal(
            "not_gated",
            f"{kind.__name__} starts dbt outside Cosmos's execute(). Call super().execute(context).",
        )
    return DexRefusal(
        "not_gated",
        f"The execution mode {mode} ({kind.__name__}) cannot be gated, so dbt was not started. "
        f"Use one of {', '.join(ON_WORKER + IN_CONTAINER)}.",
    )
