"""Object names: from how SQL spells them to how Snowflake stores them, and back."""

from __future__ import annotations

import re

Name = tuple[str, ...]

_PART = re.compile(r'\s*(?:"([^"]*(?:""[^"]*)*)"|([A-Za-z_][A-Za-z0-9_$]*))\s*(\.|\Z)')
_PLAIN = re.compile(r"[A-Z_][A-Z0-9_$]*")


def parse_name(text: str) -> Name:
    """The stored parts of a dotted name: unquoted parts fold to upper case, quoted ones stay as they are.

    >>> parse_name('analytics."My.Schema".orders')
    ('ANALYTICS', 'My.Schema', 'ORDERS')
    """
    parts: list[str] = []
    position = 0
    while (match := _PART.match(text, position)) and (match[1] or match[2]):
        parts.append(match[1].replace('""', '"') if match[1] else match[2].upper())
        if not match[3]:
            return tuple(parts)
        position = match.end()
    raise ValueError(
        f"{text!r} is not a Snowflake name: part {len(parts) + 1} must start with a letter or _ and hold "
        "only letters, digits, _ and $, or else be in double quotes"
    )


def quote(*parts: str) -> str:
    """Stored parts as SQL that means exactly them.

    >>> print(quote("ANALYTICS", 'a"b'))
    "ANALYTICS"."a""b"
    """
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def display(*parts: str) -> str:
    """Stored parts for a message, quoted only where they must be.

    >>> print(display("ANALYTICS", "orders"))
    ANALYTICS."orders"
    """
    return ".".join(part if _PLAIN.fullmatch(part) else quote(part) for part in parts)
