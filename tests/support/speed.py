"""A pytest plugin that removes work which libraries would repeat in every test."""

import functools
import gc
import sys

import pytest
from cryptography.hazmat.primitives import serialization

_MODULES_LAST_SEEN = pytest.StashKey[int]()


def pytest_configure():
    """Check each private key once. The stock hook loads it for every connection, and RSA's check is slow."""
    serialization.load_pem_private_key = functools.cache(serialization.load_pem_private_key)


def pytest_runtest_setup(item):
    if len(sys.modules) > item.config.stash.get(_MODULES_LAST_SEEN, 0) + 50:
        item.config.stash[_MODULES_LAST_SEEN] = len(sys.modules)
        _cache_dbt_macros()
        _freeze_imports()


def _cache_dbt_macros():
    """Turn on the caches of parsed Jinja that dbt has for its own tests, but not its cache of plugins."""
    if plugins := sys.modules.get("dbt.plugins.manager"):
        plugins.test_caching_enabled = lambda: False  # Ours comes and goes with each gated command.
        sys.modules["dbt_common.tests"].enable_test_caching()


def _freeze_imports():
    """Hide what imports have made from the garbage collector.

    Cosmos asks for a full collection after each dbt command, which would take longer than the command.
    A frozen cycle is never freed, so this happens only after large imports.
    """
    gc.collect()
    gc.freeze()
