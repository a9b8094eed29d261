"""Each argument that a DAG author can pass has a `:param` line, in the class or function that defines it."""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
import re

import pytest

from airflow_dex import operators, sensors
from airflow_dex.cosmos import DexProfileConfig, DexSnowflakeProfileMapping
from airflow_dex.hooks.snowflake import DexSnowflakeHook
from airflow_dex.operators.warehouse import resized
from airflow_dex.sandbox import Sandbox
from airflow_dex.triggers.budget import DexBudgetTrigger


def classes_in(package):
    """With the private bases, whose arguments the public classes inherit."""
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        members = inspect.getmembers(importlib.import_module(found.name), inspect.isclass)
        yield from (member for _, member in members if member.__module__ == found.name)


def own_arguments(public):
    """Read from the source, because Airflow replaces each operator's __init__ with a wrapper."""
    [node] = ast.parse(inspect.getsource(public)).body
    if "dataclass" in map(ast.unparse, node.decorator_list):
        declared = {part.target.id for part in node.body if isinstance(part, ast.AnnAssign)}
        return declared & {field.name for field in dataclasses.fields(public) if field.init}
    functions = (
        [node]
        if inspect.isfunction(public)
        else [n for n in node.body if getattr(n, "name", "") == "__init__"]
    )
    return {arg.arg for f in functions for arg in (*f.args.args, *f.args.kwonlyargs)} - {"self"}


PUBLIC = [
    *classes_in(operators),
    *classes_in(sensors),
    DexBudgetTrigger,
    DexSnowflakeHook,
    DexSnowflakeProfileMapping,
    DexProfileConfig,
    resized,
    Sandbox,
]


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__name__)
def test_the_param_lines_match_the_arguments(public):
    assert set(re.findall(r":param (\w+): \S", public.__doc__ or "")) == own_arguments(public)
