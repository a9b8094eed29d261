"""The tutorial's steps, run in one shell as a reader would."""

import contextlib
import os
import re
import signal
import subprocess

import pytest

from airflow_dex.tools.demo import home
from tests.support.manual import examples, missing_from, text

PAGE = "docs/tutorial.md"


def script():
    """All but the install, which has been done."""
    steps = text(PAGE).partition("## 2.")[2]
    blocks = re.findall(r"(?:Save this as `(\S+)`[^#]*?)?```(sh|python|yaml)\n(.*?)```", steps, re.DOTALL)
    return "".join(
        body if kind == "sh" else f"cat > {name} <<'EOF'\n{body}EOF\n" for name, kind, body in blocks
    )


@pytest.mark.timeout(600)
def test_the_steps_give_the_output_that_is_shown(tmp_path):
    log = tmp_path / "terminal.log"
    with log.open("w") as terminal:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script()],
            env=home.environment(tmp_path) | {"TMPDIR": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
        )
    try:
        status = shell.wait(540)
    finally:
        with contextlib.suppress(ProcessLookupError):  # A failed step leaves the sandbox running.
            os.killpg(shell.pid, signal.SIGKILL)
    output = log.read_text()
    assert status == 0, output
    assert missing_from(output, "".join(examples(PAGE, "text"))) == [], output
    assert "would have refused or stopped 0." in output
    assert "at the task's budget of 10 s." in output
