"""The example in docs/testing.md, run as a user's own test."""

import re
import subprocess
import sys

from tests.support import ROOT


def test_the_example_passes_and_a_wrong_dag_id_is_explained(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)[1]
    (tmp_path / "dags").mkdir()
    for name in ("budget_limits.py", "dex.yml"):
        (tmp_path / "dags" / name).write_text((ROOT / "dags" / name).read_text())
    mistake = "\n    import pytest\n    with pytest.raises(LookupError, match='it has: budget_limits'):\n        dex_sandbox.run('dags', 'typo')\n"
    (tmp_path / "test_cost.py").write_text(example + mistake)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout
