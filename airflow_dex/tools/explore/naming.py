"""Guesses a column's role from its name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache

Words = tuple[str, ...]

_cached = lru_cache(maxsize=65_536)
"""A cache by name. Keys and joins ask about each name many times, and many tables have the same columns."""

_KEY_WORDS = frozenset({"ID", "UUID", "GUID", "PK", "SK", "FK", "CODE", "NO", "NUM", "NBR", "SEQ", "SKU"})
_PROSE = frozenset({"COMMENT", "COMMENTS", "DESC", "DESCRIPTION", "NOTE", "NOTES", "TEXT", "BODY", "MESSAGE"})
_OTHER_SYSTEM = frozenset(
    """EXTERNAL EXT LEGACY REMOTE FOREIGN ERP CRM SAP SFDC SALESFORCE NETSUITE HUBSPOT MARKETO ZENDESK INTERCOM OKTA
    AUTH0 SHOPIFY STRIPE PAYPAL GA GOOGLE FACEBOOK APPLE GITHUB SLACK JIRA SEGMENT AMPLITUDE MIXPANEL""".split()  # noqa: SIM905
)
_SUPERIORS = frozenset({"MANAGER", "MGR", "SUPERVISOR", "BOSS", "REPORTS"})
_PEOPLE = frozenset({"EMPLOYEE", "EMP", "STAFF", "WORKER", "USER", "PERSON", "PEOPLE"})
_RELATIVES = _SUPERIORS | {"PARENT", "ROOT", "PREVIOUS", "PREV", "NEXT", "REFERRER", "REFERRED", "REFERRING"}
_PERSONAL = re.compile(
    r"PHONE|MOBILE|MSISDN|BIRTH|SALARY|INCOME|PASSPORT|PASSWORD|LICEN[CS]E|LATITUDE|LONGITUDE|POSTAL|POSTCODE"
    r"|ZIPCODE|SOCIAL_?SEC|CREDITCARD|(TAX|NATIONAL)_?(ID|N[OU])|(ACCOUNT|ACCT|ROUTING|CARD|CC)_?N[OUB]"
    r"|(^|_)(SSN|SIN|TIN|NIN|DOB|BORN|AGE|TEL|FAX|ZIP|LAT|LON|LNG|CARD|PAN|CVV|PIN|IBAN|IP|IMEI|MRN|WAGES?)\d*(_|$)"
)


@_cached
def words(name: str) -> Words:
    """Split a name into upper-case words.

    >>> words("billingCustomer id")
    ('BILLING', 'CUSTOMER', 'ID')
    """
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()))


@_cached
def names_a_key(name: str) -> bool:
    last = "".join(words(name)[-1:])
    # Unquoted, CustomerId is stored as CUSTOMERID.
    glued = last.endswith("ID") and not last.endswith(("PAID", "VALID", "VOID", "BID", "GRID"))
    return last in _KEY_WORDS or last.endswith(("KEY", "NUMBER")) or glued


def is_generic(stem: str) -> bool:
    """True for a word such as ID, which marks a key without saying of what."""
    return stem in _KEY_WORDS or stem in ("KEY", "NUMBER", "NAME")


def names_prose(name: str) -> bool:
    return not _PROSE.isdisjoint(words(name))


def sounds_personal(name: str) -> bool:
    """True if a name suggests personal data and not a measure. No value is shown or hidden because of this guess.

    >>> [sounds_personal(name) for name in ("dateOfBirth", "HOME_ZIP", "LATENCY")]
    [True, True, False]
    """
    return bool(_PERSONAL.search("_".join(words(name))))


@lru_cache(maxsize=256)
def without_prefix(*columns: str) -> Mapping[str, Words]:
    """Split each column's name into words, dropping a short first word that all of the table's columns share.

    >>> without_prefix("O_ORDERKEY", "O_CUSTKEY")
    {'O_ORDERKEY': ('ORDERKEY',), 'O_CUSTKEY': ('CUSTKEY',)}
    """
    split = {column: words(column) for column in columns}
    firsts = {parts[0] if len(parts) > 1 else "" for parts in split.values()}
    shared = len(split) > 1 and len(firsts) == 1 and 0 < len(firsts.pop()) <= 3
    return {column: parts[1:] if shared else parts for column, parts in split.items()}


def points_outside(name: str) -> bool:
    """True if a column is named as another system's id, as STRIPE_CUSTOMER_ID is."""
    return not _OTHER_SYSTEM.isdisjoint(words(name))


def names_a_relative(name: str) -> bool:
    """Whether a column's name places its row in a hierarchy or a chain, as PARENT_CATEGORY_ID does."""
    return not _RELATIVES.isdisjoint(words(name))


def implies_own_table(table: str, column_words: Words) -> bool:
    """Whether a column that names no table usually points at another row of its own.

    >>> [implies_own_table(table, ("MANAGER", "ID")) for table in ("EMPLOYEES", "STORES")]
    [True, False]
    """
    role = [word for word in column_words if word != "TO" and not is_generic(word)]
    is_superior = len(role) == 1 and role[0] in _SUPERIORS
    return role == ["PARENT"] or (is_superior and not _PEOPLE.isdisjoint(entities(table)))


class Claim(IntEnum):
    """How well a table's name matches that of a key. The examples are for CUSTOMER_ID."""

    NONE = 0
    """CARDS."""
    RELATED = 1
    """CUSTOMER_NOTES."""
    ABBREVIATED = 2
    """CUSTOMERS, if the key is CUST_ID."""
    OWN = 3
    """CUSTOMERS, or any table for a plain ID."""


@_cached
def claim(table: str, key_words: Words) -> Claim:
    """Rate how well a table's name matches a key's words.

    >>> [claim(table, ("CUST", "ID")).name for table in ("DIM_CUSTS", "CUSTOMERS", "CUST_NOTES", "CARDS")]
    ['OWN', 'ABBREVIATED', 'RELATED', 'NONE']
    """
    stem, names = "".join(key_words), entities(table)
    subject = "".join(key_words[:-1]) or stem.removesuffix("KEY").removesuffix("ID")
    if is_generic(stem) or subject in names:
        return Claim.OWN
    if not (subject and any(name.startswith(subject) for name in names)):
        return Claim.NONE
    return Claim.ABBREVIATED if len(_unlayered(table)) == 1 else Claim.RELATED


def names_own_key(table: str, column: str, column_words: Words) -> bool:
    """True if the column is named as the key of its own table, and not of another."""
    return names_a_key(column) and claim(table, column_words) >= Claim.ABBREVIATED


@_cached
def entities(table: str) -> frozenset[str]:
    """Return the names that one row of the table may go by.

    >>> sorted(entities("DIM_CATEGORIES") & {"CATEGORY", "DIM"})
    ['CATEGORY']
    """
    name = "".join(_unlayered(table))
    return frozenset({name, name.removesuffix("S"), name.removesuffix("ES"), re.sub("IES$", "Y", name)})


def _unlayered(table: str) -> Words:
    parts = words(table)
    layered = len(parts) > 1 and parts[0] in ("DIM", "FCT", "FACT", "STG", "RAW", "SRC", "TBL")
    return parts[1:] if layered else parts
