from contextlib import suppress

from snowflake.connector.errors import ProgrammingError

from airflow_dex.core.reuse import tested
from airflow_dex.integration.task import settings
from tests.support.deployment import XS


def switch_on(dex, snowflake=None, **budget):
    dex.policy({"reuse_unchanged": True, **(snowflake or {})}, budget)


def selftests_findings(result="found", token_of_ddl="kept", added_column="pruned"):
    readings = {
        "token": "shows",
        "token_of_no_op": "moved",
        "token_of_ddl": token_of_ddl,
        "added_column": added_column,
    }
    return {name: {"result": result, "reading": reading} for name, reading in readings.items()}


def note_selftest(dex, **found):
    """Leaves in the ledger what a self-test does, which takes half a minute."""
    [(region, account)] = dex.admin("select current_region(), current_account()")
    tested.keep(settings.ledger().database, f"{region}.{account}", 0, selftests_findings(**found))


def suspend(dex):
    """Returns what has been billed so far. With nothing up, any later use shows as more."""
    with suppress(ProgrammingError):  # It is suspended already.
        dex.admin(f"alter warehouse {XS} suspend")
    assert dex.state() == "SUSPENDED"
    return dex.sandbox.billed_seconds(XS)


def task(dex, *statements, autocommit=False, **options):
    """Runs them as a task of the hook's would, and returns what its XCom would say of reuse."""
    hook = dex.hook(**options)
    hook.run(list(statements), autocommit=autocommit)
    return hook._own_gate_context.report()["reuse"]


def why(dex, *statements, **options):
    """Why the first was built, or None if it was reused."""
    return next(iter(task(dex, *statements, **options)["built"].values()), None)


def of_run(run):
    """The names of what a run's tasks reused; and why each of the others was built."""
    assert run["run_state"] == "success", run
    found = [each for task in run["tasks"].values() if (each := task.get("dex_ledger", {}).get("reuse"))]
    reused = {_short(name) for each in found for name in each["reused"]}
    return reused, {_short(name): why for each in found for name, why in each["built"].items()}


def _short(name):
    return name.split(".")[2]
