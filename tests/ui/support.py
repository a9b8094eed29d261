"""The pages without a server around them."""

import csv
import html as entities
import io
import re
import time
from dataclasses import dataclass, field

from airflow_dex.integration.task import settings
from airflow_dex.integration.task.live_policy import LivePolicy
from airflow_dex.ui import download, html
from airflow_dex.ui.page import Page
from airflow_dex.ui.place import Place
from airflow_dex.ui.remedies import Remedies


@dataclass
class User:
    """May edit the DAGs that they may read. `tasks` are the states of a run's, as Airflow would have them."""

    dags: tuple | None = None
    tasks: dict = field(default_factory=dict)
    paused: bool = False
    groups: dict = field(default_factory=dict)
    succeeded: dict = field(default_factory=dict)
    """By task, the run in which it last did."""
    run: str = "failed"

    def last_successes(self, dag_id, run_id):
        return self.succeeded

    def run_state(self, dag_id, run_id):
        return self.run

    def tasks_in(self, dag_id, group):
        return self.groups.get(group, ())

    def is_paused(self, dag_id):
        return self.paused

    def may_edit(self, dag_id):
        return self.dags is None or dag_id in self.dags

    def may_top_up(self, budget, dag_id):
        return self.sees_all_under(budget) if budget.period else self.may_edit(dag_id)

    def sees_all_under(self, budget):
        return self.dags is None

    def states(self, dag_id, run_id):
        return {
            (task, -1): state if isinstance(state, tuple) else (state, 1)
            for task, state in self.tasks.items()
        }


def page(user=None, now=None, ledger=None, **ids):
    ledger = ledger or settings.ledger()
    return Page(ledger, Place(**ids), user or User(), LivePolicy().for_reading(ledger), now or time.time())


def markup(shown, template="page.html"):
    return html.render(template, {"page": shown, "remedies": Remedies(shown)})


def words(shown, template="page.html"):
    return " ".join(entities.unescape(re.sub("<[^>]*>", " ", markup(shown, template))).split())


def csv_rows(shown, name):
    return list(csv.DictReader(io.StringIO(download.as_csv(shown, name).removeprefix("\ufeff"))))
