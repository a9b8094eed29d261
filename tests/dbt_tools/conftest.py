import json
from dataclasses import dataclass

import pytest

from airflow_dex.cli.main import parser
from tests.dbt_tools.support import TARGET


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out[self.out.index("{\n") if "{\n" in self.out else self.out.index('{"') :])


@pytest.fixture
def command(dex, capsys, monkeypatch):
    """Runs `airflow-dex` in this process, in an empty folder, with a policy that names dbt's target."""
    dex.policy(TARGET, {"ceiling": 600})
    monkeypatch.chdir(dex.folder)

    def run(*words):
        capsys.readouterr()
        args = parser().parse_args([str(word) for word in words])
        return Done(args.command(args), *capsys.readouterr())

    return run
