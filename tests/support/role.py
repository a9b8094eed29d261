"""The role of the end-to-end tests. It has what `setup-sql` prints and what the manual grants, and nothing else."""

import re

from airflow_dex.core.policy.model import SnowflakeSection
from airflow_dex.core.snowflake.grants import FEATURES
from airflow_dex.guard import parse_name, quote
from airflow_dex.tools.reports import setup_sql

ROLE, _PIN = "TRANSFORMER", "TRANSFORMING_XS"
_CREATES = re.compile(r'(?i)create (?:\w+ )*?(warehouse|database) (?:if not exists )?("[^"]+"|\w+)')


def set_up_account(sandbox):
    """As for a policy that lists both warehouses and the sample data, and builds in ANALYTICS and its PUBLIC."""
    listed = {"other_warehouses": ["TRANSFORMING_XL"], "databases": [setup_sql.SAMPLE_DATA]}
    sections = [
        SnowflakeSection(warehouse=_PIN, dev_database="ANALYTICS", dev_schema=schema, **listed)
        for schema in (None, "PUBLIC")
    ]
    run_setup_sql(sandbox, sections)
    sandbox.set_up(f"alter user from_file set default_role = {ROLE}")  # The user of a checked-in profile.


def list_what_it_created(sandbox, sql):
    """A warehouse or a database that a test creates is set up as if the policy listed it."""
    if created := _CREATES.match(sql.strip()):
        key = "other_warehouses" if created[1].lower() == "warehouse" else "databases"
        section = SnowflakeSection(warehouse=_PIN, **{key: [created[2]]})
        run_setup_sql(sandbox, [section], naming=quote(*parse_name(created[2])))


def run_setup_sql(sandbox, sections, naming=""):
    steps = setup_sql.steps(sections, _PIN, ROLE, "AIRFLOW", 100)
    sandbox.set_up(*(sql for step in steps for sql in step.statements if naming in sql))


def grant(sandbox, feature, names):
    """The manual's grants for a feature, on these objects."""
    grants = (each for name in names or [""] for each in FEATURES[feature].on(name and parse_name(name)))
    sandbox.set_up(*(each.to(ROLE) for each in grants))
