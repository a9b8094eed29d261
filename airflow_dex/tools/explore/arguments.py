"""Validates the arguments of the exploring tools."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, parse_name


def check_range(what: str, value: object, low: int, high: int) -> int:
    """Refuse a value that is not a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, int) or not low <= value <= high:
        raise DexRefusal(
            "bad_argument", f"{what} is {value!r}. Give a whole number from {low:,} to {high:,}."
        )
    return value


def as_list(texts: str | Sequence[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def name(what: str, text: str, max_parts: int) -> Name:
    try:
        parts = parse_name(str(text))
    except ValueError as error:
        raise DexRefusal("bad_argument", f"The {what} {error}.") from None
    if len(parts) > max_parts:
        raise DexRefusal(
            "bad_argument", f"The {what} {text!r} has too many parts. Quote a name with a dot in it."
        )
    return parts
