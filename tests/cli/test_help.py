"""`--help` lists the commands by job."""

import re

from airflow_dex.cli.groups import JOBS, by_first_word, by_job
from airflow_dex.cli.main import parser
from airflow_dex.cli.mount import get_commands


def test_every_command_is_in_exactly_one_job():
    assert sorted(word for words in JOBS.values() for word in words) == sorted(by_first_word())


def test_help_lists_each_command_once_under_its_job():
    text = parser().format_help().partition("options:")[2]
    sections = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", text)
    listed = [(job, re.findall(r"(?m)^  (\S+(?: \S+)?)  ", lines)) for job, lines in sections]
    assert listed == [(job, [each.name for each in commands]) for job, commands in by_job().items()]
    assert listed[0][1][0] == "status"


def test_airflow_dex_has_the_same_commands_and_jobs():
    [dex] = get_commands()
    assert [each.name for each in dex.subcommands] == list(by_first_word())
    assert re.findall(r"(?m)^(.*): ", dex.description) == list(JOBS)
