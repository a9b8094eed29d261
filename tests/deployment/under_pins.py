"""A program for a virtualenv with other pins: imports every module, checks the table of patches, and runs each DAG."""

import functools
import json
import re
import sys
from importlib import import_module
from pathlib import Path
from urllib.parse import urlsplit

from airflow import settings
from airflow.models.variable import Variable
from airflow.sdk.execution_time import supervisor
from airflow.utils.db import initdb
from airflow.utils.session import create_session
from sqlalchemy import select

import airflow_dex
from airflow_dex.integration import names, patches, version_compat
from airflow_dex.tools.demo import driver

NEED_AN_EXTRA = r"airflow_dex\.(sandbox|testing|tools\.demo|tools\.explore\.(cluster|kmeans))\b"
ARE_PROGRAMS = r"__main__|migrations|dbt_airflow_dex"


def import_all():
    package = Path(airflow_dex.__file__).parent
    for path in sorted(package.rglob("*.py")):
        name = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        if not re.search(f"{NEED_AN_EXTRA}|{ARE_PROGRAMS}", name):
            yield import_module(name).__name__


def missing_names():
    for seam in (seam for group in patches.SEAMS.values() for seam in group):
        on_import = seam.use == "patched on import"
        if (
            bool(fault := names.missing(seam.library, seam.where, seam.names, defined_there=on_import))
            == seam.applies
        ):
            yield fault or f"{seam.where} has {seam.names}, which the table says it lacks"


def keep_the_stock_hook_on(sandbox):
    """It builds a snowflakecomputing.com address, and would call it if a stock task got past the gate."""
    here = urlsplit(sandbox).netloc
    hook = import_module(version_compat.SQL_API_HOOK_MODULE).SnowflakeSqlApiHook
    for name in ("_make_api_call_with_retries", "_make_api_call_with_retries_async"):

        def redirected(self, method, url, *args, call=getattr(hook, name), **kwargs):  # noqa: B008
            return call(self, method, urlsplit(url)._replace(netloc=here).geturl(), *args, **kwargs)

        setattr(hook, name, redirected)


def main(sandbox, result):
    keep_the_stock_hook_on(sandbox)
    # Before 3.3, dag.test() builds a new API server for each task, which takes 3 s.
    supervisor.in_process_api_server = functools.cache(supervisor.in_process_api_server)
    initdb()
    bag = version_compat.dag_bag(settings.DAGS_FOLDER)
    assert not bag.import_errors, bag.import_errors
    found = {"runs": {name: driver.run(dag)["tasks"] for name, dag in sorted(bag.dags.items())}}
    with create_session() as session:
        found["variables"] = list(session.scalars(select(Variable.key).where(Variable.key.startswith("dex"))))
    found |= {"modules": list(import_all()), "missing": list(missing_names())}
    Path(result).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
