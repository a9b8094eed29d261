"""Chooses the notifiers that an alert is for, and calls them. A notifier's failure is only logged."""

from __future__ import annotations

import copy
import logging
import pkgutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseNotifier
from jinja2 import ChainableUndefined
from jinja2.sandbox import SandboxedEnvironment

from airflow_dex.core.billing.budgets import split_key
from airflow_dex.core.ledger import storms
from airflow_dex.core.ledger.database import Database
from airflow_dex.core.policy.in_force import Announcement, InForce
from airflow_dex.core.policy.labels import Labels
from airflow_dex.core.policy.model import Alerts, Event, Notifier
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task.paths import option
from airflow_dex.integration.task.processes import digest

log = logging.getLogger(__name__)

_BUDGET_FIELDS = ("name", "threshold", "unit", "limit", "charged", "held", "left", "resets")
_DAGS_IN_A_SUMMARY = 20


def link(path: str = "", **ids: object) -> str:
    """The address of one of our pages."""
    return f"{option('api', 'base_url').rstrip('/')}/dex/{path}" + (f"?{urlencode(ids)}" if ids else "")


def alert(in_force: InForce, event: str, message: str, url: str, **more: Any) -> dict[str, Any]:
    """Build a `dex_alert`. Every alert has every key, so that one template serves all."""
    name = in_force.name
    message = f"{f'[{name}] ' if name else ''}{message} {url}"
    blank = {**dict.fromkeys((*_BUDGET_FIELDS, "code", "dag_id", "run_id", "task_id")), "refused": False}
    return {
        **blank,
        **more,
        "event": event,
        "deployment": name or in_force.deployment,
        "message": message,
        "url": url,
    }


def for_task(
    in_force: InForce, dag_id: str, conn_id: str, labels: Labels
) -> Iterator[tuple[Notifier, Alerts]]:
    """The notifiers that select a task, from the deployment's file and the task's own, each with its section."""
    for bundle, policies in in_force.files().items():
        if in_force.sources[bundle] is in_force.main or bundle == labels.bundle:
            policy = policies.policy(dag_id, conn_id, labels)
            for each in policy.alerts.notify:
                if each.selection(policy.teams).selects(dag_id, labels.stamp(conn_id)):
                    yield each, policy.alerts


def takes(notifier: Notifier, event: Event) -> bool:
    return not notifier.events or event in notifier.events


def announce(in_force: InForce, news: Announcement) -> list[Announcement]:
    """Send an announcement to each notifier that has not had it. Return it for another try if any failed.

    A notifier that covers only some tasks gets the announcement only if it lists the event.
    """
    found: dict[str, Notifier] = {}
    with suppress(DexRefusal):
        for name, policies in in_force.files().items():
            if in_force.sources[name] is in_force.main or news.bundle in (None, name):
                for each in policies.policy().alerts.notify:
                    if news.event in each.events or not (each.events or each.written):
                        found[id_of(each)] = each
    told = alert(in_force, news.event, news.message, link("in-force"))
    reached = tuple(key for key, each in found.items() if key in news.reached or send(each, told))
    return [] if len(reached) == len(found) else [replace(news, reached=reached)]


def sum_up(in_force: InForce, database: Database, now: float) -> None:
    """Send a summary of the alerts that a storm, or a notifier's failure, has held back for long enough."""
    if not storms.is_any_due(database, now):
        return
    policies = (policy for each in in_force.files().values() for policy in each.each_policy())
    known = {id_of(each): each for policy in policies for each in policy.alerts.notify}
    for key, held in storms.take_due(database, in_force.deployment, known, now).items():
        if not send(known[key], alert(in_force, "summary", _summary(held), link())):
            storms.hold(database, held)


def _summary(held: Sequence[storms.Told]) -> str:
    by_dag: dict[str, list[storms.Told]] = defaultdict(list)
    for each in held:
        by_dag[split_key(each.dag_id)[1]].append(each)
    lines = [
        f"{len(held):,} more refusal(s) or stop(s) were not sent one by one. Each link leads to the latest run."
    ]
    # The DAGs with the fewest come first, since they are the ones that the storm would hide.
    for dag_id, rows in sorted(by_dag.items(), key=lambda each: len(each[1]))[:_DAGS_IN_A_SUMMARY]:
        causes = ", ".join(f"{count} {code}" for code, count in Counter(each.code for each in rows).items())
        lines.append(f"- {dag_id}: {causes}. {link(dag_id=dag_id, run_id=rows[-1].run_id)}")
    more = len(by_dag) - _DAGS_IN_A_SUMMARY
    return "\n".join([*lines, f"{more:,} more DAGs are listed at:" if more > 0 else "All are listed at:"])


def id_of(notifier: Notifier) -> str:
    """Name a notifier in the ledger. Two routes to the same place share one name, and so send an alert once."""
    return digest(notifier.notifier, repr(notifier.arguments))


def send(configured: Notifier, told: dict[str, Any], task_context: Any = None) -> bool:
    """Render and send one alert. False if the notifier failed. Outside a task, `ti` and the like are empty."""
    try:
        notifier = load(configured)
        context: Any = {**(task_context or {}), "dex_alert": told}
        notifier.render_template_fields(
            context, None if task_context else SandboxedEnvironment(undefined=ChainableUndefined)
        )
        notifier.notify(context)
    except Exception as error:
        log.error("%s could not send this alert (%s). Correct alerts.notify. %s",
                  configured.notifier, masked(repr(error), configured.arguments), told["message"])  # fmt: skip
        return False
    return True


def load(configured: Notifier) -> BaseNotifier:
    kind = pkgutil.resolve_name(configured.notifier)
    if not (isinstance(kind, type) and issubclass(kind, BaseNotifier)):
        raise TypeError("it is not a subclass of airflow.sdk.BaseNotifier")
    return kind(**copy.deepcopy(configured.arguments))


def masked(text: str, argument: Any) -> str:
    """Hide a notifier's arguments in a text. Any may be a token, as may a key with no space after its colon.

    >>> masked("no argument 'token:abc123', and no host h.example", {"token:abc123": None, "host": "h.example"})
    "no argument '***', and no host ***"
    """
    if isinstance(argument, dict):
        argument = [*(key for key in argument if not str(key).isidentifier()), *argument.values()]
    if isinstance(argument, list):
        return reduce(masked, argument, text)
    return text.replace(argument, "***") if isinstance(argument, str) and len(argument) > 3 else text
