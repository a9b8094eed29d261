"""Runs the named benchmarks, or all, each in a process of its own."""

import subprocess
import sys
import time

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
    "features",
    "deferring",
    "footprint",
    "runs",
    "bill",
)

failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n== {name}", flush=True)
    began = time.monotonic()
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
    print(f"({name} took {time.monotonic() - began:.0f} s)", flush=True)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
