"""The keys of the policy's sections, as the reference and the JSON Schema both need them."""

from __future__ import annotations

import ast
import inspect
from itertools import pairwise
from typing import Any, NamedTuple, get_type_hints

from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.policy import file, model
from docgen.markdown import one_line


class Key(NamedTuple):
    name: str
    annotation: Any
    description: str
    is_required: bool
    default: Any
    """As the file would write it. None if the key is unset or empty by default."""


def keys_of(section: type[model.Section]) -> list[Key]:
    hints, descriptions = get_type_hints(section, include_extras=True), _docstrings(section)
    keys = []
    inherited = model.Whom.model_fields if issubclass(section, model.Team) else {}
    for name, field in sorted(section.model_fields.items(), key=lambda each: each[0] in inherited):
        if section is model.Policy and name in file._NOT_IN_THE_FILE:
            continue
        if name not in descriptions:
            raise ValueError(f"{section.__name__}.{name} has no docstring. Write one below the field.")
        default = None if field.is_required() or field.default_factory else field.default
        keys.append(
            Key(name, hints[name], descriptions[name], field.is_required(), _written(default, hints[name]))
        )
    return keys


def _written(default: Any, annotation: Any) -> Any:
    if annotation == model.Age and default >= 86400:
        return f"{default / 86400:g}d"
    if annotation in (model.Age, model.Duration):
        return Amount(0).written(default)
    if annotation == model.AgeOrOff:
        return int(default)
    if default in ((), {}, ""):
        return None
    return list(default) if isinstance(default, tuple) else default


def _docstrings(section: type) -> dict[str, str]:
    """Read here and not by pydantic, which would parse the model's source in every task."""
    node: Any = ast.parse(inspect.getsource(section)).body[0]
    return (_docstrings(base) if issubclass(base := section.__mro__[1], model.Team) else {}) | {
        ast.unparse(field.target): one_line(ast.literal_eval(after.value))
        for field, after in pairwise(node.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }
