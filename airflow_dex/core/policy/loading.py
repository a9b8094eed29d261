"""From the policy file's bytes to plain keys and values. No error quotes the file, which may hold a token."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from airflow_dex.core.policy import typos

MAX_BYTES, MAX_DIGITS = 256_000, 100
MAX_VALUES, MAX_CHARACTERS, MAX_DEPTH = 50_000, 1_000_000, 20
"""Limits on the file with each alias, merge key and variable filled in."""

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^{}]*))?\}")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")

Variables = Mapping[str, str | None]


class Unreadable(Exception):
    """A file that cannot be loaded. The message has the cause and the fix."""


class Written(dict[Any, Any]):
    """A mapping of the file. YAML reads both a blank and `null` as None, and this tells them apart."""

    node: MappingNode

    @cached_property
    def blank_keys(self) -> set[str]:
        values = {key.value: value for key, value in self.node.value if isinstance(key, ScalarNode)}
        return {key for key, value in values.items() if value.value == "" and value.tag.endswith(":null")}


def variables_in(content: bytes) -> tuple[tuple[str, str | None], ...]:
    """The environment variables that the file may name, with their values."""
    names = {found[2] for found in _VARIABLE.finditer(content.replace(b"\0", b"").decode("latin-1"))}
    return tuple((name, os.environ.get(name)) for name in sorted(names))


def load(content: bytes, variables: Variables | None = None) -> dict[str, Any]:
    """Load the file's keys. `variables` count towards the file's size, but are not yet filled in."""
    if len(content) > MAX_BYTES:
        raise Unreadable(f"it is larger than {MAX_BYTES:,} bytes. Cover many DAGs with one pattern.")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        if root := yaml.compose(content):
            _check(root, variables or {})
        keys = root and yaml.constructor.construct_document(root)
    except Unreadable:
        raise
    except RecursionError:
        raise Unreadable(f"it nests deeper than {MAX_DEPTH} levels. Flatten it.") from None
    except Exception as error:
        raise Unreadable(typos.of_error(error, content)) from None
    if not isinstance(keys := {} if keys is None else keys, dict):
        typo = typos.of_keys(content, ["budgets?", "snowflake"])
        raise Unreadable(typo or "it must be keys with values, such as `budget: {ceiling: 15m}`.")
    return keys


def expanded(value: Any, variables: Variables, where: str = "") -> Any:
    """Fill in `${NAME}` and `${NAME:-default}`. A variable's text is never read as YAML.

    >>> expanded({"a": ["${X}_WH", "${Y:-15m}", "$${X}"]}, {"X": "ETL"})
    {'a': ['ETL_WH', '15m', '${X}']}
    """

    def filled(found: re.Match[str]) -> str:
        escaped, name, default = found.groups()
        if escaped:
            return found[0][1:]
        if (text := variables.get(name) or default) is None:
            raise Unreadable(
                f"{where} needs the environment variable {name}, which is unset or empty here. "
                f"Set it, or give it a default: ${{{name}:-value}}."
            )
        return text

    if isinstance(value, dict):
        within = {key: f"{where}.{as_far_as_a_key(str(key))}".lstrip(".") for key in value}
        return {key: expanded(each, variables, within[key]) for key, each in value.items()}
    if isinstance(value, list):
        return [expanded(each, variables, f"{where}[{index}]") for index, each in enumerate(value)]
    return _VARIABLE.sub(filled, value) if isinstance(value, str) else value


def escaped(text: str) -> str:
    """Escape a text, so that a policy takes no part of it for a variable.

    >>> expanded(escaped("${X} and ${"), {})
    '${X} and ${'
    """
    return _VARIABLE.sub(r"$\g<0>", text)


def as_far_as_a_key(text: str) -> str:
    """Cut a key down to what is safe to show. With no space after its colon, a key takes in its value: maybe a secret.

    >>> as_far_as_a_key("token:xoxb-1"), as_far_as_a_key("xoxb-12-Ab"), as_far_as_a_key("run-ceiling")
    ('token:...', 'xoxb-...', 'run-ceiling')
    """
    if re.fullmatch(r"[A-Za-z_ .-]{1,30}", text):
        return text
    return re.split(r"(?<=[^a-z_])|(?<=.{16})", text, maxsplit=1)[0] + "..."


class _Constructor(SafeConstructor):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.yaml_base_dict_type = Written

    def construct_object(self, node: Node, deep: bool = False) -> Any:
        try:
            value = super().construct_object(node, deep)
        except (ConstructorError, ValueError, LookupError, AttributeError, TypeError):
            kind = re.sub(r"\W", "", str(node.tag).rpartition(":")[2])[:20]
            is_standard = str(node.tag) in self.yaml_constructors
            what = f"is no valid !!{kind}" if is_standard else "starts with `!`, which makes it a YAML tag"
            raise Unreadable(
                f"the value at line {node.start_mark.line + 1} {what}. "
                "Remove any tag, and put the value in quotes if it is text."
            ) from None
        if isinstance(value, Written) and isinstance(node, MappingNode):
            value.node = node
        return value

    def flatten_mapping(self, node: MappingNode) -> None:
        lines: dict[str, int] = {}
        is_merged = getattr(node, "merge", None)  # Its own keys then stand beside those that they replace.
        for key, _ in () if is_merged else node.value:
            if (
                isinstance(key.value, str)
                and lines.setdefault(key.value, key.start_mark.index) != key.start_mark.index
            ):
                first = next(each for each, _ in node.value if each.value == key.value)
                raise Unreadable(
                    f"`{as_far_as_a_key(key.value)}` is given twice, at lines {first.start_mark.line + 1} and "
                    f"{key.start_mark.line + 1}. Merge the two, or remove one."
                )
        super().flatten_mapping(node)


def _check(root: Node, variables: Variables) -> None:
    """Measure the file before any value is built: aliases and variables can make a small file huge or endless."""
    pending, values, characters = [(root, 0)], 0, 0
    for node, depth in pending:
        if isinstance(node, ScalarNode):
            characters += _length(node, variables)
        elif isinstance(node, SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
            values += len(node.value)
        else:
            for key, value in node.value:
                # Merged keys join this level, whether they come from one mapping or from a list of them.
                is_merge = key.tag == "tag:yaml.org,2002:merge"
                merged_depth = depth - 1 if isinstance(value, SequenceNode) else depth
                pending += [(key, depth), (value, merged_depth if is_merge else depth + 1)]
            values += len(node.value)
        if depth > MAX_DEPTH or values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise Unreadable(
                f"with its aliases and variables filled in, it has over {MAX_VALUES:,} values, "
                f"{MAX_CHARACTERS:,} characters or {MAX_DEPTH} levels. Simplify it."
            )


def _length(node: ScalarNode, variables: Variables) -> int:
    """The most characters that a key or a value can stand for. Refuse one that no policy could use."""
    where = f"at line {node.start_mark.line + 1}"
    if str(node.tag).endswith((":int", ":float")) and len(node.value) > MAX_DIGITS:
        raise Unreadable(f"the number {where} has over {MAX_DIGITS} digits. Put it in quotes if it is text.")
    if _NOT_TEXT.search(node.value):
        raise Unreadable(f"the text {where} has an escape that stands for no character. Remove it.")
    names = Counter(found[2] for found in _VARIABLE.finditer(node.value) if variables.get(found[2]))
    for name in names:
        if _NOT_TEXT.search(str(variables[name])):
            raise Unreadable(
                f"the environment variable {name}, {where}, is not UTF-8. Set it again in UTF-8."
            )
    return len(node.value) + sum(count * len(str(variables[name])) for name, count in names.items())
