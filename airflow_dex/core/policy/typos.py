"""Says which line of a policy file is mistyped, and how to correct it. No message quotes the file.

A YAML parser often stops a line after the mistake, since `ceiling:10m` is the valid start of a text.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader

_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_TYPOS = {
    r"^ *```": "is a Markdown code fence. Remove it, and its counterpart.",
    r"^ *\t": "is indented with a tab. Indent it with spaces.",
    rf"^[ -]*{_ODD_SPACE}|\bKEY:{_ODD_SPACE}": (
        "has a non-breaking or other special space, as pasted text often does. Type a plain space in its place."
    ),
    r"^ *-KEY:": "has no space after its dash. Add one, as in `- dags: sales`.",
    r"(^ *(- +)?|[{,] *)KEY:(?!//)[^\s,}]": "has no space after a colon. Add one, as in `ceiling: 10m`.",
    r"^ *(- +)?KEY *[=;\uff1a]|^ *KEY( +[^:]*)?$": "has no colon after its key. Write it as in `ceiling: 10m`.",
}
"""What a line looks like, without its comment, and what is wrong with it."""

_CLOSERS = {"quoted scalar": "quote", "flow sequence": "`[`", "flow mapping": "`{`"}


def of_keys(content: bytes, keys: Iterable[str]) -> str | None:
    """Describe the first line that mistypes one of these keys, in a file that is YAML but no policy.

    >>> of_keys(b"budget:\\n  ceiling = 10m", ["budget", "ceiling"])
    'line 2 has no colon after its key. Write it as in `ceiling: 10m`.'
    """
    lines, key = _lines(content), f"(?:{'|'.join(keys)})"
    return next(filter(None, (_typo(lines, index, key) for index in range(len(lines)))), None)


def of_error(error: Exception, content: bytes) -> str:
    """Describe the mistake at which the parser has stopped."""
    if not (isinstance(error, MarkedYAMLError) and (mark := error.problem_mark or error.context_mark)):
        return (
            "it is not YAML: a character in it cannot be read. Save it as UTF-8, with no control character."
        )
    lines, said = _lines(content), f"{error.context} {error.problem}"
    began = (error.context_mark or mark).line
    line, where = "".join(lines[mark.line :][:1]), f"line {mark.line + 1}, column {mark.column + 1}"
    if "alias" in said:
        return f'a value at {where} starts with `*`, which makes it a YAML alias. Put a pattern in quotes: ["*_fin"].'
    if "escape" in said:
        return f"the text at {where} has a backslash within double quotes. Use single quotes."
    if "flow" in said and "${" in line:
        return f'{where} is not YAML. Within brackets or braces, put a variable in quotes: ["${{NAME}}"].'
    if opened := next((what for name, what in _CLOSERS.items() if name in said), None):
        fix = "Close it." if opened == "quote" else "Close it, and put a comma between its items."
        return f"the {opened} that opens at line {began + 1} is not closed. {fix}"
    if typo := _first_typo_up_to(lines, began if "simple key" in said else mark.line):
        return typo
    if "'\\t'" in said:
        return f"line {mark.line + 1} has a tab. Type a space in its place."
    if "simple key" in said:
        return f"line {began + 1} is no `key: value`. Write it so, or start it with `#` if it is a comment."
    if "single document" in said:
        return f"line {mark.line + 1} starts a second YAML document. Remove the `---`, and merge the two."
    if re.fullmatch(r"[ -]*[\w.-]*", line[: mark.column]) and "any token" not in said:
        return (
            f"line {mark.line + 1} does not line up with the lines above it. Indent the keys of one section "
            "alike, and further than the section's name."
        )
    return (
        f"the value at {where} is not YAML. Put the whole value in quotes, and each key on a line of its own."
    )


def _first_typo_up_to(lines: Sequence[str], last: int) -> str | None:
    """Find the first of a run of mistyped lines. The parser takes such a run for one text, and stops after it."""
    found = _typo(lines, last := min(last, len(lines) - 1))
    for index in (index for index in reversed(range(last)) if lines[index]):
        if not (typo := _typo(lines, index)):
            break
        found = typo
    return found


def _typo(lines: Sequence[str], index: int, key: str = "[a-z_]+") -> str | None:
    found = (words for looks, words in _TYPOS.items() if re.search(looks.replace("KEY", key), lines[index]))
    return next((f"line {index + 1} {words}" for words in found), None)


def _lines(content: bytes) -> list[str]:
    """The start of each line, without its comment. The last is empty, for an error at the end of the file."""
    text = Reader(content).buffer.lstrip("\ufeff").rstrip("\0")
    return [re.sub(r"(^|\s)#.*", "", line[:500]).rstrip() for line in (*re.split(r"\r\n?|\n", text), "")]
