"""The example DAGs, under their own policy and what `setup-sql` prints for it."""

from pathlib import Path

DAGS = Path(__file__).parents[2] / "dags"


def source_of(dex, dag_id):
    dex.policy_file.write_text((DAGS / "dex.yml").read_text())
    dex.run_setup_sql()
    return (DAGS / f"{dag_id}.py").read_text()


def run_example(dex, dag_id):
    return dex.run_file(source_of(dex, dag_id), dag_id)


def states(run):
    return {task_id: task["state"] for task_id, task in run["tasks"].items()}


def billed_in_xcoms(run):
    ledgers = [task["dex_ledger"] for task in run["tasks"].values() if "dex_ledger" in task]
    return sum(part["billed_seconds"] for ledger in ledgers for part in (ledger, *ledger["earlier_tries"]))
