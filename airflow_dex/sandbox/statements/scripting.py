"""Scripting blocks that are a plain list of statements, and EXECUTE IMMEDIATE."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_dex.sandbox import errors
from airflow_dex.sandbox.execution import Execution
from airflow_dex.sandbox.registry import handles
from airflow_dex.sandbox.results import Result
from airflow_dex.sandbox.runner import run_child
from airflow_dex.sandbox.sql import binds, lexer
from airflow_dex.sandbox.sql.plan import evaluate
from airflow_dex.sandbox.sql.reader import Reader

_CONTROL_FLOW = {
    "DECLARE",
    "LET",
    "IF",
    "CASE",
    "FOR",
    "WHILE",
    "LOOP",
    "REPEAT",
    "EXCEPTION",
    "RAISE",
    "ASYNC",
}


@handles(r"BEGIN (?!(TRANSACTION|WORK|NAME)\b)\S+")
def block(run: Execution, reader: Reader) -> Result:
    statements = statements_of(reader.sql)
    if run.warehouse:
        run.use_warehouse()
    return Result.text("anonymous block", run_block(run, statements, {}))


@handles("EXECUTE IMMEDIATE")
def execute_immediate(run: Execution, reader: Reader) -> Result:
    reader.expect("EXECUTE IMMEDIATE")
    statements = lexer.split(reader.take("string").value)
    reader.end()
    if len(statements) != 1:
        raise errors.syntax("EXECUTE IMMEDIATE takes one statement or block")
    return run_child(run, statements[0])[1]


def statements_of(text: str) -> list[str]:
    """The statements between BEGIN and END."""
    tokens = [token for token in lexer.tokenize(text) if token.key != ";"]
    if len(tokens) < 2 or (tokens[0].key, tokens[-1].key) != ("BEGIN", "END"):
        raise errors.not_modelled("scripting other than BEGIN, a list of statements, END")
    statements = lexer.split(text[tokens[0].end : tokens[-1].start])
    for statement in statements:
        if (word := lexer.tokenize(statement)[0].key) in _CONTROL_FLOW:
            raise errors.not_modelled(f"{word} in a scripting block")
    return statements


def run_block(run: Execution, statements: list[str], arguments: Mapping[str, Any]) -> str | None:
    """Run a block's statements within the caller's timeout. Returns its RETURN value as text."""
    for number, sql in enumerate(statements, 1):
        reader = Reader(sql)
        if reader.accept("RETURN"):
            if reader.done:
                return None
            return evaluate(run, f"({_with_arguments(reader, arguments)}\n)::VARCHAR")
        try:
            run_child(run, sql, arguments)
        except errors.SqlError as error:
            run.query.check()
            message = f"Uncaught exception of type 'STATEMENT_ERROR' in statement {number} : {error.message}"
            raise errors.SqlError(error.code, error.state, message) from None
    return None


def _with_arguments(reader: Reader, arguments: Mapping[str, Any]) -> str:
    """Fill the arguments into a RETURN's expression, which unlike a statement may name one without a colon."""
    text = reader.rest()
    for token in reversed(lexer.tokenize(text)):
        if token.kind == "word" and token.key in arguments:
            text = f"{text[: token.start]} :{text[token.start :]}"
    return binds.substitute(text, "bind", arguments)
