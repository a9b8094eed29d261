"""The examples in the guard's manual and docstrings."""

import doctest
import importlib
import pkgutil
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


def test_the_docstrings_run():
    names = [module.name for module in pkgutil.iter_modules(guard.__path__, "airflow_dex.guard.")]
    results = [doctest.testmod(importlib.import_module(name), optionflags=FLAGS) for name in names]
    assert any(result.attempted for result in results)
    assert not any(result.failed for result in results)


def test_the_manual_has_every_kind_of_spend_and_every_limit():
    expected = [f"| `{kind}` |" for kind in guard.OUTSIDE_SPEND]
    expected += [f"| {value:,} |" for name, value in vars(limits).items() if name.isupper()]
    assert [text for text in expected if text not in MANUAL.read_text()] == []
