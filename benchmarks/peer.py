"""exmergo-dex-core, from the package index, in a virtualenv of its own."""

from __future__ import annotations

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

_VENV = Path(__file__).parents[1] / ".build" / "dex-peer"
_NEEDS = (
    "exmergo-dex-core",
    "sqlglot",
    f"snowflake-connector-python=={version('snowflake-connector-python')}",
)


def python() -> Path:
    if not (_VENV / "built").exists():
        uv = Path(sys.executable).with_name("uv")
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, _VENV], check=True)
        subprocess.run(
            [uv, "pip", "install", "--quiet", "--python", _VENV / "bin/python", *_NEEDS], check=True
        )
        (_VENV / "built").touch()
    return _VENV / "bin" / "python"


def ask(function: str, **arguments: Any) -> Any:
    """Calls a function of peer_side.py there."""
    command = [python(), "-I", Path(__file__).with_name("peer_side.py"), function]
    return json.loads(subprocess.check_output(command, input=json.dumps(arguments), text=True))
