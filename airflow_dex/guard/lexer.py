"""Snowflake's lexical rules. A token is a plain string, and its first character tells its kind.

Every pattern runs in linear time: a quote or comment that is never closed takes the rest of the text. Each repeated
group is possessive, since `re` would otherwise keep some hundred bytes for each repetition.
"""

from __future__ import annotations

import re
from functools import cache

from airflow_dex.guard import plain

_STRING_BODY = r"'[^'\\]*+(?:(?:\\.|'')[^'\\]*+)*+"
_QUOTED_BODY = r'"[^"]*+(?:""[^"]*+)*+'
_NUMBER = r"[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?"
_BIND = r"\?|%s\b|%\(\w+\)s"
_PATH = r"""(?:[^\s;,()'"$-]+|-(?!>>)|\$(?!\$))*+"""
_SPACE = r"[\s\ufeff\u200b]*"
_COMMENT = r"(?:--|//)[^\r\n]*(?=\r*(?:\n|\Z))|/\*.*?\*/"
_TOKEN = "|".join(
    [
        r"[(),;]",
        rf"(?i:file|s3[a-z]{{0,6}}|gcs|azure|snow)://{_PATH}",
        r"[^\W\d][\w$]*",
        _NUMBER,
        rf"{_STRING_BODY}(?:'|\\?\Z)",
        rf'{_QUOTED_BODY}"?',
        r"\$\$.*?(?:\$\$|\Z)|\$\w[\w$]*",
        rf'@(?:[\w$.%~]+|"[^"]*")*+(?:/{_PATH})?',
        r"(?:--|//|/\*).*",
        rf"->>|::|:=|=>|{_BIND}|\.[0-9]+(?:[eE][-+]?[0-9]+)?|.|\Z",
    ]
)
_IN_A_ROW = "|".join(
    [
        r"[\s,+*|]++",
        rf"{_STRING_BODY}'|{_NUMBER}(?![\w$])|{_BIND}|-(?![->])|/(?![/*])",
        rf"(?i:null|true|false|(?:::|as\s)\s*(?:{plain.TYPE}))(?![\w$])",
    ]
)
_ROW = rf"\((?:{_IN_A_ROW})*+\)"
for _ in range(3):
    _ROW = rf"\((?:{_IN_A_ROW}|(?i:{plain.FUNCTION})?{_ROW})*+\)"
_MORE_ROWS = rf"(?:(?<=\))(?:\s*,\s*{_ROW})++)?"
BULKY = 20_000
"""The characters from which a text's rows are skipped. For less, the pattern takes longer to compile than it saves."""
_CLOSED = rf"""{_STRING_BODY}'|{_QUOTED_BODY}"|\$\$.*\$\$"""

_OPENERS = {
    "'": "a string that is never closed. Close it, and write a backslash inside it as two",
    '"': "a quoted name that is never closed. Close it",
    "$$": "a $$ string that is never closed. Close it",
    "/*": "a comment that is never closed. Close it with */",
    "--": "a comment that ends in a lone carriage return. End the lines with LF or CRLF",
    "//": "a comment that ends in a lone carriage return. End the lines with LF or CRLF",
}
_ESCAPE = re.compile(r"''|\\(?:([0-3][0-7]{2})|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "0": "\0"}


def pattern(sql: str) -> re.Pattern[str]:
    """Matches what is skipped and then one token, as group 1. The token is empty at the end of the text.

    In a bulky text, rows of plain values after a first row are skipped too: they are the bulk of a large
    INSERT, and cannot change what it is.
    """
    return _pattern(_MORE_ROWS if len(sql) >= BULKY else "")


def every_token(sql: str) -> list[str]:
    """The tokens as they are written, with no row left out."""
    return _pattern("").findall(sql)


@cache
def _pattern(rows: str) -> re.Pattern[str]:
    return re.compile(rf"{rows}{_SPACE}(?:(?:{_COMMENT}){_SPACE})*+({_TOKEN})", re.DOTALL)


def tokenize(sql: str) -> list[str]:
    """The tokens, with unquoted words in upper case.

    >>> tokenize('''select "a", 'b' // c''')
    ['SELECT', '"a"', ',', "'b'"]
    """
    return [token if token[0] in "'\"$@" else token.upper() for token in pattern(sql).findall(sql) if token]


def end_of_rows(sql: str, offset: int) -> int:
    """Where the rows end that were skipped after the token that ends at ``offset``."""
    rows = len(sql) >= BULKY and re.compile(_MORE_ROWS, re.DOTALL).match(sql, offset)
    return rows.end() if rows else offset


def unclosed(last_token: str) -> str | None:
    """What is wrong, and the fix, when a text's last token has swallowed the rest of it."""
    problem = _OPENERS.get(last_token[:1]) or _OPENERS.get(last_token[:2])
    return problem if problem and not re.fullmatch(_CLOSED, last_token, re.DOTALL) else None


def is_string(token: str) -> bool:
    return token.startswith(("'", "$$"))


def is_constant(token: str) -> bool:
    """A string, a number or a bind."""
    return is_string(token) or token[:1].isdigit() or token == "?" or (len(token) > 1 and token[0] in "%.")


def is_name(token: str) -> bool:
    return (token[:1].isalpha() or token.startswith(("_", '"'))) and not is_path(token)


def is_variable(token: str) -> bool:
    """A session variable, unlike the column `$1`. A lone `$` counts, since a quoted name may follow it."""
    return token.startswith("$") and not is_string(token) and not token[1:].isdigit()


def is_path(token: str) -> bool:
    """A stage or a URL, without quotes."""
    return token.startswith("@") or (token[:1].isalpha() and "://" in token)


def stored(token: str) -> str:
    """A name token as Snowflake stores it."""
    return token[1:-1].replace('""', '"') if token.startswith('"') else token


def string_value(token: str) -> str:
    r"""What a string token stands for.

    >>> string_value(r"'it''s \x41'")
    "it's A"
    """
    return token[2:-2] if token.startswith("$$") else _ESCAPE.sub(_unescape, token[1:-1])


def string_token(text: str) -> str:
    r"""
    >>> print(string_token("it's a \\"))
    'it''s a \\'
    """
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _unescape(match: re.Match[str]) -> str:
    octal, byte, code_point, other = match.groups()
    if other:
        return _CONTROLS.get(other, other)
    if octal:
        return chr(int(octal, 8))
    return chr(int(byte or code_point, 16)) if byte or code_point else "'"
