"""Snowflake's errors, by code and SQLSTATE."""

from __future__ import annotations


class SqlError(Exception):
    """A failure that reaches the client as a Snowflake error."""

    def __init__(self, code: int, state: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.state = state
        self.message = message

    @property
    def padded_code(self) -> str:
        """The code as replies and histories write it, such as "000630"."""
        return f"{self.code:06d}"


def not_modelled(what: str) -> SqlError:
    return SqlError(2, "0A000", f"Unsupported feature: the sandbox does not model {what}.")


def syntax(detail: str) -> SqlError:
    return SqlError(1003, "42000", f"SQL compilation error:\nsyntax error: {detail}")


def invalid_value(value: object, name: str) -> SqlError:
    return SqlError(1008, "22023", f"SQL compilation error:\ninvalid value [{value}] for parameter '{name}'")


def invalid_identifier(name: str) -> SqlError:
    return SqlError(904, "42000", f"SQL compilation error:\ninvalid identifier '{name}'")


def missing(kind: str, name: str) -> SqlError:
    state = "42S02" if kind in ("Object", "Table", "View") else "02000"
    return SqlError(2003, state, f"SQL compilation error:\n{kind} '{name}' does not exist or not authorized.")


def not_privileged(target: str) -> SqlError:
    message = f"SQL access control error:\nInsufficient privileges to operate on {target}"
    return SqlError(3001, "42501", message)


def cannot_perform() -> SqlError:
    """The error that USE and SHOW give for a name that they cannot find."""
    message = "SQL compilation error:\nObject does not exist, or operation cannot be performed."
    return SqlError(2043, "02000", message)


def exists(name: str) -> SqlError:
    return SqlError(2002, "42710", f"SQL compilation error:\nObject '{name}' already exists.")


def wrong_kind(found: str, wanted: str) -> SqlError:
    message = f"SQL compilation error: Object found is of type '{found}', not specified type '{wanted}'."
    return SqlError(2203, "42601", message)


def no_current(kind: str) -> SqlError:
    return SqlError(
        90105 if kind == "database" else 90106,
        "22000",
        f"Cannot perform operation. This session does not have a current {kind}. "
        f"Call 'USE {kind.upper()}', or use a qualified name.",
    )


def read_only(database: str) -> SqlError:
    return SqlError(3001, "42501", f"SQL access control error:\nDatabase '{database}' is read-only.")


def timed_out(seconds: int) -> SqlError:
    message = (
        f"Statement reached its statement or warehouse timeout of {seconds:,} second(s) and was canceled."
    )
    return SqlError(630, "57014", message)


def canceled() -> SqlError:
    return SqlError(604, "57014", "SQL execution canceled")


def no_warehouse() -> SqlError:
    return SqlError(
        606,
        "57P03",
        "No active warehouse selected in the current session.  "
        "Select an active warehouse with the 'use warehouse' command.\n",
    )


def invalid_state(warehouse: str, action: str) -> SqlError:
    return SqlError(90064, "22000", f"Invalid state. Warehouse '{warehouse}' cannot be {action}.")


def not_executing() -> SqlError:
    return SqlError(605, "57014", "Identified SQL statement is not currently executing.")
