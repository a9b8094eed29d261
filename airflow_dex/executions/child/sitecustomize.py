"""Runs as a task's child starts, and patches Snowflake's connector and `subprocess` once they are imported.

Every Python that the task starts pays for this module, so it imports nothing that Python has not loaded already.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from types import ModuleType
    from typing import Any

VARIABLE = "AIRFLOW_DEX_GATE"
"""The variable with the address for children's logins. The address gives no access to Snowflake."""

FOLDER = os.path.dirname(__file__)  # noqa: PTH120
CONNECTORS = ("snowflake.connector", "snowflake.connector.aio")

_POSITIONAL = (
    *("bufsize", "executable", "stdin", "stdout", "stderr", "preexec_fn", "close_fds", "shell", "cwd", "env"),
    *(
        "universal_newlines",
        "startupinfo",
        "creationflags",
        "restore_signals",
        "start_new_session",
        "pass_fds",
    ),
)
"""Popen's parameters after `args`."""


def variables(env: Mapping[Any, Any], address: str) -> dict[str, str]:
    """Return the variables with which a new Python process finds the task."""
    return {"PYTHONPATH": os.pathsep.join(filter(None, [FOLDER, without_ours(env)])), VARIABLE: address}


def without_ours(env: Mapping[Any, Any]) -> str:
    """Return an environment's PYTHONPATH as its user wrote it."""
    return os.pathsep.join(each for each in env.get("PYTHONPATH", "").split(os.pathsep) if each != FOLDER)


def before_each_process(subprocess: ModuleType, amend: Callable[[Any, dict[str, Any]], None]) -> None:
    """Call `amend` with each new process's command, and with Popen's keyword arguments, which it may change."""
    from functools import wraps

    stock = subprocess.Popen.__init__

    @wraps(stock)
    def start(process: Any, args: Any, *more: Any, **options: Any) -> None:
        options.update(zip(_POSITIONAL, more))  # noqa: B905
        amend(args, options)
        stock(process, args, **options)

    subprocess.Popen.__init__ = start


def pass_on(options: dict[str, Any], address: str) -> None:
    """Add our variables to the environment that Popen is given, or would take from this process."""
    given = options.get("env")
    env = {os.fsdecode(k): os.fsdecode(v) for k, v in (os.environ if given is None else given).items()}
    options["env"] = {**env, **variables(env, address)}


class _AfterImport:
    """An import finder that delegates to the other finders, and runs an action after a listed module loads."""

    def __init__(self, actions: Mapping[str, Callable[[ModuleType], None]]) -> None:
        self._actions, self._finding = actions, set()  # type: ignore[var-annotated]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._actions or name in self._finding:
            return None
        self._finding.add(name)  # Another finder of this kind may ask all the finders again.
        try:
            found = (
                each.find_spec(name, path, target) for each in sys.meta_path if hasattr(each, "find_spec")
            )
            spec = next(filter(None, found), None)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_act(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    self._actions[name](module)

            spec.loader.exec_module = run_and_act  # type: ignore[method-assign]
        return spec


def _install_patches(address: str) -> None:
    def patch_connector(module: ModuleType) -> None:
        from importlib.machinery import PathFinder
        from importlib.util import module_from_spec

        spec: Any = PathFinder.find_spec("airflow_dex_logins", [FOLDER])
        logins = module_from_spec(spec)
        spec.loader.exec_module(logins)
        logins.patch(module, logins.Task(address).log_in)

    def patch_subprocess(module: ModuleType) -> None:
        # A child that runs a task of its own has another address for that task's children.
        before_each_process(module, lambda _, options: pass_on(options, os.environ.get(VARIABLE, address)))

    actions = {"subprocess": patch_subprocess, **dict.fromkeys(CONNECTORS, patch_connector)}
    for name in [name for name in actions if name in sys.modules]:
        actions.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(actions))


def _run_shadowed_sitecustomize() -> None:
    sys.path[:] = [each for each in sys.path if each != FOLDER]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    if os.environ.get(VARIABLE):
        _install_patches(os.environ[VARIABLE])
    _run_shadowed_sitecustomize()
