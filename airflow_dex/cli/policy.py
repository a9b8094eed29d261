"""Finds a command's deployment and its policy."""

from __future__ import annotations

import sys
import time
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from airflow_dex.core.ledger import publishers
from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.policy import versions
from airflow_dex.core.policy.in_force import InForce
from airflow_dex.core.policy.model import Policy
from airflow_dex.exceptions import DexRefusal
from airflow_dex.integration.task import paths, settings
from airflow_dex.integration.task.live_policy import LivePolicy

ALL = "all"


def policy_path(given: Path | None) -> Path:
    """Return the policy file's path: --config, else Airflow's policy file, else one in the current folder."""
    places = [given] if given else [paths.policy_path(), Path("dex.yml"), Path(".dex/config.yml")]
    return next((path for path in places if path.exists()), places[0])


def live_policy(given: Path | None) -> LivePolicy:
    """Return a command's policy: --config, else the published policy, else the file."""
    return LivePolicy(policy_path(given), only_file=bool(given))


def in_force(args: Namespace, *, may_be_all: bool = False) -> InForce:
    """Return the deployment that a command is about, with its policy.

    The deployment is --deployment, or else this Airflow's. On a host with no Airflow, it is the ledger's only one.
    For `--deployment all`, the result has no identity.
    """
    config, wanted = getattr(args, "config", None), getattr(args, "deployment", None)
    live, ledger = live_policy(config), settings.ledger()
    own = live.published
    if wanted == ALL and may_be_all:
        return InForce(live.as_far_as_known().sources)
    if own.version and wanted in (None, own.deployment, own.name):
        found = live.for_reading(ledger)
    elif chosen := _published_in_ledger(ledger, wanted, own.name, may_be_all=may_be_all):
        found = chosen.with_file(config) if config else chosen
    else:
        found = live.in_force()
    for trouble in found.troubles(time.time()):
        print(trouble, file=sys.stderr)
    return found


def _published_in_ledger(
    ledger: Ledger, wanted: str | None, own_name: str, *, may_be_all: bool
) -> InForce | None:
    """Return the policy that the deployment last published to the ledger. Refuse an unknown or ambiguous name."""
    latest = publishers.one_of_each(publishers.read(ledger.database))
    name = wanted or own_name
    chosen = [each for each in latest.values() if name in ("", each.deployment, each.name)]
    if len(chosen) == 1:
        body = publishers.version(ledger.database, chosen[0].key, chosen[0].version)
        return versions.decoded(body) if body else None
    if not chosen and name == own_name:
        return None
    if may_be_all and not name:
        print("This covers every deployment on the ledger. --deployment chooses one.", file=sys.stderr)
        return None
    known = ", ".join(
        f"{each.name} ({key})" if each.name not in ("", key) else key for key, each in latest.items()
    )
    raise DexRefusal(
        "bad_argument",
        f"Name one deployment with --deployment. This ledger has: {known or 'none that has published'}.",
    )


def policy_if_any(found: InForce, given: Path | None) -> Policy:
    """Return the policy, or an empty one if there is none: a report needs no policy unless --config names one."""
    try:
        return found.policy() if found.sources else Policy()
    except DexRefusal as refusal:
        if given or refusal.code != "no_budget":
            raise
        return Policy()


def policies_of_any_connection(given: Path | None) -> list[Policy]:
    """List the policy, then each override's and each bundle's.

    Overrides that select connections are left out, because they may be for another account.
    """
    found = live_policy(given).in_force()
    policies = [policy_if_any(found, given)]
    with suppress(DexRefusal):
        for each in found.files().values():
            selectors = [None, *(selector for selector, _ in each.overrides)]
            pairs = zip(each.each_policy(), selectors, strict=True)
            policies += [policy for policy, selector in pairs if not (selector and selector.connections)]
    return policies[1:] or policies
