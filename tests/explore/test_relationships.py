import os
import subprocess

from tests.explore.support import TPCH, numbers
from tests.support.dbt_project import write_project

TPCH_KEYS = {
    "CUSTOMER": ["C_CUSTKEY"],
    "LINEITEM": ["L_ORDERKEY", "L_LINENUMBER"],
    "NATION": ["N_NATIONKEY"],
    "ORDERS": ["O_ORDERKEY"],
    "PART": ["P_PARTKEY"],
    "PARTSUPP": ["PS_PARTKEY", "PS_SUPPKEY"],
    "REGION": ["R_REGIONKEY"],
    "SUPPLIER": ["S_SUPPKEY"],
}
TPCH_JOINS = {
    "CUSTOMER.C_NATIONKEY": "NATION.N_NATIONKEY",
    "LINEITEM.L_ORDERKEY": "ORDERS.O_ORDERKEY",
    "LINEITEM.L_PARTKEY": "PART.P_PARTKEY",
    "LINEITEM.L_SUPPKEY": "SUPPLIER.S_SUPPKEY",
    "NATION.N_REGIONKEY": "REGION.R_REGIONKEY",
    "ORDERS.O_CUSTKEY": "CUSTOMER.C_CUSTKEY",
    "PARTSUPP.PS_PARTKEY": "PART.P_PARTKEY",
    "PARTSUPP.PS_SUPPKEY": "SUPPLIER.S_SUPPKEY",
    "SUPPLIER.S_NATIONKEY": "NATION.N_NATIONKEY",
}


def short(name):
    return name.split(".")[-1]


def joins(result, field="verdict"):
    return {
        f"{short(j['child'])}.{j['column']}": (f"{short(j['parent'])}.{j['key']}", j[field])
        for j in result["joins"]
    }


def test_tpch_keys_and_foreign_keys_are_found_with_no_false_one(cli, dex):
    cli.policy(databases=[TPCH])
    assert cli("relationships").code == "profile_needed"
    cli.paid("profile")
    billed = [s for s in dex.sandbox.statements() if s.warehouse]
    free = cli.json("relationships")
    assert cli("relationships", "--verify").code == "confirmation_needed"
    assert [s for s in dex.sandbox.statements() if s.warehouse] == billed
    assert [(short(k["table"]), k["columns"], k["basis"]) for k in free["keys"]] == [
        (*key, "exact") for key in TPCH_KEYS.items()
    ]
    assert joins(free) == {child: (parent, "not_probed") for child, parent in TPCH_JOINS.items()}
    assert 't1 ||..o{ t4 : "O_CUSTKEY"' in cli("relationships", "--mermaid").out

    verified = cli.paid("relationships", "--verify")
    assert joins(verified) == {child: (parent, "verified") for child, parent in TPCH_JOINS.items()}
    assert (verified["mermaid"].count("||--o{"), verified["partial"]) == (9, False)
    assert "L_ORDERKEY, L_LINENUMBER" in cli("relationships").out
    dex.assert_ledger_equals_meter()


def test_names_suggest_joins_and_probes_judge_them(cli):
    cli.shop(
        f"create table customers as select n as id from {numbers(100)}",
        f"create table dim_categories as select n * 2 as id from {numbers(100)}",
        f"create table products as select n as product_id, n as category_id from {numbers(50)}",
        f"create table events_1 as select n as event_id from {numbers(10)}",
        f"create table events_2 as select n as event_id from {numbers(20)}",
        f"create table product_details as select n as product_id from {numbers(50)}",
        f"""create table orders as select n as id, greatest(n, 2) as billing_customer_id, least(n, 50) as product_id, null::int as old_customer_id,
            n + 5000 as far_customer_id, n::varchar as text_customer_id from {numbers(101)}""",
    )
    cli.paid("profile")
    result = cli.paid("relationships", "--verify")
    assert joins(result) == {
        "ORDERS.BILLING_CUSTOMER_ID": ("CUSTOMERS.ID", "has_orphans"),
        "ORDERS.OLD_CUSTOMER_ID": ("CUSTOMERS.ID", "no_values"),
        "ORDERS.PRODUCT_ID": ("PRODUCTS.PRODUCT_ID", "verified"),
        "PRODUCTS.CATEGORY_ID": ("DIM_CATEGORIES.ID", "refuted"),
        "PRODUCT_DETAILS.PRODUCT_ID": ("PRODUCTS.PRODUCT_ID", "verified"),
    }
    assert joins(result, "orphans")["ORDERS.BILLING_CUSTOMER_ID"][1] == 1
    assert ': "CATEGORY_ID"' not in result["mermaid"]

    cli.shop("insert into products values (1, 1)", "create table later (id int)")
    result = cli.paid("relationships", "--verify")
    assert joins(result)["ORDERS.PRODUCT_ID"][1] == "has_duplicates"
    assert (result["outdated"], result["unprofiled"]) == (["RAW.SHOP.PRODUCTS"], ["RAW.SHOP.LATER"])


