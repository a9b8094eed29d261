"""Checks of what a user passed."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, parse_name


def whole(what: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise DexRefusal(
            "bad_argument", f"{what} is {value!r}. Give a whole number from {least:,} to {most:,}."
        )
    return value


def listed(texts: str | Sequence[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def name(what: str, text: str, most_parts: int) -> Name:
    try:
        parts = parse_name(str(text))
    except ValueError as error:
        raise DexRefusal("bad_argument", f"The {what} {error}.") from None
    if len(parts) > most_parts:
        raise DexRefusal(
            "bad_argument", f"The {what} {text!r} has too many parts. Quote a name with a dot in it."
        )
    return parts
