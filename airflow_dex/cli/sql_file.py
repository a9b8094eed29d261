"""Reads a file of SQL that was named on the command line."""

from __future__ import annotations

import sys
from pathlib import Path

from airflow_dex.cli.command import argument
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import split

FILE = argument("file", type=Path, metavar="FILE", help="A file of SQL statements, or - for standard input.")
ACCESS = argument("--access", choices=["read", "write"], help="By default, the policy's default_access.")


def statements(path: Path) -> list[str]:
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise DexRefusal(
            "bad_argument", f"{path} cannot be read ({error.strerror}). Check the path."
        ) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise DexRefusal("sql_malformed", f"{path} is not UTF-8 text. Save it as UTF-8.")
    return split(text)
