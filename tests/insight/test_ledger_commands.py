"""`ledger show`, `export` and `prune`; and `init`."""

import csv
import io
import json
import time

from airflow_dex.core.billing.budgets import TaskKey
from airflow_dex.core.policy import file
from airflow_dex.integration.task import settings
from airflow_dex.tools.demo import history
from tests.support.deployment import XL, XS

DAY = 86_400


def test_show_and_export_give_every_field_and_no_formula(ledger, command):
    task_key = TaskKey("d", "=cmd|' /c calc'!A0", 'a,"b"\n', node="@x")
    history.run(ledger, [history.Task(DAY, 10, task_key), history.Task(3 * DAY, 20)])
    first, second = csv.DictReader(io.StringIO(command("ledger", "export")[1]))
    assert (first["run_id"], first["task_id"], first["node"]) == (
        f"'{task_key.run_id}",
        task_key.task_id,
        "'@x",
    )
    assert (first["map_index"], float(second["billed_seconds"])) == ("-1", 80)

    [entry] = json.loads(command("ledger", "export", "--format", "json", "--until", "1970-01-03")[1])
    assert (entry["run_id"], entry.keys(), entry["detail"]) == (
        task_key.run_id,
        first.keys(),
        json.loads(first["detail"]),
    )
    assert command("ledger", "show", entry["id"], "--json") == (0, entry)
    assert "1970-01-02 00:00:00 UTC" in command("ledger", "show", entry["id"])[1]
    assert command("ledger", "show", 99, "--json")[1]["code"] == "bad_argument"
    assert command("ledger", "list", "--since", "1d", "--until", "2d", "--json")[1]["code"] == "bad_argument"


def test_prune_changes_no_budget(dex_on_each_ledger, command):
    dex, now = dex_on_each_ledger, time.time()
    dex.policy(
        budget={"run_ceiling": 900}, budgets={per: {"limit": 900, "per": per} for per in ("week", "month")}
    )
    starts = (now - 90 * DAY, now - 60 * DAY, now)
    history.run(
        settings.ledger(), [history.Task(start, 10, TaskKey("d", "long", "t"), "m") for start in starts]
    )
    history.run(settings.ledger(), [history.Task(starts[0], 10, TaskKey("d", "other", "t"))], "SELDOM")

    def budgets():
        return [
            (b["name"], b["charged"])
            for b in command("status", "--dag", "d", "--run", "long", "--json")[1]["budgets"]
        ]

    before = budgets()
    assert [round(charged) for _, charged in before] == [210, 70, 70, 70]
    assert "would delete 2 entries" in command("ledger", "prune", "--before", "2999-01-01")[1]
    assert len(dex.entries()) == 4
    _, pruned = command("ledger", "prune", "--before", "2999-01-01", "--confirm", "--json")
    assert (pruned["entries"], pruned["samples"], budgets()) == (2, 2, before)
    # The next look at SELDOM may still correct its last charge.
    assert [(e["warehouse"], e["opened_at"]) for e in dex.entries()] == [("W", now), ("SELDOM", starts[0])]


def test_init_observes_first_and_then_suggests_ceilings(dex, ledger, command):
    dex.policy_file.unlink()
    assert command("init", "--warehouse", "transforming_xs")[0] == 0
    first = file.read(dex.policy_file).policy()
    assert (first.enforced, first.snowflake.warehouse) == (False, XS)
    assert command("init", "--json")[1]["code"] == "bad_argument"

    start = (time.time() // DAY - 2) * DAY
    history.run(
        ledger,
        [history.Task(start + n * 999, 100 + n, TaskKey("d", f"r{n // 2}", f"t{n}")) for n in range(4)],
        "my wh",
    )
    history.run(ledger, [history.Task(start, 30, TaskKey("d", "r0", "big"))], XL, size=16)
    history.run(ledger, [history.Task(start - DAY, 1, TaskKey("d", "r9", "graph"))], "SERVERLESS:A.B.ROOT")
    assert command("init", "--output", dex.folder / "new.yml")[0] == 0
    policy = file.read(dex.folder / "new.yml").policy()
    assert (policy.enforced, policy.snowflake.warehouses) == (True, (XS, XL, "my wh"))
    # The least ceiling. Twice (160 + 161 + 16 * 90) / 3600 credits, and (1 + 16) * 360 / 3600 for resumes, is 2.7.
    assert list(map(str, policy.limits().values())) == ["5 min", "3 credits", "3 credits"]
