"""Installed outside the checkout: from a wheel, and from a git URL."""

import json
import os
import sys
from zipfile import ZipFile

import pytest

from airflow_dex.cli.main import main
from airflow_dex.tools.demo import tour
from tests.support import ROOT, virtualenvs
from tests.support.manual import examples, missing_from
from tests.support.virtualenvs import output

pytestmark = pytest.mark.timeout(900)


def test_the_demo_runs_from_the_wheel(wheel, tmp_path, monkeypatch, capsys):
    venv = virtualenvs.build("demo", wheel)
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    demo = json.loads(output(venv / "bin" / "airflow-dex", "demo", "--json", cwd=tmp_path, env=env))
    assert (demo["run_state"], demo["as_expected"]) == ("success", True)
    assert demo["ledger_seconds"] == pytest.approx(demo["metered_seconds"], rel=0.01, abs=2)
    assert min(demo["metered_seconds"].values()) >= 60
    assert sum(task["billed_seconds"] for task in demo["tasks"]) == pytest.approx(
        sum(demo["ledger_seconds"].values()), abs=1
    )
    assert (demo["runaway"]["code"], demo["refused"]["billed_seconds"]) == ("killed_at_budget", 0)

    monkeypatch.setattr(tour, "tour", lambda progress: demo)  # The same result, printed for people.
    assert main(["demo"]) == 0
    table = capsys.readouterr().out
    assert "ended in success" in table
    assert missing_from(table, examples("README.md", "text")[0]) == []


def test_a_kept_virtualenv_gets_the_wheel_again_when_our_code_has_changed(tmp_path, monkeypatch):
    """It holds a wheel of one module here, so that nothing is downloaded."""
    monkeypatch.setattr(virtualenvs, "FOLDER", tmp_path)
    wheel, about = tmp_path / "airflow_dex-1-py3-none-any.whl", "airflow_dex-1.dist-info"
    for answer in ("old", "newer"):  # Bytecode is kept for a file of the same size and second.
        with ZipFile(wheel, "w") as archive:
            archive.writestr("ours.py", f"print({answer!r})")
            archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: airflow-dex\nVersion: 1\n")
            archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr(f"{about}/RECORD", "ours.py,,\n")
        venv = virtualenvs.build("demo", wheel)
        assert output(venv / "bin" / "python", "-m", "ours").strip() == answer
        assert (venv / "kept").exists() == (answer == "newer")
        (venv / "kept").touch()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_an_install_from_git_has_every_file_of_the_wheel(wheel, tmp_path):
    output(
        "uv",
        "pip",
        "install",
        "--no-deps",
        "--python",
        sys.executable,
        "--target",
        tmp_path,
        f"airflow-dex @ git+{ROOT.as_uri()}",
    )
    uncommitted = tuple(
        line[3:]
        for line in output("git", "status", "--porcelain", "--no-renames", "-uall", cwd=ROOT).splitlines()
    )
    with ZipFile(wheel) as archive:
        missing = [name for name in archive.namelist() if not (tmp_path / name).is_file()]
    assert [name for name in missing if not name.endswith(uncommitted)] == []
    assert (tmp_path / "bin" / "airflow-dex").is_file()
