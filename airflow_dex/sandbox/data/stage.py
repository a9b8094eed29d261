"""A stage. Its files are in a temporary directory, where a driver's PUT writes and its GET reads."""

from __future__ import annotations

import hashlib
import re
import shutil
import tempfile
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_dex.sandbox import errors


@dataclass(frozen=True)
class StagedFile:
    #: The path within the stage.
    path: str
    content: bytes
    staged: float

    @property
    def md5(self) -> str:
        return hashlib.md5(self.content, usedforsecurity=False).hexdigest()


@dataclass(eq=False)
class Stage:
    #: The prefix of the files' names. Nothing is ever fetched from this URL.
    url: str
    file_format: dict[str, Any] = field(default_factory=dict)
    external: bool = False

    def __post_init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="dex-stage-"))
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)

    def folder(self, path: str) -> Path:
        """The directory for the files under ``path``, made if needed."""
        if ".." in path.split("/"):
            raise errors.not_modelled("'..' in a stage's path")
        folder = self.directory / path.strip("/")
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def write(self, path: str, content: bytes) -> None:
        folder, _, name = path.rpartition("/")
        (self.folder(folder) / name).write_bytes(content)

    def remove(self, file: StagedFile) -> None:
        (self.directory / file.path).unlink(missing_ok=True)

    def files(self, prefix: str = "", pattern: str = ".*") -> dict[str, StagedFile]:
        """The matching files, by their full names."""
        found = {}
        for file in sorted(self.directory.rglob("*")):
            path = file.relative_to(self.directory).as_posix()
            if path.startswith(prefix) and re.fullmatch(pattern, path) and file.is_file():
                with suppress(FileNotFoundError):  # another statement has just removed it
                    found[self.url + path] = StagedFile(path, file.read_bytes(), file.stat().st_mtime)
        return found
