import pytest

from airflow_dex.core.snowflake.grants import FEATURES


@pytest.fixture(autouse=True)
def the_manuals_grants(request):
    """The usual role may run its own tasks, and every role the dbt projects that a test goes on to create."""
    if "dex" in request.fixturenames:
        dex, [grant] = request.getfixturevalue("dex"), FEATURES["dbt_project"].grants
        dex.grant("task_graph")
        dex.grant("serverless")
        dex.sandbox.set_up(f"grant {grant.privilege} on future {grant.kind}s in database analytics to public")
