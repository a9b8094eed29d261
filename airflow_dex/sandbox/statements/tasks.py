"""CREATE, ALTER, DROP and EXECUTE TASK, and as much of CREATE TASK GRAPH as SHOW TASKS reflects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from airflow_dex.sandbox import errors, task_scheduler
from airflow_dex.sandbox.data.catalog import Name
from airflow_dex.sandbox.data.task import Task, checked, graph_of, roots_of
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.privileges import ADMIN, Access
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.session import Session
from airflow_dex.sandbox.sql.plan import evaluate
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.statements.ddl import CREATE, Creation, already_dropped


@handles(f"{CREATE} TASK", ddl=True)
def create(run: Execution, reader: Reader) -> Result:
    creation = Creation.read(reader, "TASK")
    if reader.accept("GRAPH"):
        return _create_graph_object(run, reader)
    name, condition = run.qualify(reader.path()), None
    properties: dict[str, Any] = {}
    after: list[str] = []
    while not reader.accept("AS"):
        if reader.accept("AFTER"):
            after = _siblings(run, reader, name)
        elif reader.accept("WHEN"):
            condition = _condition(reader)
        else:
            properties |= _property(run, reader, name)
    task = Task(name.name, reader.rest(), run.session.role, properties, after, condition)
    with run.account.changed:
        if kept := creation.keeps(name.name, exists=name.name in run.catalog.schema(name, write=True).tasks):
            return kept
        _store(run, name, task)
        run.access.own("TASK", *name)
    return Result.status(f"Task {name.name} successfully created.")


@handles("ALTER TASK", ddl=True)
def alter(run: Execution, reader: Reader) -> Result:
    reader.expect("ALTER TASK")
    optional, name = reader.accept("IF EXISTS"), run.qualify(reader.path())
    with run.account.changed:
        if optional and name.name not in run.catalog.schema(name).tasks:
            return Result.status()
        old = run.catalog.task(name)
        task = _altered(run, reader, name, old)
        reader.end()
        only_state = replace(old, resumed=task.resumed) == task
        run.access.require("OPERATE", "TASK", *name)
        if not only_state:
            _require_ownership(run, name)
        if only_state and not task.parents:
            if task.resumed and "SCHEDULE" not in task.properties:
                raise errors.SqlError(
                    91453, "22000", "Task should have a SCHEDULE, AFTER or FINALIZE to be resumed."
                )
            old.resumed = task.resumed
        else:
            _store(run, name, task)
    return Result.status()


@handles("DROP TASK", ddl=True)
def drop(run: Execution, reader: Reader) -> Result:
    reader.expect("DROP TASK")
    optional, name = reader.accept("IF EXISTS"), run.qualify(reader.path())
    reader.end()
    with run.account.changed:
        tasks = run.catalog.schema(name, write=True).tasks
        if name.name not in tasks:
            return already_dropped("Task", str(name), optional)
        _require_ownership(run, name)
        del tasks[name.name]
        for task in tasks.values():
            if name.name in task.parents:
                task.after = [each for each in task.after if each != name.name]
                task.properties.pop("FINALIZE", None)
                task.resumed &= bool(task.after)
    return Result.status(f"{name.name} successfully dropped.")


@handles("EXECUTE TASK")
def execute(run: Execution, reader: Reader) -> Result:
    reader.expect("EXECUTE TASK")
    name = run.qualify(reader.path())
    reader.end()
    root = run.catalog.task(name)
    run.access.require("OPERATE", "TASK", *name)
    if root.parents:
        raise errors.SqlError(91456, "22000", f"Execute task cannot be called on non-root task {name}.")
    if root.graph_object:
        raise errors.not_modelled("running a TASK GRAPH object")
    tasks = graph_of(root.name, run.catalog.schema(name).tasks)
    _require_of_owner(run, root.owner, tasks.values())
    unmet = (each for each, task in tasks.items() if task.condition and not evaluate(run, task.condition))
    task_scheduler.schedule(run.account, name, tasks, frozenset(unmet))
    return Result.status(f"Task {name.name} is scheduled to run immediately.")


def _create_graph_object(run: Execution, reader: Reader) -> Result:
    name = run.qualify(reader.path())
    reader.expect("ROOTS = (")
    root = Name(*name[:2], _sibling(run, reader, name))
    reader.expect(")")
    reader.end()
    _require_ownership(run, root)
    run.catalog.task(root).graph_object = name.name
    return Result.status(f"Task graph {name.name} successfully created.")


def _require_ownership(run: Execution, name: Name) -> None:
    if not (run.access.has_role(run.catalog.task(name).owner) or run.session.user == ADMIN):
        raise errors.not_privileged(f"task '{name.name}'")


def _require_of_owner(run: Execution, owner: str, tasks: Iterable[Task]) -> None:
    """Require the privileges to run these tasks of their owner, under whose role they run whoever starts them."""
    access = Access(run.account.roles, Session(0, "SYSTEM", owner))
    access.require("EXECUTE TASK", "ACCOUNT")
    for task in tasks:
        if warehouse := task.properties.get("WAREHOUSE"):
            access.require("USAGE", "WAREHOUSE", warehouse)
        else:
            access.require("EXECUTE MANAGED TASK", "ACCOUNT")


def _condition(reader: Reader) -> str:
    """Read the text up to the AS that starts the task's body."""
    first = reader.position
    reader.skip_past("AS")
    reader.position -= 1
    return reader.sql[reader.tokens[first].start : reader.tokens[reader.position].start].strip()


