"""One reason for which tasks would be refused or stopped, and the change to the policy that admits them."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from glob import escape
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from airflow_dex.core.policy.file import Keys
from airflow_dex.core.policy.loading import escaped
from airflow_dex.guard import Name, display
from airflow_dex.tools.replay.tasks import Task


@dataclass
class Hit:
    """What a cause would have done to one task. Tries are counted only if the cause is a budget."""

    refused: int = 0
    stopped: int = 0
    run_id: str = ""
    """The latest run that was hit."""


@dataclass
class Cause:
    code: str
    message: str
    tasks: dict[tuple[str, str], Hit] = field(default_factory=dict)
    keys: Keys = field(default_factory=dict)
    """The keys to set: at the top of the file, or else in the override with the index `within`."""
    within: int | None = None
    overrides: list[Keys] = field(default_factory=list)
    """The overrides to add after the existing ones."""

    def hit(self, task: Task) -> Hit:
        return self.tasks.setdefault((task.dag_id, task.task_id), Hit())

    def set(self, key: str, value: object, task: Task) -> None:
        """Suggest a value for a dotted key, at the place from which the task's policy gets that key."""
        self.within, self.keys = task.policy.origins.get(key), nested(key, value)

    def override(self, task: Task, key: str, value: object) -> None:
        """Suggest an override that sets a dotted key for one task."""
        added = {"dags": escape(task.dag_id), "tasks": escape(task.task_id), **nested(key, value)}
        if added not in self.overrides[-1:]:
            self.overrides.append(added)

    @property
    def yaml(self) -> str:
        if self.overrides:
            return "# Add after the other overrides:\n" + dumped({"overrides": self.overrides})
        where = "at the top of the file" if self.within is None else f"in overrides[{self.within}]"
        return f"# Set {where}:\n{dumped(self.keys)}"

    def apply(self, policy: Any) -> None:
        """Make the suggested change to the keys of the replayed policy file."""
        if self.overrides:
            policy["overrides"] = [*(policy.get("overrides") or ()), *self.overrides]
        lay_over(policy if self.within is None else policy["overrides"][self.within], self.keys)


def lay_over(keys: Any, changes: Keys) -> None:
    """Merge `changes` into `keys`, in place and at every depth."""
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(keys.get(key), dict):
            lay_over(keys[key], value)
        else:
            keys[key] = value


def nested(key: str, value: object) -> Keys:
    """Turn a dotted key and its value into the policy file's nested keys.

    >>> nested("budgets.a.b.limit", "2h")
    {'budgets': {'a.b': {'limit': '2h'}}}
    """
    section, _, rest = key.partition(".")
    if section == "budgets":
        return {section: {rest.removesuffix(".limit"): {"limit": value}}}
    return {section: {rest: value}}


def written(name: Name) -> str:
    """Format a name so that the policy reads it back as the same name."""
    return escaped(display(*name))


def block(keys: Keys) -> CommentedMap:
    """Return a mapping that is dumped with each key on a line of its own."""
    mapping = CommentedMap(keys)
    mapping.fa.set_block_style()
    return mapping


def dumped(keys: Keys) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = None, 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda to, _: to.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    yaml.dump(keys, text)
    return text.getvalue()
