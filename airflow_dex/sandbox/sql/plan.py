"""Compiles a query or DML statement: names resolved, views expanded, server functions evaluated."""

from __future__ import annotations

import uuid
from contextlib import suppress
from typing import Any

from sqlglot import exp

from airflow_dex.sandbox import errors, history, information_schema
from airflow_dex.sandbox.data.catalog import Name, Table, View, securable
from airflow_dex.sandbox.data.engine import Storage
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.sql import functions, of_relations, table_functions, trees
from airflow_dex.sandbox.sql.reader import parse_path
from airflow_dex.sandbox.sql.translate import parse, to_duckdb

_MAX_VIEW_DEPTH = 50


class Plan:
    """DuckDB SQL with a marker for each table, since which rows it has is settled only when it runs.

    A ``dry`` plan is only described or explained, so it cancels nothing. ``target`` is the node of
    the table that a DML statement writes to.
    """

    def __init__(
        self,
        run: Execution,
        tree: exp.Expr,
        *,
        dry: bool = False,
        target: exp.Table | None = None,
        scope: tuple[str, str] | None = None,
    ) -> None:
        self._run = run
        self._dry = dry
        self._target = target
        self._target_marker = _marker()
        # Keeps what the SQL names from being dropped when another session replaces the table.
        self._storages: list[Storage] = []
        self.tables: dict[str, Table] = {}
        self.behind_views: list[Table] = []
        self.wait = 0.0
        self.reads_information_schema = False
        self._reads_token = False
        self._resolve(tree, scope, depth=0)
        wakes = self._reads_token and run.account.readings["token_cost"] == "wakes"
        self._needs_warehouse = bool(self.wait or wakes or tree.find(exp.From))
        self._sql = to_duckdb(tree)

    def start(self) -> None:
        """Take the warehouse if the plan needs one, and sit out its SYSTEM$WAIT calls."""
        if self._needs_warehouse:
            self._run.use_warehouse()
        if self.wait:
            self._run.query.wait(lambda: False, self.wait)

    def sql(self, target: Storage | None = None) -> str:
        """The SQL over what is committed now, and what the session's own transaction has written."""
        sql = self._sql
        if target:
            self._storages.append(target)
            sql = sql.replace(self._target_marker, target.name)
        transaction = self._run.transaction or self._run.session.transaction
        with self._run.account.changed:
            for marker, table in self.tables.items():
                parts = transaction.visible(table) if transaction else [table.storage]
                self._storages += parts
                union = " UNION ALL BY NAME ".join(f"FROM {part.name}" for part in parts)
                sql = sql.replace(f'"{marker}"', f"({union})" if parts[1:] else parts[0].name)
        return sql

    def _resolve(self, tree: exp.Expr, scope: tuple[str, str] | None, depth: int) -> None:
        trees.name_columns(tree)
        # Children first, so that a function's arguments are literals by the time it is reached.
        for node in reversed(list(tree.walk(bfs=False))):
            if isinstance(node, exp.Table | exp.TableFromRows):
                self._relation(node, scope, depth)
            elif isinstance(node, exp.Func):
                self._function(node)
            elif isinstance(node, exp.Placeholder) and not self._dry:
                raise errors.SqlError(2049, "42601", "SQL compilation error:\nBind variable not set.")
            else:
                trees.adapt(node)

    def _function(self, node: exp.Func) -> None:
        name = node.name.upper() if isinstance(node, exp.Anonymous) else node.sql_name()
        answer: str | None
        if name in functions.CONTEXT:
            answer = functions.CONTEXT[name](self._run, *self._arguments(node))
        elif name in functions.CONTROL:
            answer = None if self._dry else functions.CONTROL[name](self._run, *self._arguments(node))
        elif name == "IS_ROLE_IN_SESSION":
            node.replace(exp.Boolean(this=self._run.access.has_role(*self._arguments(node))))
            return
        elif name == "GET_DDL":
            answer = of_relations.definition(self._run, *self._arguments(node))
        elif name == "SYSTEM$LAST_CHANGE_COMMIT_TIME":
            self._reads_token = True
            node.replace(exp.Literal.number(of_relations.change_token(self._run, *self._arguments(node))))
            return
        elif name == "SYSTEM$WAIT":
            seconds, answer = functions.wait(*self._arguments(node))
            self.wait += seconds
        elif name.startswith("SYSTEM$"):
            raise errors.not_modelled(name)
        else:
            trees.adapt(node)
            return
        node.replace(exp.cast(exp.null(), "VARCHAR") if answer is None else exp.Literal.string(answer))

    def _arguments(self, node: exp.Func) -> list[Any]:
        given = [each.expression if isinstance(each, exp.Kwarg) else each for each in node.expressions]
        if any(argument.find(exp.Column) for argument in given):
            raise errors.not_modelled(f"{node.name.upper()} of a column")
        if all(argument.is_string for argument in given):
            return [argument.name for argument in given]
        values = ", ".join(to_duckdb(argument.copy()) for argument in given)
        return list(self._run.duck(f"SELECT {values}")[0])

    def _named_arguments(self, node: exp.Func) -> dict[str, Any]:
        return dict(zip((each.name.lower() for each in node.expressions), self._arguments(node), strict=True))

    def _relation(
        self, node: exp.Table | exp.TableFromRows, scope: tuple[str, str] | None, depth: int
    ) -> None:
        if isinstance(node.this, exp.Anonymous) and node.this.name.upper() == "RESULT_SCAN":
            which = self._arguments(node.this)[0] if node.this.expressions else -1
            result = self._run.account.result(
                functions.last_query_id(self._run, which) if isinstance(which, int) else which
            )
            self._register(node, result.table, "RESULT_SCAN")
            return
        if isinstance(node.this, exp.Anonymous) and node.this.name.upper() == "INFER_SCHEMA":
            inferred = table_functions.infer_schema(self._run, self._named_arguments(node.this))
            self._register(node, inferred.as_view(), "INFER_SCHEMA")
            return
        if isinstance(node.this, exp.Dot):
            self._table_function(node, node.this)
            return
        path = trees.path(node)
        if path is None or (node is not self._target and trees.is_cte(node, path)):
            return
        if node is self._target:
            trees.point(node, self._target_marker, None if trees.is_inserted(node) else path[-1])
            return
        if path == ("DUAL",):
            trees.inline(node, parse("SELECT NULL AS COLUMN1"), "DUAL")
            return
        name = self._run.qualify(path, scope) if depth or path[1:] else self._searched(path, scope)
        if name[:2] == ("SNOWFLAKE", "ACCOUNT_USAGE"):
            if not depth:
                self._run.access.require_usage_view(name.name)
            self._register(node, history.account_usage(self._run.account, name.name).as_view(), name.name)
            return
        if name.schema == "INFORMATION_SCHEMA":
            self.reads_information_schema = True
            self._register(node, information_schema.view(self._run.catalog, name), name.name)
            return
        # A view reads its tables with its owner's privileges.
        owners = self._run.account.catalog.relations(name) if depth else {}
        relation = self._run.session.temporary.get(name) or owners.get(name) or self._run.relation(name)
        if not depth:
            self._run.access.require("SELECT", securable(relation), *name)
        if isinstance(relation, View):
            trees.inline(node, self._expand(relation, name, depth), name.name)
        else:
            self.tables[marker := _marker()] = relation
            self.behind_views += [relation] if depth else []
            trees.point(node, marker, name.name)

    def _searched(self, path: tuple[str, ...], scope: tuple[str, str] | None) -> Name:
        """The first relation of a bare name on the SEARCH_PATH. If there is none, the name in the current schema."""
        run, current = self._run, self._run.qualify(path, scope)
        pseudo = {"$current": (current.schema,), "$public": ("PUBLIC",)}
        for entry in map(str.strip, run.session.parameter("SEARCH_PATH").split(",")):
            name = run.qualify((*(pseudo.get(entry.lower()) or parse_path(entry)), *path), scope)
            with suppress(errors.SqlError):
                run.relation(name)
                return name
        return current

    def _table_function(self, node: exp.Expr, dotted: exp.Dot) -> None:
        *path, call = dotted.flatten()
        named = all(isinstance(each, exp.Kwarg) for each in call.expressions)
        if path[-1].name != "INFORMATION_SCHEMA" or not isinstance(call, exp.Anonymous) or not named:
            raise errors.not_modelled(f"this call of the table function {call.name}")
        name = self._run.qualify((*(part.name for part in path), call.name.upper()))
        self._run.catalog.database(name.database)
        arguments = self._named_arguments(call)
        self.reads_information_schema = True
        self._register(
            node,
            table_functions.call(self._run.account, self._run.access, name.name, arguments).as_view(),
            name.name,
        )

    def _expand(self, view: View, name: Name, depth: int) -> exp.Expr:
        if depth > _MAX_VIEW_DEPTH:
            raise errors.SqlError(2037, "42601", f"SQL compilation error:\nView '{name}' refers to itself.")
        body = view.query.copy()
        self._resolve(body, (name.database, name.schema), depth + 1)
        return trees.rename_columns(body, [column.name for column in view.columns])

    def _register(self, node: exp.Expr, rows: Any, alias: str) -> None:
        self._run.cursor.register(marker := _marker(), rows)
        trees.point(node, marker, alias)


def evaluate(run: Execution, expression: str) -> Any:
    """The value of one SQL expression."""
    plan = Plan(run, parse(f"SELECT {expression}"))
    plan.start()
    return run.duck(plan.sql())[0][0]


def _marker() -> str:
    return f"r{uuid.uuid4().hex}"
