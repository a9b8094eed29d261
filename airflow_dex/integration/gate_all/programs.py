"""Reads a command line for programs that use Snowflake where gate_all cannot follow.

Only a word in a program's place counts, so `echo snowsql` and `cp /opt/dbt/a.csv .` are evidence of nothing.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import Any

_LONGEST, _DEEPEST = 1 << 16, 4
"""How many characters of a command or a script are read, and how many scripts deep."""

_MOST_FILES = 30

_IMPORTED = re.compile(r"\b(?:from|import)\s+(\w[\w.]*)")
_SEPARATORS = "();|&\n`"
_SNOWFLAKE = re.compile("snowflake|snowpark|snowsql", re.IGNORECASE)
_PYTHON = re.compile(r"python[\d.]*|.*\.py")
_IGNORES_PATH = re.compile(r"-[bBdOqsuv]*[IES][a-zA-Z]*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_BEFORE_A_PROGRAM = re.compile(
    r"env|export|exec|time|nohup|nice|timeout|xargs|sudo|eval|uv|uvx|poetry|pipx|run|if|then|else|do|while|until|[!{]"
    r"|-.*|\d+[smh]?"
)
_HERE_DOCUMENT = re.compile(r"""(?m)^(.{0,500}?<<-? ?['"]?(\w+).*)\n(?:.*\n){0,999}?\t*\2$""")
_FOR_A_SHELL = re.compile(r"\b(ba)?sh\s+(-\w+\s+)*<<")
_PATH_AS_FOLDER = re.compile(r"^cd \$\{?PYTHONPATH\b|\$\{?PYTHONPATH\}?/")
_SHELLS = ("bash", "sh", "zsh", "dash", "source", ".")
_ELSEWHERE = ("docker", "podman", "kubectl", "ssh")
_OTHER_LANGUAGES = (
    "java",
    "node",
    "Rscript",
    "go",
    "dotnet",
    "spark-submit",
    "flyway",
    "liquibase",
    "isql",
    "sling",
)
_DBT_SPENDS = {
    "build",
    "run",
    "test",
    "seed",
    "snapshot",
    "source",
    "run-operation",
    "retry",
    "show",
    "clone",
}
_USE_OURS = "Run it with DexBashOperator, and use the SNOWFLAKE_* variables or the dbt profile that it gets"


@dataclass(frozen=True)
class _Call:
    """One program in a command."""

    words: list[str]
    folder: Path
    keeps_path: bool
    """False if the command has replaced PYTHONPATH or the environment."""
    path: tuple[str, ...] = ()
    """The folders that the command has put on PYTHONPATH."""

    @property
    def name(self) -> str:
        return Path(self.words[0]).name

    @property
    def builds_with_dbt(self) -> bool:
        return self.name in ("dbt", "dbtf") and not _DBT_SPENDS.isdisjoint(self.words)

    def mentions_snowflake(self) -> bool:
        """Whether Snowflake is named in the call, in the Python file that it runs, or in nearby modules they import."""
        script = next((self.folder / word for word in self.words if word.endswith(".py")), None)
        roots = [
            self.folder,
            *(self.folder / each for each in self.path),
            *([script.parent] if script else []),
        ]
        texts, seen = [" ".join(self.words), _read(script) if script else ""], set[str]()
        for text in islice(texts, _MOST_FILES):
            if _SNOWFLAKE.search(text):
                return True
            for module in {*self.after("-m"), *_IMPORTED.findall(text)} - seen:
                seen.add(module)
                texts += filter(None, (_read(root / f"{module.replace('.', '/')}.py") for root in roots))
        return False

    def after(self, option: str) -> list[str]:
        return [value for word, value in zip(self.words, self.words[1:], strict=False) if word == option]


class Command:
    """A command on the worker, given as a shell's text or as a list of words."""

    def __init__(self, command: Any, folder: Any = None) -> None:
        self._calls = list(_calls(command, Path(os.fsdecode(folder or "."))))
        self.reads_path = any(_PATH_AS_FOLDER.search(" ".join(call.words)) for call in self._calls)
        """True if it uses PYTHONPATH as one folder, as in `cd $PYTHONPATH`. Our folder must then stay out."""

    def why_not(self, env: Mapping[str, str]) -> str | None:
        """Say why the command would spend past the gate."""
        calls = (replace(call, keeps_path=False) if self.reads_path else call for call in self._calls)
        return next(filter(None, (_why_not(call, env) for call in calls)), None)


def uses_snowflake(command: Any, folder: Path) -> bool:
    """Whether a command that runs elsewhere shows a sign of Snowflake. `folder` may have a copy of its scripts."""
    return any(map(_uses_snowflake, _calls(command, folder)))


def _uses_snowflake(call: _Call) -> bool:
    is_code = _PYTHON.fullmatch(call.name) or call.name in _OTHER_LANGUAGES
    is_client = call.name == "snowsql" or (call.name == "snow" and "sql" in call.words)
    return bool(
        is_client
        or (is_code and call.mentions_snowflake())
        or (call.builds_with_dbt and _is_for_snowflake(call, {}))
    )


def _why_not(call: _Call, env: Mapping[str, str]) -> str | None:
    name, options = call.name, takewhile(lambda word: word.startswith("-"), call.words[1:])
    if name in _ELSEWHERE:
        starts_work = name == "ssh" or not {"run", "exec", "up"}.isdisjoint(call.words)
        rest = (" ".join(call.words[start:]) for start in range(1, min(20, len(call.words))))
        is_ours = any(map(_SNOWFLAKE.search, call.words)) or any(
            uses_snowflake(each, call.folder) for each in rest
        )
        return (
            f"`{name}` starts Snowflake work off the worker. Run that work in the task"
            if starts_work and is_ours
            else None
        )
    ignores_path = _PYTHON.fullmatch(name) and any(map(_IGNORES_PATH.fullmatch, options))
    if _PYTHON.fullmatch(name) and call.keeps_path and not ignores_path:
        return None  # It is gated whatever it runs, so its files need not be read.
    if not (_is_for_snowflake(call, env) if call.builds_with_dbt else _uses_snowflake(call)):
        return None
    if name == "snowsql":
        return "snowsql has a Python of its own. Use SQLExecuteQueryOperator, or Snowflake's `snow` from pip"
    if name in (*_OTHER_LANGUAGES, "dbtf") or (name in ("dbt", "snow") and _is_not_python(call, env)):
        return f"`{name}` is not Python here. {_USE_OURS}"
    if ignores_path:
        return f"`{name}` is told to ignore PYTHONPATH. Remove -I, -E or -S"
    if not call.keeps_path:
        return f"`{name}` loses our PYTHONPATH. Only append to that variable, and use no `env -i` or `sudo`"
    return None


def _is_for_snowflake(dbt: _Call, env: Mapping[str, str]) -> bool:
    """Whether a dbt call's profiles.yml names Snowflake. True if the file cannot be found."""
    named = [
        *dbt.after("--profiles-dir"),
        env.get("DBT_PROFILES_DIR"),
        *dbt.after("--project-dir"),
        ".",
        "~/.dbt",
    ]
    texts = (_read(dbt.folder / Path(each).expanduser() / "profiles.yml") for each in named if each)
    return bool(_SNOWFLAKE.search(next(filter(None, texts), "snowflake")))


def _is_not_python(call: _Call, env: Mapping[str, str]) -> bool:
    """Whether a program is not Python. dbt 2 from pip is not, although a Python script starts it."""
    written = str(call.folder / call.words[0]) if "/" in call.words[0] else call.words[0]
    if not (found := shutil.which(written, path=env.get("PATH"))):
        return False
    is_script = _read(Path(found)).startswith("#!")
    return not is_script or (call.name == "dbt" and _has_dbt_2(Path(found).resolve().parents[1]))


@lru_cache  # `ungated` asks for each of thousands of tasks.
def _has_dbt_2(virtualenv: Path) -> bool:
    return any(virtualenv.glob("lib/*/site-packages/dbt_core-[2-9]*.dist-info"))


def _calls(command: Any, folder: Path, keeps_path: bool = True, depth: int = 0) -> Iterator[_Call]:
    is_text = isinstance(command, str | bytes | os.PathLike)
    if not (is_text or isinstance(command, list | tuple)):  # Reading an iterator would use it up.
        return
    path: tuple[str, ...] = ()
    for words in (
        _split(os.fsdecode(command))
        if is_text
        else [[each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in command]]
    ):
        pairs = enumerate(zip(["", *words], words, strict=False))
        start = next((at for at, (last, word) in pairs if last != "-u" and not _is_prefix(word)), len(words))
        prefix, rest = words[:start], words[start:]
        path += tuple(_folders_in(prefix))
        keeps_it = keeps_path and not _drops_path(words if rest[:1] == ["unset"] else prefix)
        if not rest or rest[0] == "unset":
            keeps_path = keeps_it
            continue
        call = _Call(rest, folder, keeps_it, path)
        if call.name == "cd" and len(rest) > 1:
            folder /= rest[1]
        if (call.name in _SHELLS or call.name.endswith(".sh")) and depth < _DEEPEST:
            is_inline = any(re.fullmatch(r"-[a-z]*c", word) for word in rest[1:3])
            after_shell = rest[1:] if call.name in _SHELLS else rest
            given = [word for word in after_shell if not word.startswith("-")][:1]
            for text in given if is_inline else (_read(folder / each) for each in given):
                yield from _calls(text, folder, keeps_it, depth + 1)
        else:
            yield call


def _is_prefix(word: str) -> bool:
    return bool(_ASSIGNMENT.fullmatch(word) or _BEFORE_A_PROGRAM.fullmatch(word.removeprefix("/usr/bin/")))


def _drops_path(words: list[str]) -> bool:
    """Whether the words before a program keep our sitecustomize from running.

    >>> [_drops_path(each.split()) for each in ("PYTHONPATH=/a", "PYTHONPATH=/a:${PYTHONPATH}", "env -i", "A=1")]
    [True, False, True, False]
    """
    is_replaced = any(re.fullmatch(r"PYTHONPATH(=(?!.*PYTHONPATH).*)?", word) for word in words)
    # Only the first sitecustomize on the path runs.
    is_shadowed = any(
        _read(Path(each, "sitecustomize.py")) for each in _folders_in([w.partition("$")[0] for w in words])
    )
    is_cleared = "sudo" in words or {"env", "-i"} <= set(words)
    return (is_replaced and words != ["export", "PYTHONPATH"]) or is_shadowed or is_cleared


def _folders_in(words: list[str]) -> list[str]:
    paths = (word.removeprefix("PYTHONPATH=") for word in words if word.startswith("PYTHONPATH="))
    return [folder for path in paths for folder in path.split(":") if folder]


def _split(text: str) -> list[list[str]]:
    """Split a shell's text into commands, and each command into words.

    >>> _split("cd /a && X='b c' dbt run  # of it's models\\nls")
    [['cd', '/a'], ['X=b c', 'dbt', 'run'], ['ls']]
    """
    text = _HERE_DOCUMENT.sub(
        lambda found: found[0] if _FOR_A_SHELL.search(found[1]) else found[1], text[:_LONGEST]
    )
    text = re.sub(r"(?m)(^|\s)#.*$", "", text).replace("\\\n", " ")
    lexer = shlex.shlex(text, posix=True, punctuation_chars=_SEPARATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    with suppress(ValueError):  # What comes before an open quote still counts.
        words.extend(lexer)
    return [
        list(each) for is_gap, each in groupby(words, lambda word: not word.strip(_SEPARATORS)) if not is_gap
    ]


def _read(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open(errors="replace") as file:
                return file.read(_LONGEST)
    return ""
