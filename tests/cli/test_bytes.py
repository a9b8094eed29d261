"""Arguments that are not UTF-8."""

import os
import subprocess
from argparse import Namespace

import pytest

from airflow_dex.cli.groups import by_first_word

BYTES = os.fsdecode(b"caf\xe9")


@pytest.mark.parametrize(
    "command", [each for group in by_first_word().values() for each in group], ids=lambda c: c.name
)
def test_every_command_refuses_them_before_it_runs(command, capsys):
    for value in (BYTES, ["fine", BYTES]):
        assert command(Namespace(json=False, any_argument=value)) == 1
        assert "[bad_argument] The argument 'caf\\xe9' is not UTF-8" in capsys.readouterr().err


def test_from_a_shell():
    done = subprocess.run(
        ["airflow-dex", "ledger", "list", "--dag", b"caf\xe9"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "is not UTF-8" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
