"""The reference of the policy's keys and of Airflow's `[dex]` section."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from airflow_dex.core.policy import model
from airflow_dex.provider import get_provider_info
from docgen.fields import Key, keys_of
from docgen.markdown import paragraphs, table
from docgen.schema import form_of

_HEADINGS = ["Key", "Value", "Default", "Meaning"]


def as_markdown() -> str:
    top = keys_of(model.Policy)
    parts = []
    for key in top:
        if _section_in(key.annotation):
            parts += [f"## {key.name}", key.description, table(_HEADINGS, _rows_below(key, ""))]
    options = get_provider_info()["config"]["dex"]["options"]
    return paragraphs(
        [
            *parts,
            "## Other keys",
            table(_HEADINGS, (_row(key, "") for key in top if not _section_in(key.annotation))),
            "## Choosing tasks",
            "An override, a named budget, a set-aside, a notifier and a team choose their tasks with these keys. Each "
            "key that is given must match, and any one of its patterns will do. A team takes all but the last two.",
            table(_HEADINGS, (_row(key, "") for key in keys_of(model.Selector))),
            "## Airflow options",
            "These go in the `[dex]` section of Airflow's configuration, not in the policy file.",
            table(
                ["Option", "Meaning"], ((f"`{name}`", each["description"]) for name, each in options.items())
            ),
        ]
    )


def _section_in(annotation: Any) -> type[model.Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, model.Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def _rows_below(parent: Key, prefix: str) -> Iterator[list[str]]:
    if section := _section_in(parent.annotation):
        prefix += parent.name + {dict: ".NAME.", tuple: "[]."}.get(get_origin(parent.annotation), ".")
        chooses = issubclass(section, model.Team)
        if chooses:
            yield [f"`{prefix}dags` and so on", "", "", "[The keys that choose its tasks](#choosing-tasks)."]
        for key in (key for key in keys_of(section) if not (chooses and key.name in model.Whom.model_fields)):
            yield _row(key, prefix)
            yield from _rows_below(key, prefix)


def _row(key: Key, prefix: str) -> list[str]:
    written = key.default if isinstance(key.default, str) else json.dumps(key.default)
    default = "required" if key.is_required else "" if key.default is None else f"`{written}`"
    return [f"`{prefix}{key.name}`", _value(key.annotation), default, key.description]


def _value(annotation: Any) -> str:
    origin, args = get_origin(annotation), get_args(annotation)
    if form := form_of(annotation):
        return form
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in args[:-1]) + f" or `{args[-1]}`"
    if origin is tuple:
        return f"list ({_value(args[0])})"
    if origin is dict:
        return f"mapping to {_value(args[1])}"
    if args:
        return _value(args[0])
    return "anything" if annotation is Any else "keys"
