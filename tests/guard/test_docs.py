"""The guard's page in the manual."""

import doctest
from pathlib import Path

from airflow_dex import guard
from airflow_dex.guard import limits

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "reference" / "guard.md"
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def test_the_manual_runs():
    examples = doctest.DocTestParser().get_doctest(
        MANUAL.read_text().replace("```", ""), {}, "guard.md", None, 0
    )
    result = doctest.DocTestRunner(optionflags=FLAGS).run(examples)
    assert result.attempted and not result.failed


def test_the_manual_has_every_kind_of_spend_and_every_limit():
    expected = [f"| `{kind}` |" for kind in guard.OUTSIDE_SPEND]
    expected += [f"| {value:,} |" for name, value in vars(limits).items() if name.isupper()]
    assert [text for text in expected if text not in MANUAL.read_text()] == []
