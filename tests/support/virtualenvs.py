"""Other virtualenvs, built once for all the processes of a test run."""

import shutil
import subprocess
import sys
from importlib.metadata import version

import pytest
from filelock import FileLock

from tests.support.programs import lacking


def build(tmp_path_factory, name, *requirements, python=sys.executable):
    uv = shutil.which("uv") or lacking("uv")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if base.name.startswith("popen-") else base) / name
    with FileLock(f"{folder}.lock"):
        if not (folder / "built").exists():
            subprocess.run([uv, "venv", "--quiet", "--clear", "--python", python, folder], check=True)
            install = [uv, "pip", "install", "--quiet", "--python", folder / "bin" / "python"]
            subprocess.run([*install, *requirements], check=True)
            (folder / "built").touch()
    return folder


@pytest.fixture(scope="session")
def dbt_virtualenv(tmp_path_factory):
    """dbt as Astro and MWAA have it: with neither Airflow nor airflow-dex beside it."""
    pins = (f"{name}=={version(name)}" for name in ("dbt-core", "dbt-snowflake"))
    return build(tmp_path_factory, "dbt-venv", *pins)
