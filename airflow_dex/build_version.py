"""The version that a build of the package gets. pyproject.toml reads it from here.

`__version__` is the release, which has a section in the changelog. A build from a git checkout adds the time of its
commit, as in 0.3.0.post20270102153000. So each commit of main has a higher version than the one before, and
`pip install --upgrade` takes it even if nobody has raised `__version__`. A shallow clone knows that time too.
"""

from __future__ import annotations

import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from airflow_dex import __version__


def build_version() -> str:
    root = Path(__file__).parent.parent
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):  # An image's build may have .git and no git.
            command = ["git", "-C", str(root), "log", "-1", "--no-show-signature", "--format=%ct"]
            committed = datetime.fromtimestamp(int(subprocess.check_output(command)), UTC)
            return f"{__version__}.post{committed:%Y%m%d%H%M%S}"
    return __version__
