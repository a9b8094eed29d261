"""Import time and a task's peak memory, beside the stock operator, each in a fresh process."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time

from airflow_dex.executions.child import sitecustomize
from benchmarks.stage import stage

STOCK = "from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator as Operator"
OURS = "from airflow_dex.operators.sql import DexSQLExecuteQueryOperator as Operator"
IMPORTS = {
    "the SQL operator": (STOCK, OURS),
    "every operator and sensor": (
        STOCK + "\nimport airflow.providers.snowflake.operators.snowflake, airflow.sdk.bases.sensor",
        "import importlib, pkgutil, airflow_dex.operators as o, airflow_dex.sensors as s\n"
        "[importlib.import_module(f'{p.__name__}.{m.name}') for p in (o, s) for m in pkgutil.iter_modules(p.__path__)]",
    ),
    "the hook": ("import airflow.providers.snowflake.hooks.snowflake", "import airflow_dex.hooks.snowflake"),
    "the profile mapping": (
        "from cosmos import DbtTaskGroup\nimport cosmos.profiles",
        "import airflow_dex.cosmos",
    ),
}
TASK = """
count = lambda cursor: [(sum(1 for _ in cursor),)]
Operator(task_id="t", conn_id="snowflake_default", sql={sql!r}, handler=count).execute({{}})
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


def last_line(program: str) -> float:
    return float(
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", program], text=True).split()[-1]
    )


def child_start() -> float:
    """The median of 100 pairs, for a Python that imports `subprocess`, which gate_all patches."""

    def seconds(env: dict[str, str]) -> float:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import subprocess"], env=env, check=True)
        return time.perf_counter() - began

    return 1000 * statistics.median(
        seconds(sitecustomize.variables({}, "1:a:b")) - seconds({}) for _ in range(100)
    )


def main() -> None:
    with stage(scale=0.1):
        for name, (stock, ours) in IMPORTS.items():
            timed = f"{stock}\nimport time\nbegan = time.perf_counter()\n{ours}\nprint(time.perf_counter() - began)"
            print(
                f"importing {name}: {1000 * min(last_line(timed) for _ in range(3)):.0f} ms more than stock"
            )
        print(f"starting a task's child that never uses Snowflake: {child_start():.1f} ms more than stock")
        last_line(OURS + TASK.format(sql="select 1"))  # Creates the ledger.
        for rows in (1, 600_000):
            task = TASK.format(sql=f"select * from snowflake_sample_data.tpch_sf1.lineitem limit {rows}")
            stock, ours = (last_line(operator + task) / 1024 for operator in (STOCK, OURS))
            print(f"peak memory, {rows:,} rows: {ours:.0f} MB, against {stock:.0f} MB stock")


if __name__ == "__main__":
    main()
