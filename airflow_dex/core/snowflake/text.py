"""Text as SQL."""

from __future__ import annotations

import re


def literal(text: str) -> str:
    r"""
    >>> print(literal("it's a \\"))
    'it''s a \\'
    """
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def like(name: str) -> str:
    """A LIKE pattern that finds this name, and maybe others: LIKE ignores case, and `_` is a wildcard."""
    return "'" + re.sub(r"[^A-Za-z0-9_$]", "%", name) + "'"
