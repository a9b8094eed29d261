import json
from dataclasses import dataclass

import pytest

from airflow_dex.cli.main import main


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def code(self):
        """Of a refusal."""
        assert self.status == 1, self
        return self.err.splitlines()[-1].partition("]")[0].lstrip("[")


class Terminal:
    """`airflow-dex`, in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        self._capsys.readouterr()
        return Ran(main([str(argument) for argument in arguments]), *self._capsys.readouterr())

    def json(self, *arguments, status=0):
        ran = self(*arguments, "--json")
        assert ran.status == status, ran
        return ran.json

    def paid(self, *arguments, status=0):
        return self.json(*arguments, "--confirm", "--budget", 300, status=status)


@pytest.fixture
def cli(dex, capsys):
    """The sources are the database RAW, which has the empty schema SHOP."""

    def policy(budget=None, auto_profile=True, **snowflake):
        dex.policy(
            {"databases": ["RAW"], **snowflake}, {"ceiling": 600, **(budget or {})}, auto_profile=auto_profile
        )

    def shop(*statements):
        """Runs them in RAW.SHOP, on a warehouse that is not under test."""
        dex.admin(
            "create warehouse if not exists peek", "use warehouse peek", "use schema raw.shop", *statements
        )

    dex.setenv(_AIRFLOW_PROCESS_CONTEXT="server", AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
    dex.connection(private_key_file=None)  # Decrypting a key takes longer than most commands.
    dex.admin("create database raw", "create schema raw.shop")
    terminal = Terminal(capsys)
    terminal.policy, terminal.shop = policy, shop
    policy()
    return terminal
