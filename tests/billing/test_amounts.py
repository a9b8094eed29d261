from datetime import UTC, datetime

import pytest

from airflow_dex.core.billing import rates
from airflow_dex.core.billing.amounts import Amount
from airflow_dex.core.billing.budgets import period_of


@pytest.mark.parametrize(
    ("written", "value", "unit"),
    [
        (900, 900, "seconds"),
        ("900", 900, "seconds"),
        (" 1.5 H ", 5400, "seconds"),
        ("15\u00a0minutes", 900, "seconds"),
        ("1 credit", 1, "credits"),
        (".5 Credits", 0.5, "credits"),
        ("$ 5.50", 5.5, "dollars"),
        ("5 USD", 5, "dollars"),
    ],
)
def test_amounts(written, value, unit):
    assert Amount.parse(written) == Amount(value, unit)


@pytest.mark.parametrize(
    "written",
    [-1, True, float("nan"), float("inf"), "", "1,000", "1,5 credits", "$5m", "€5", "1h30m", "9" * 400, [1]],
)
def test_what_is_no_amount(written):
    with pytest.raises(ValueError, match=r"is not an amount\. Write"):
        Amount.parse(written)


@pytest.mark.parametrize("unit", ["seconds", "credits", "dollars"])
@pytest.mark.parametrize("value", [0.5, 94, 124, 5400, 5000.25, 7_200_000])
def test_an_amount_is_read_as_it_is_shown(unit, value):
    shown = str(Amount(value, unit))
    assert str(Amount.parse_shown(shown)) == shown


@pytest.mark.parametrize(
    "written", ["1,5 credits", "0,500 credits", "1,0000", "1 credit 2 credits", "1 h 30", "$1 5m"]
)
def test_what_is_no_amount_on_a_page_either(written):
    with pytest.raises(ValueError, match="is not an amount"):
        Amount.parse_shown(written)


@pytest.mark.parametrize(
    ("period", "key", "resets"),
    [
        ("day", "day:2026-12-31", (2027, 1, 1)),
        ("week", "week:2026-12-28", (2027, 1, 4)),
        ("month", "month:2026-12-01", (2027, 1, 1)),
    ],
)
def test_periods(period, key, resets):
    at = datetime(2026, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp()
    assert period_of(period, at) == (key, datetime(*resets, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    ("columns", "region", "factor"),
    [
        (("STANDARD", "", ""), "AWS_US_WEST_2", 1),
        (("STANDARD", "", "STANDARD_GEN_2"), "GCP_EUROPE_WEST4", 1.35),
        (("STANDARD", "2", ""), "AZURE_WESTEUROPE", 1.25),
        (("SNOWPARK-OPTIMIZED", "", "MEMORY_16X_x86"), "AWS_US_WEST_2", 6.25 / 4),
        (("STANDARD", "3", ""), "AWS_US_WEST_2", None),
    ],
)
def test_rates(columns, region, factor):
    assert rates.factor(rates.compute_kind(*columns), region, {}) == factor
