TPCH = "SNOWFLAKE_SAMPLE_DATA.TPCH_SF1"


def numbers(count):
    """A relation whose column N counts from 1."""
    return f"(select row_number() over (order by l_orderkey, l_linenumber) as n from {TPCH}.lineitem qualify n <= {count})"


def by_name(items):
    return {item["name"]: item for item in items}


def slow_view(name):
    """One that no budget here is enough for."""
    return f"create view {name} as select system$wait(60) as waited, r_regionkey as id from {TPCH}.region"
