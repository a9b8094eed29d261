"""The shape that read access demands: one statement that reads, or that changes only the session."""

from __future__ import annotations

from airflow_dex.guard.review import Review
from airflow_dex.guard.script import Statement
from airflow_dex.guard.step import Step
from airflow_dex.guard.text import Text
from airflow_dex.guard.words import words

_READS = words("SELECT VALUES SHOW DESCRIBE DESC EXPLAIN LIST LS")
_SESSION = words("USE SET UNSET BEGIN START COMMIT ROLLBACK")
# Reserved, so in a query none can be a name.
_WRITES = words("INSERT UPDATE DELETE INTO CREATE ALTER DROP GRANT REVOKE")
_KNOWN = _WRITES | _SESSION | words("CALL COMMENT COPY EXECUTE GET MERGE PUT REMOVE RM TRUNCATE UNDROP")


def require(review: Review, text: Text, found: list[Statement]) -> None:
    if len(found) > 1:
        raise text.refusal(
            "multiple_statements",
            found[1].start,
            f"read access takes one statement at a time, and this is the second of {len(found)}. "
            'Send them one by one (split_statements=True), or pass access="write".',
        )
    for statement in found:
        if statement.block:
            review.needs_write(Step(text, statement.start, statement.start + 1), "A scripting block")
        for step in statement.steps:
            sets_session = step.verb in _SESSION or (step.has(0, "ALTER", "SESSION") and step[2] != "POLICY")
            if step.verb not in _READS and (statement.chain or not sets_session):
                review.needs_write(step, _label(step))
            if step.verb in ("SELECT", "VALUES", "SET") and not step.words.isdisjoint(_WRITES):
                _refuse_embedded_write(review, step)


def _label(step: Step) -> str:
    if step.verb == "WITH PROCEDURE":
        return "An anonymous procedure"
    return step.verb if step.verb in _KNOWN else "A statement that is not a query, SHOW, DESCRIBE or EXPLAIN"


def _refuse_embedded_write(review: Review, step: Step) -> None:
    for index, token in enumerate(step.tokens):
        is_function = token == "INSERT" and step[index + 1] == "("
        if token in _WRITES and step[index - 1] not in (".", ":", "AS") and not is_function:
            review.needs_write(step, "FOR UPDATE" if step.has(index - 1, "FOR", "UPDATE") else token, index)
