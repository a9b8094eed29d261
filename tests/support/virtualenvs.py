"""The other virtualenvs that tests need, kept in `.build/virtualenvs`. As a program, it builds them all.

A virtualenv is rebuilt when what it should hold has changed, and its copy of airflow-dex when the wheel has.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support import ROOT
from tests.support.programs import lacking

FOLDER = ROOT / ".build" / "virtualenvs"
CONSTRAINTS = ROOT.parent / "shared" / "data"
_STARTUP = Path(__file__).with_name("fewer_collections.pth")


@dataclass(frozen=True)
class Recipe:
    """What a virtualenv holds. With `extras`, that includes our wheel with those extras."""

    requirements: tuple[str, ...] = ()
    extras: str = ""
    constraints: Path | None = None
    on_python_3_12: bool = False


def _mwaa(airflow, *pins):
    """Build the recipe of MWAA's install. Pins take the place of its constraints."""
    constraints = None if pins else CONSTRAINTS / f"constraints-airflow-{airflow}.txt"
    providers = () if pins else ("apache-airflow-providers-celery", "apache-airflow-providers-git")
    # Airflow's own database needs asyncpg.
    requirements = (f"apache-airflow=={airflow}", "asyncpg", *providers, *pins)
    return Recipe(requirements, "cosmos,postgres", constraints, on_python_3_12=True)


RECIPES = {
    "dbt": Recipe((*(f"{name}=={version(name)}" for name in ("dbt-core", "dbt-snowflake")), "h11")),
    "dbt-1.10": Recipe(("dbt-core==1.10.*", "dbt-snowflake==1.10.*")),
    # The released dbt 2 downloads its program while it installs. This alpha has a wheel, and needs no connector.
    "dbt-2-and-connector-5": Recipe(
        ("dbt-core==2.0.0a4", "adbc-driver-snowflake", "snowflake-connector-python>=5,<6")
    ),
    "connector-3": Recipe(("snowflake-connector-python==3.*",), on_python_3_12=True),
    "demo": Recipe(extras="demo"),
    # MWAA has no Airflow 3.1, and so no constraints for it. These pins are the oldest that we install with.
    "mwaa-3.1.8": _mwaa(
        "3.1.8", "apache-airflow-providers-snowflake==6.12.1", "snowflake-connector-python==4.4.0"
    ),
    "mwaa-3.2.1": _mwaa("3.2.1"),
    "mwaa-3.3.1": _mwaa("3.3.1"),
}


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def build(name, wheel=None):
    """Bring the named virtualenv up to date, and return its folder."""
    recipe, folder = RECIPES[name], FOLDER / name
    python = _python_3_12() if recipe.on_python_3_12 else sys.executable
    install = ["pip", "install", "--compile-bytecode", "--python", folder / "bin" / "python"]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        holds = _describe(recipe, python, folder)
        if _read(folder / "holds") != holds:
            _uv("venv", "--clear", "--python", python, folder)
            ours = [f"airflow-dex[{recipe.extras}] @ {wheel.as_uri()}"] if recipe.extras else []
            constraints = ["--constraint", recipe.constraints] if recipe.constraints else []
            _uv(*install, "--override", ROOT / "overrides.txt", *constraints, *recipe.requirements, *ours)
            shutil.copy(_STARTUP, next(folder.glob("lib/*/site-packages")))
            (folder / "holds").write_text(holds)
        if recipe.extras and _read(folder / "wheel") != _digest(wheel):
            (folder / "wheel").unlink(missing_ok=True)
            _uv(*install, "--no-deps", "--reinstall", "--no-cache", wheel)
            (folder / "wheel").write_text(_digest(wheel))
    return folder


def _describe(recipe, python, folder):
    """List all that decides a virtualenv's content, apart from our own code."""
    files = filter(None, [ROOT / "overrides.txt", _STARTUP, recipe.constraints])
    facts = [recipe, folder, Path(python).resolve(), *map(_digest, files)]
    if recipe.extras:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
        facts += [project["dependencies"], project["optional-dependencies"]]
    return "".join(f"{fact}\n" for fact in facts)


def _read(path):
    return path.read_text() if path.exists() else None


def _digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _uv(*arguments):
    output(shutil.which("uv", path=Path(sys.executable).parent) or lacking("uv"), "--quiet", *arguments)


def _python_3_12():
    python = os.environ.get("PYTHON_3_12") or shutil.which("python3.12")
    works = python and not subprocess.run([python, "--version"], capture_output=True, check=False).returncode
    return python if works else lacking("Python 3.12 (set PYTHON_3_12)")


def _build_wheel(folder):
    _uv("build", "--wheel", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return _build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def dbt_virtualenv():
    """dbt as Astro and MWAA have it: with neither Airflow nor airflow-dex beside it."""
    return build("dbt")


@pytest.fixture(scope="session")
def dbt_1_10():
    return build("dbt-1.10")


@pytest.fixture(scope="session")
def connector_5():
    return build("dbt-2-and-connector-5")


@pytest.fixture
def dbt_2(monkeypatch):
    """dbt 2's alpha, told to use the installed driver. It would otherwise download one."""
    folder = build("dbt-2-and-connector-5")
    monkeypatch.setenv("DBT_LOAD_STANDARD_SNOWFLAKE_DRIVER", "1")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(next(folder.glob("lib/*/site-packages/adbc_driver_snowflake"))))
    return folder


def main():
    with tempfile.TemporaryDirectory() as scratch:
        built = _build_wheel(Path(scratch))
        for name, recipe in RECIPES.items():
            if CONSTRAINTS.exists() or not recipe.on_python_3_12:
                print(build(name, built).relative_to(ROOT), flush=True)


if __name__ == "__main__":
    main()
