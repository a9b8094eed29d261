"""Runs the named benchmarks, or all, each in a process of its own."""

import subprocess
import sys

ALL = (
    "guard",
    "ledger",
    "restless",
    "statements",
    "network",
    "watcher",
    "proxy",
    "estimates",
    "reuse",
    "policy",
    "sharing",
    "plan",
    "explore",
    "pages",
    "causes",
    "commands",
    "deferring",
    "footprint",
    "runs",
    "celery_runs",
    "bill",
)

failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
