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


def script(page, first, end):
    """The steps from one heading up to another."""
    steps = page.partition(first)[2].partition(end)[0]
    blocks = re.findall(r"(?:Save this as `(\S+)`[^#]*?)?```(sh|python|yaml)\n(.*?)```", steps, re.DOTALL)
    return "".join(
        body if kind == "sh" else f"cat > {name} <<'EOF'\n{body}EOF\n" for name, kind, body in blocks
    )


def run_in_one_shell(steps, env, log, seconds):
    with log.open("w") as terminal:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", steps],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
        )
    try:
        status = shell.wait(seconds)
    finally:
        with contextlib.suppress(ProcessLookupError):  # A failed step leaves the sandbox running.
            os.killpg(shell.pid, signal.SIGKILL)
    output = log.read_text()
    assert status == 0, output
    return output


@pytest.mark.timeout(600)
def test_the_steps_give_the_output_that_is_shown(tmp_path):
    steps = script(text(PAGE), "## 2.", "## Where")  # The install has been done.
    env = home.environment(tmp_path) | {"TMPDIR": str(tmp_path)}
    output = run_in_one_shell(steps, env, tmp_path / "terminal.log", 540)
    assert missing_from(output, "".join(examples(PAGE, "text"))) == [], output
    assert "would have refused or stopped 0." in output
    assert "at the task's budget of 10 s." in output
