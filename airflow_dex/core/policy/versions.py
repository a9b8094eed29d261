"""Makes the next version of a deployment's policy, and says what changed between two. Pure."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from msgspec import Struct, json

from airflow_dex.core.policy import file, loading
from airflow_dex.core.policy.in_force import InForce, Source
from airflow_dex.exceptions import DexRefusal


class View(NamedTuple):
    """A bundle's policy file as a publisher sees it."""

    name: str
    content: bytes | None
    """None if the file is missing, or there is a `problem`."""
    problem: str = ""
    commit: str = ""


def revised(before: InForce, views: Mapping[str, View], order: Sequence[str], now: float) -> InForce:
    """Take in these bundles' files. `order` names every bundle that is still configured.

    A missing file stays in force only if it was the deployment's. Any other bundle then follows that one.
    """
    sources: dict[str, Source] = {}
    for bundle in order:
        source, view = before.sources.get(bundle), views.get(bundle)
        is_missing = view and view.content is None and not view.problem
        if is_missing and source and source.content is not None and not sources:
            problem = f"The policy file {source.name} is missing. Put it back."
            sources[bundle] = replace(source, problem=problem, broken=None, is_missing=True)
        elif view and not is_missing:
            sources[bundle] = _with_view(source or Source(view.name), view)
        elif source and not view and not (sources and source.is_missing):
            sources[bundle] = source
    if _in_force(sources) == _in_force(before.sources):
        return replace(before, sources=sources)
    return replace(before, sources=sources, version=before.version + 1, since=now)


def _with_view(source: Source, view: View) -> Source:
    source = replace(source, name=view.name, is_missing=False)
    if view.content is None:
        return replace(source, problem=view.problem, broken=None)
    try:
        if not ((parsed := file.parse(view.content, view.name)).base or parsed.overrides):
            raise DexRefusal("policy_invalid", f"The policy file {view.name} is empty. Put its keys back.")
    except DexRefusal as refusal:
        where = f" That is its version {view.commit[:12]}." if view.commit else ""
        problem = _unexpanded(refusal.message, view.content) + where
        problem = source.problem if view.content == source.broken else problem
        return replace(source, problem=problem, broken=view.content)
    values = repr(loading.variables_in(view.content)).encode(errors="replace")
    digest = hashlib.blake2b(view.content + values, digest_size=8).hexdigest()
    return Source(view.name, view.content, source.commit if digest == source.digest else view.commit, digest)


def _unexpanded(message: str, content: bytes) -> str:
    """Replace variables' values in a message with their names. A value under the wrong key may be a token."""
    for name, value in loading.variables_in(content):
        starts = (value[:length] for length in range(min(len(value), 200), 7, -1)) if value else ()
        if quoted := next((each for each in starts if each in message), None):
            message = message.replace(quoted, f"${{{name}}}")
    return message


def _in_force(sources: Mapping[str, Source]) -> list[tuple[str, object]]:
    return [(bundle, source.digest or source.broken) for bundle, source in sources.items()]


def for_ledger(in_force: InForce) -> str:
    """Return a version as the ledger keeps it. Any host can read that, and it has no notifier's arguments."""
    sources = {}
    for bundle, source in in_force.sources.items():
        sources[bundle] = Source(
            source.name, problem=f"The policy file {source.name} has had no good version."
        )
        with suppress(DexRefusal):
            sources[bundle] = Source(source.name, commit=source.commit, keys=source.read().keys())
    return json.encode(replace(in_force, sources=sources, checked={}, told={}, unsent=(), serial=0)).decode()


class _Variable(Struct):
    version: int = 0
    may_suspend: bool = False
    """Whether any file mentions suspend_when_done, for tasks that must not pay for parsing the files."""
    secret: InForce | None = None
    """A file may hold a notifier's token. Airflow's UI and API mask whatever is under this name."""


def encoded(in_force: InForce) -> str:
    """Return a version as Airflow's Variable keeps it."""
    files = (each.content or each.broken or b"" for each in in_force.sources.values())
    may_suspend = any(b"suspend_when_done" in each for each in files)
    return json.encode(_Variable(in_force.version, may_suspend, in_force)).decode()


def decoded(text: str) -> InForce:
    """Read a version from the Variable or from the ledger."""
    return json.decode(text, type=_Variable).secret or json.decode(text, type=InForce)


def changes(before: InForce | None, after: InForce) -> list[str]:
    """Say what differs between two versions from the ledger, a key a line."""
    old, new = (_keys_by_place(each) if each else {} for each in (before, after))
    return [
        line
        for place in {**old, **new}
        for line in changed_keys(old.get(place, {}), new.get(place, {}), place)
    ]


def _keys_by_place(in_force: InForce) -> dict[str, file.Keys]:
    return {
        "" if source is in_force.main else f" of the bundle {bundle}": source.keys or {}
        for bundle, source in in_force.sources.items()
    }


def changed_keys(before: file.Keys, after: file.Keys, place: str = "") -> list[str]:
    """Say what differs between two files, a key a line. An override that others have only pushed along is the same.

    >>> changed_keys({"overrides": [{"dags": "a"}]}, {"overrides": [{"dags": "b"}, {"dags": "a"}]})
    ['overrides[0].dags: (unset) -> b']
    """
    were, are = (list(keys.get("overrides") or ()) for keys in (before, after))
    old_texts, new_texts = ([str(sorted(flattened(each))) for each in listed] for listed in (were, are))
    for was_at, is_at, count in SequenceMatcher(None, old_texts, new_texts).get_matching_blocks():
        were[was_at : was_at + count] = are[is_at : is_at + count] = [{}] * count
    old, new = dict(flattened({**before, "overrides": were})), dict(flattened({**after, "overrides": are}))
    return [
        f"{key}{place}: {old.get(key, '(unset)')} -> {new.get(key, '(unset)')}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]


def flattened(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """
    >>> list(flattened({"a": {"b": [1, 2]}, "c": [{"d": None}]}))
    [('a.b', '[1,2]'), ('c[0].d', 'null')]
    """
    if isinstance(value, dict):
        for name, each in value.items():
            yield from flattened(each, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple) and all(isinstance(each, dict) for each in value):
        for index, each in enumerate(value):
            yield from flattened(each, f"{key}[{index}]")
    else:
        yield key, value if isinstance(value, str) else json.encode(value).decode()
