"""Each release has a higher version than the one before, however it is installed."""

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.version import Version

from airflow_dex import __version__
from tests.support import ROOT


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def commit(repository, text, date):
    """Lands a change without raising `__version__`."""
    (repository / "airflow_dex" / "changed.txt").write_text(text)
    git = ["git", "-C", repository, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "-m", text, GIT_COMMITTER_DATE=date)


@pytest.fixture
def repository(tmp_path):
    """The files that decide a build's version."""
    folder = tmp_path / "repository"
    for name in ("airflow_dex", "dags", "dbt"):
        (folder / name).mkdir(parents=True)
        (folder / name / "changed.txt").touch()
    for name in ("pyproject.toml", "README.md", "airflow_dex/__init__.py", "airflow_dex/build_version.py"):
        shutil.copy(ROOT / name, folder / name)
    run("git", "init", folder)
    commit(folder, "old", "2030-01-09T23:00:00Z")
    return folder


def test_pip_upgrades_from_a_git_url(repository, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    install = [*pip, "install", "--upgrade", "--no-deps", f"git+{repository.as_uri()}"]
    run(*install)
    commit(repository, "new", "2030-01-09T16:00:01-07:00")
    run(*install)
    [installed] = metadata.distributions(path=list(map(str, venv.glob("lib/*/site-packages"))))
    assert installed.version == f"{__version__}.post20300109230001"
    assert installed.locate_file("airflow_dex/changed.txt").read_text() == "new"


def test_a_wheel_has_its_commits_time_unless_there_is_no_git(repository, tmp_path):
    def built(source, *options):
        run("uv", "build", "--out-dir", folder := tmp_path / f"from-{source.name}", *options, source)
        return next(folder.glob("*.whl")).name.split("-")[1]

    commit(repository, "new", "2030-01-10T00:00:00Z")
    run("git", "clone", "--depth=1", repository.as_uri(), shallow := tmp_path / "shallow")
    # Without --wheel, the wheel is built from a source distribution.
    assert built(shallow) == f"{__version__}.post20300110000000"
    shutil.copytree(shallow, vendored := repository / "vendored", ignore=shutil.ignore_patterns(".git"))
    assert built(vendored, "--wheel") == __version__


def test_the_changelog_has_a_section_for_each_release_and_starts_with_this_one():
    sections = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert sections[0] == __version__, "Main is released as it is. Raise __version__, and give it a section."
    assert sections == sorted(set(sections), key=Version, reverse=True)


def test_no_page_or_dockerfile_names_a_version_that_would_go_out_of_date():
    files = [ROOT / "README.md", ROOT / "docker" / "Dockerfile", *(ROOT / "docs").rglob("*.md")]
    named = re.compile(r"airflow_dex-\d|airflow-dex(\[.*\])?==\d")
    assert [path.name for path in files if named.search(path.read_text())] == []
