"""The role of the end-to-end tests. It has what `setup-sql` prints and what the manual grants, and nothing else."""

import re

from airflow_dex.core.policy.model import SnowflakeSection
from airflow_dex.core.snowflake.grants import FEATURES
from airflow_dex.guard import parse_name
from airflow_dex.tools.reports import setup_sql

ROLE = "TRANSFORMER"
_CREATES = re.compile(r'(?i)create (?:\w+ )*?(warehouse|database) (?:if not exists )?("[^"]+"|\w+)')


def keep_set_up(sandbox, monkeypatch):
    """Until the test ends, each reset gives an account with strict roles, in which the role has been set up."""
    reset = sandbox.reset

    def reset_and_set_up(*args, **options):
        reset(*args, strict_roles=True, **options)
        set_up_account(sandbox)

    monkeypatch.setattr(sandbox, "reset", reset_and_set_up)


def set_up_account(sandbox, role=ROLE):
    """As for a policy that lists both warehouses and the sample data, and builds in ANALYTICS and its PUBLIC."""
    for dev_schema in (None, "PUBLIC"):
        _run_setup_sql(
            sandbox,
            role,
            "TRANSFORMING_XS",
            other_warehouses=["TRANSFORMING_XL"],
            databases=[setup_sql.SAMPLE_DATA],
            dev_database="ANALYTICS",
            dev_schema=dev_schema,
        )


def list_what_it_created(sandbox, sql):
    """A warehouse or a database that a test creates is set up as if the policy listed it."""
    if created := _CREATES.match(sql.strip()):
        key = "other_warehouses" if created[1].lower() == "warehouse" else "databases"
        _run_setup_sql(sandbox, ROLE, "TRANSFORMING_XS", only_on=parse_name(created[2]), **{key: [created[2]]})


def grant(sandbox, feature, names, role=ROLE):
    """The manual's grants for a feature, on these objects."""
    grants = (each for name in names or [""] for each in FEATURES[feature].on(name and parse_name(name)))
    sandbox.set_up(*(each.to(role) for each in grants))


def _run_setup_sql(sandbox, role, warehouse, only_on=("",), **listed):
    steps = setup_sql.steps(SnowflakeSection(warehouse=warehouse, **listed), warehouse, role, "AIRFLOW", 100)
    sandbox.set_up(*(sql for step in steps for sql in step.statements if only_on[0] in sql))
