"""The results of exploring, as tables for a terminal."""

from __future__ import annotations

from typing import Any

from airflow_dex.cli.output import figure, note, one_line, print_table

Result = dict[str, Any]


def inventory(result: Result) -> None:
    relations = result["relations"]
    rows = (
        (
            r["name"],
            r["kind"],
            figure(r["rows"], 0),
            figure(r["bytes"], 0),
            r["columns"] and len(r["columns"]),
        )
        for r in relations
    )
    print_table(["Name", "Kind", ">Rows", ">Bytes", ">Columns"], rows)
    print(
        f"\n{len(relations):,} in {len(result['schemas']):,} schema(s) of {len(result['databases']):,} database(s)"
    )
    for name in result["not_found"]:
        note(f"snowflake.databases lists {name}, which does not exist or which the role cannot see.")


def profile(result: Result) -> None:
    tables = result["tables"]
    rows = (
        (
            *(
                table["name"],
                c["name"],
                c["type"],
                figure(c["null_fraction"] and 100 * c["null_fraction"], 2),
            ),
            None if c["distinct"] is None else f"{'' if c['distinct_is_exact'] else '~'}{c['distinct']:,}",
            *(c["min"], c["max"], c["range"], c["uniqueness"]),
        )
        for table in tables
        for c in table["columns"]
    )
    print_table(
        ["Table", "Column", "Type", ">Null %", ">Distinct", "Min", "Max", "Range", "Uniqueness"], rows
    )
    print()
    summaries = (
        (
            *(t["name"], figure(t["rows"], 0), f"{t['status']}, reused" if t["reused"] else t["status"]),
            t["sample_percent"] and f"{t['sample_percent']:g}% of blocks",
            "; ".join(f"{', '.join(key['columns'])} ({_basis(key)})" for key in t["keys"]),
        )
        for t in tables
    )
    print_table(["Table", ">Rows", "Profile", "Sample", "Keys"], summaries)


def _basis(key: Result) -> str:
    faults = (f"{key[name]:,} {name[:-1]}(s)" for name in ("duplicates", "nulls") if name in key)
    return ", ".join([key["basis"], *faults])


def relationships(result: Result) -> None:
    print_table(
        ["Table", "Key", "Basis"], ((k["table"], ", ".join(k["columns"]), _basis(k)) for k in result["keys"])
    )
    print()
    fields = ("child", "column", "parent", "key", "basis", "verdict", "orphans", "why")
    print_table(
        ["Child", "Column", "Parent", "Key", "Basis", "Verdict", ">Orphan rows", "Why"],
        ([join[field] for field in fields] for join in result["joins"]),
    )
    for key, state in (("unprofiled", "have no profile"), ("outdated", "have changed since their profile")):
        if result[key]:
            note(
                f"{len(result[key]):,} table(s) {state}, such as {result[key][0]}. Run `airflow-dex profile`."
            )


def diagram(result: Result) -> None:
    print(result["mermaid"], end="")


def query(result: Result) -> None:
    # A column's name is the user's text, and print_table trusts its headings.
    names = [one_line(name) for name in result["columns"]]
    print_table([f" {name}" if name.startswith(">") else name for name in names], result["rows"])
    if result["truncated"]:
        note(f"Only the first {len(result['rows']):,} rows are shown. Raise --max-rows for more.")


def cluster(result: Result) -> None:
    sizes = [f"{found['size']:,}" for found in result["clusters"]]
    centroids = [found["centroid"] for found in result["clusters"]]
    rows = [
        [name, *("withheld" if not c or c[name] is None else f"{c[name]:,.6g}" for c in centroids)]
        for name in result["columns"]
    ]
    print_table(
        ["Cluster", *(f">{number}" for number in range(1, len(sizes) + 1))], [["(rows)", *sizes], *rows]
    )
    print(f"\n{result['sampled_rows']:,} rows sampled; silhouette {result['silhouette']:.2f}")


def snapshot(result: Result) -> None:
    row = (
        result["baseline"],
        result["taken_at"],
        figure(result["relations"], 0),
        figure(result["columns"], 0),
    )
    print_table(["Baseline", "Taken", ">Tables and views", ">Columns"], [row])


def check(result: Result) -> None:
    rows = [
        (
            f["kind"],
            f["table"],
            f["column"],
            f["before"],
            f["after"],
            "yes" if f["fails"] else "",
            ", ".join(f["downstream"]),
        )
        for f in result["findings"]
    ]
    if rows:
        print_table(["Finding", "Table", "Column", "Before", "After", "Fails", "Downstream"], rows)
        print()
    print(f"{len(rows):,} finding(s) in {result['compared']:,} tables and views, since {result['taken_at']}")
    if result["rows_not_compared"]:
        note(f"The rows of {result['rows_not_compared']:,} were not compared: a view has no count in SHOW.")
    if result["not_in_baseline"]:
        note(f"{result['not_in_baseline']:,} more are in scope, but no snapshot has covered them.")