def _altered(run: Execution, reader: Reader, name: Name, task: Task) -> Task:
    action = reader.expect("RESUME", "SUSPEND", "SET", "UNSET", "ADD AFTER", "REMOVE AFTER", "MODIFY AS")
    if action in ("RESUME", "SUSPEND"):
        return replace(task, resumed=action == "RESUME")
    if action == "MODIFY AS":
        return replace(task, sql=reader.rest())
    if action.endswith("AFTER"):
        named = _siblings(run, reader, name)
        others = [each for each in task.after if each not in named]
        return replace(task, after=others + named if action == "ADD AFTER" else others)
    unset = reader.names() if action == "UNSET" else []
    properties = {key: value for key, value in task.properties.items() if key not in unset}
    while not reader.done:
        properties |= _property(run, reader, name)
    return replace(task, properties=properties)


def _property(run: Execution, reader: Reader, name: Name) -> dict[str, Any]:
    key = reader.name()
    reader.expect("=")
    if key == "FINALIZE":
        value = _sibling(run, reader, name)
    elif key == "WAREHOUSE":
        value = run.find_warehouse(reader.name_or_string()).name
    else:
        value = reader.value()
    reader.accept(",")
    return {key: checked(key, value)}


def _siblings(run: Execution, reader: Reader, name: Name) -> list[str]:
    names = [_sibling(run, reader, name)]
    while reader.accept(","):
        names.append(_sibling(run, reader, name))
    return names


def _sibling(run: Execution, reader: Reader, name: Name) -> str:
    other = run.qualify(reader.path(), name[:2])
    if other[:2] != name[:2]:
        raise _bad_graph("its tasks must be in one schema")
    return run.catalog.task(other).name


def _store(run: Execution, name: Name, task: Task) -> None:
    tasks = run.catalog.schema(name, write=True).tasks
    changed = tasks | {task.name: task}
    roots = roots_of(task, changed)
    if len(roots) != 1 or graph_of(task.name, changed).keys() & task.parents:
        raise _bad_graph("it must have one root and no cycle")
    if any(changed[parent].owner != task.owner for parent in task.parents):
        raise _bad_graph("its tasks must have one owner")
    if task.parents and "SCHEDULE" in task.properties:
        raise _bad_graph("only its root can have a schedule")
    root = roots.pop()
    finalizers = [each for each in graph_of(root, changed).values() if each.finalizes]
    if finalizers[1:] or any(
        e.after or e.finalizes != root or len(graph_of(e.name, changed)) > 1 for e in finalizers
    ):
        raise _bad_graph("it can have one finalizer, of its root, with no predecessor or child")
    if root in tasks and tasks[root].resumed:
        message = f"Unable to update graph with root task {root} since that root task is not suspended."
        raise errors.SqlError(91421, "22000", message)
    tasks[task.name] = task


def _bad_graph(reason: str) -> errors.SqlError:
    return errors.SqlError(91413, "22000", f"Invalid task graph: {reason}.")