def test_messy_joins_get_their_right_verdicts(cli):
    tables = {
        "accounts": ("iff(n = 200, 1, n) as account_id, n % 2 + 1 as plan_id", 200),
        "account_settings": ("n as account_id", 199),
        "products": ("n as product_id", 8),
        "invoices": ("n as id, n % 150 + 1 as account_id, iff(n = 1, 99, n % 8 + 1) as product_id", 1000),
        "returns": ("n as id, iff(n <= 600, -1, n % 8 + 1) as product_id", 1000),
        "stores": ("n as id, n % 10 + 1 as store_id", 40),
        "sales": ("n as id, n % 10 + 1 as store_id", 100),
        "employees": (
            "n as employee_id, nullif(floor(n / 8), 0)::int as manager_id, n * 7 % 50 % 25 * 2 + 2 as buddy_employee_id",
            52,
        ),
        "folders": ("n as id, nullif(floor(n / 8), 0)::int as parent_folder_id, n as old_folder_id", 60),
        "comments": ("n as id, n % 9 + 1 as parent_id, nullif(n % 9, 0) as manager_id", 60),
        "import_a": ("n as row_id", 50),
        "import_b": ("n as row_id", 80),
        "users": ("floor(n / 3)::int as user_id", 90),
        "user_photos": ("n - 1 as user_id", 31),
        "logins": ("n as id, n % 30 as user_id, n % 40 + 1 as crm_account_id", 100),
    }
    cli.shop(
        *(f"create table {name} as select {sql} from {numbers(rows)}" for name, (sql, rows) in tables.items())
    )
    cli.paid("profile")
    result = cli.paid("relationships", "--verify")
    assert [key for key in result["keys"] if short(key["table"]) == "ACCOUNTS"] == [
        {
            "table": "RAW.SHOP.ACCOUNTS",
            "columns": ["ACCOUNT_ID"],
            "basis": "near",
            "duplicates": 1,
            "nulls": 0,
        }
    ]
    assert joins(result) == {
        "ACCOUNT_SETTINGS.ACCOUNT_ID": ("ACCOUNTS.ACCOUNT_ID", "has_duplicates"),
        "INVOICES.ACCOUNT_ID": ("ACCOUNTS.ACCOUNT_ID", "has_duplicates"),
        "INVOICES.PRODUCT_ID": ("PRODUCTS.PRODUCT_ID", "has_orphans"),
        "RETURNS.PRODUCT_ID": ("PRODUCTS.PRODUCT_ID", "has_orphans"),
        "SALES.STORE_ID": ("STORES.ID", "inconclusive"),
        "STORES.STORE_ID": ("STORES.ID", "inconclusive"),
        "EMPLOYEES.MANAGER_ID": ("EMPLOYEES.EMPLOYEE_ID", "verified"),
        "EMPLOYEES.BUDDY_EMPLOYEE_ID": ("EMPLOYEES.EMPLOYEE_ID", "verified"),
        "FOLDERS.PARENT_FOLDER_ID": ("FOLDERS.ID", "verified"),
        "FOLDERS.OLD_FOLDER_ID": ("FOLDERS.ID", "inconclusive"),
        "COMMENTS.PARENT_ID": ("COMMENTS.ID", "inconclusive"),
        "IMPORT_A.ROW_ID": ("IMPORT_B.ROW_ID", "inconclusive"),
        "LOGINS.CRM_ACCOUNT_ID": ("ACCOUNTS.ACCOUNT_ID", "inconclusive"),
        "LOGINS.USER_ID": ("USERS.USER_ID", "refuted"),
        "USER_PHOTOS.USER_ID": ("USERS.USER_ID", "refuted"),
    }
    orphans = joins(result, "orphans")
    assert (orphans["INVOICES.PRODUCT_ID"][1], orphans["RETURNS.PRODUCT_ID"][1]) == (1, 600)
    assert result["mermaid"].count("||--") == 3


