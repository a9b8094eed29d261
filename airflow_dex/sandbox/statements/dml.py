"""INSERT, UPDATE, DELETE, MERGE and TRUNCATE."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from fakesnow import statement_type
from sqlglot import exp

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.data.catalog import Table
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.sql import trees
from airflow_dex.sandbox.sql.plan import Plan
from airflow_dex.sandbox.sql.reader import Reader
from airflow_dex.sandbox.sql.translate import parse

_COUNTS = {"INSERT": "rows inserted", "UPDATE": "rows updated", "DELETE": "rows deleted"}


@handles("INSERT|UPDATE|DELETE|MERGE", describable=True)
def write(run: Execution, reader: Reader) -> Result:
    tree = parse(reader.sql)
    overwrite, actions = bool(tree.args.get("overwrite")), _actions(tree)
    table, plan = plan_write(run, tree, dry=run.describe_only)
    run.duck(f"EXPLAIN {plan.sql(table.storage)}")  # SQL that does not compile wakes no warehouse
    if run.describe_only:
        answer = _answer(tree, actions, Counter())
        return replace(answer, table=answer.table.slice(0, 0))
    run.use_warehouse()
    with run.writing() as transaction:
        appends = isinstance(tree, exp.Insert) and not overwrite
        if not appends:
            run.lock(transaction, table)
        plan.start()
        moves_token = table in transaction.written or run.account.readings["token_of_no_op"] == "moved"
        target = transaction.for_insert(table) if appends else transaction.for_change(table)
        # The commit is out of a kill's reach, so a statement that fails has never written.
        run.cursor.begin()
        last_row = run.duck(f"SELECT max(rowid) FROM {target.name}")[0][0] if overwrite else None
        if isinstance(tree, exp.Merge):
            counts = Counter(action for (action,) in run.duck(f"{plan.sql(target)} RETURNING merge_action"))
        else:
            counts = Counter({actions[0]: run.duck(plan.sql(target))[0][0]})
        if last_row is not None:
            run.duck(f"DELETE FROM {target.name} WHERE rowid <= {last_row}")
        run.cursor.commit()
        if not (moves_token or overwrite or counts.total()):
            transaction.written.discard(table)
    return _answer(tree, actions, counts)


def _answer(tree: exp.Expr, actions: list[str], counts: Counter[str]) -> Result:
    row = {f"number of {_COUNTS[action]}": counts[action] for action in actions}
    if isinstance(tree, exp.Update):
        row["number of multi-joined rows updated"] = 0
    return Result.of(", ".join(f"{name}:int" for name in row), [row], statement_type.statement_type_id(tree))


@handles("TRUNCATE")
def truncate(run: Execution, reader: Reader) -> Result:
    reader.expect("TRUNCATE TABLE", "TRUNCATE")
    optional, name = reader.accept("IF EXISTS"), run.qualify(reader.path())
    reader.end()
    if optional and name not in run.session.temporary and name not in run.catalog.relations(name):
        return Result.status()
    table = run.writable_table(name, "TRUNCATE")
    run.use_warehouse()
    with run.writing() as transaction:
        run.lock(transaction, table)
        run.engine.execute(f"DELETE FROM {transaction.for_change(table).name}")
        transaction.truncated.add(table)
        transaction.loaded.pop(table, None)
    return Result.status()


def plan_write(run: Execution, tree: exp.Expr, *, dry: bool = False) -> tuple[Table, Plan]:
    if not isinstance(tree, exp.Insert | exp.Update | exp.Delete | exp.Merge):
        raise errors.not_modelled("this form of DML")
    target = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    table = run.writable_table(run.qualify(trees.path(target) or ()), *_actions(tree))
    if isinstance(tree, exp.Insert):
        tree.set("overwrite", False)
    return table, Plan(run, tree, target=target, dry=dry)


def _actions(tree: exp.Expr) -> list[str]:
    """What the statement can do to a row, in the order of Snowflake's result columns."""
    if not isinstance(tree, exp.Merge):
        return [tree.key.upper()]
    thens = [when.args["then"] for when in tree.args["whens"].expressions]
    used = {(then.name if isinstance(then, exp.Var) else then.key).upper() for then in thens}
    return [action for action in _COUNTS if action in used]