def test_a_key_is_looked_for_in_the_same_schema_first(cli):
    for schema, rows in (("shop", 10), ("public", 20)):
        cli.shop(
            f"create table {schema}.users as select n as user_id from {numbers(rows)}",
            f"create table {schema}.visits as select n % 5 + 1 as user_id from {numbers(rows)}",
        )
    cli.paid("profile")
    assert [(join["child"], join["parent"]) for join in cli.json("relationships")["joins"]] == [
        ("RAW.PUBLIC.VISITS", "RAW.PUBLIC.USERS"),
        ("RAW.SHOP.VISITS", "RAW.SHOP.USERS"),
    ]


SOURCES = """
sources:
  - name: shop
    database: raw
    tables:
      - name: staff
        columns:
          - {name: badge, data_tests: [unique]}
          - {name: desk, data_tests: [{unique: {config: {where: "desk > 0"}}}]}
          - {name: "badge || desk", data_tests: [unique]}
          - {name: boss, data_tests: [{relationships: {arguments: {to: "source('shop', 'staff')", field: badge}}}]}
      - name: sales
        columns:
          - {name: seller, data_tests: [{relationships: {arguments: {to: "source('shop', 'staff')", field: badge}}}]}
models:
  - name: sellers
    columns:
      - {name: seller, data_tests: [unique, {relationships: {arguments: {to: "source('shop', 'staff')", field: badge}}}]}
"""
PROFILES = "small: {target: t, outputs: {t: {type: snowflake, account: unused, user: u, password: p, database: raw, schema: dbt}}}"


def test_a_real_manifest_gives_declared_keys_and_joins_and_the_models_downstream(cli, dex):
    models = {
        "models/sellers.sql": "select seller from {{ source('shop', 'sales') }}",
        "models/top.sql": "select * from {{ ref('sellers') }}",
    }
    project = write_project(dex.folder, {"models/sources.yml": SOURCES, "profiles.yml": PROFILES, **models})
    subprocess.run(
        ["dbt", "parse", "--quiet", "--profiles-dir", "."], cwd=project, env=os.environ, check=True
    )
    manifest = project / "target" / "manifest.json"
    cli.policy(dev_database="RAW", dev_schema="DBT")
    cli.shop(
        "create table staff as select 1 as badge, 1 as desk, 1 as boss",
        "create view sales as select 1 as seller, system$wait(60) as waited from staff where waited is not null",
    )
    dex.sandbox.add_tables("raw.dbt", ["SELLERS"], "seller int")
    result = cli.json("relationships", "--manifest", manifest)
    assert result["keys"] == [{"table": "RAW.SHOP.STAFF", "columns": ["BADGE"], "basis": "declared"}]
    assert joins(result, "basis") == {
        "SALES.SELLER": ("STAFF.BADGE", "declared"),
        "STAFF.BOSS": ("STAFF.BADGE", "declared"),
    }
    assert dex.state() == "SUSPENDED"

    result = cli.json(
        "relationships", "--manifest", manifest, "--verify", "--confirm", "--budget", 66, status=3
    )
    assert joins(result) == {
        "SALES.SELLER": ("STAFF.BADGE", "not_probed"),
        "STAFF.BOSS": ("STAFF.BADGE", "verified"),
    }
    assert result["left_undone"] == {"RAW.SHOP.SALES.SELLER": "the budget ended"}

    cli.json("snapshot")
    cli.shop("drop view sales")
    [finding] = cli.json("check", "--manifest", manifest, status=1)["findings"]
    assert finding["downstream"] == ["model.small.sellers", "model.small.top"]


def test_a_bad_manifest_is_refused(cli, dex):
    for number, content in enumerate(["{", "[]", '{"nodes": {}}', None]):
        path = dex.folder / f"{number}.json"
        if content:
            path.write_text(content)
        assert cli("relationships", "--manifest", path).code == "bad_argument"
