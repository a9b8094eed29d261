"""A seeded history of one project: runs that overlap and crash, changes at any time, and quiet runs that are checked.

python -m tests.reuse.histories 10000
"""

import logging
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from airflow_dex.core.ledger.ledger import Ledger
from airflow_dex.core.reuse import tested
from tests.reuse import runs, tables
from tests.reuse.runs import Node, Run, Stage
from tests.reuse.support import selftests_findings

SOURCES = ("A", "B")
_VALUES = ("value", "value + 1", "value + 2", "value + 3", "value + 4", "current_date", "random()")


class WrongReuse(AssertionError):
    pass


class History(Stage):
    def __init__(self, seed, folder, ledger):
        readings = {
            "token_of_ddl": ("kept", "moved")[seed % 4 == 3],
            "token_of_no_op": ("moved", "kept")[seed % 3 == 2],
            "added_column": ("pruned", "scanned")[seed % 7 > 4],
        }
        super().__init__(seed, folder, readings, ledger)
        self.data.mixed_one_in = 8
        if seed % 5 > 1:
            found = selftests_findings("found", readings["token_of_ddl"], readings["added_column"])
            tested.keep(ledger.database, "AWS.SIMULATED", 0, found)
        rnd = self.random
        self.round_trip, self.nodes = rnd.choice([0.05, 0.4]), []
        for name in SOURCES:
            self.data.create(name, rows=((1, rnd.randrange(99)), (2, rnd.randrange(99))))
            # A twin that one commit wrote, with as many rows.
            self.data.create(f"{name}_TWIN", rows=((1, 100), (2, 101)), token=self.data.tables[name].token)
        for number in range(rnd.randint(2, 5)):
            kind = rnd.choice(
                ["table", "table", "table", "sql", "view", "view", "seed", "test", "merge", "snapshot"]
            )
            names = [*SOURCES, *(node.name for node in self.nodes if node.kind != "test")][-3:]
            node = Node(
                f"N{number}", kind, tuple(rnd.sample(names, rnd.randint(1, 2))), seconds=rnd.uniform(0.2, 3)
            )
            node = replace(node, parents=(), rows=((1, 5), (2, 6))) if kind == "seed" else node
            self.nodes.append(self._edited(node) if rnd.random() < 0.5 else node)

    def play(self):
        rnd = self.random
        for _ in range(2):
            self._busy_hour()
            for _ in range(rnd.randint(2, 3)):
                self.world.now += rnd.choice([60, 3600, 3600])
                self.data.moment += 1
                self._checked_run()
                if rnd.random() < 0.6:
                    self._change(rnd.choice(list(self._relations())))
        return self.seen

    def _busy_hour(self):
        """Up to three runs at once, of differing versions of the project, while others change the tables."""
        rnd, length = self.random, len(self.nodes) * (1.5 + 8 * self.round_trip)
        for number in range(rnd.randint(1, 3)):
            nodes = [self._edited(node) if number and rnd.random() < 0.5 else node for node in self.nodes]
            crashes_after = rnd.randint(1, 30 * len(nodes)) if rnd.random() < 0.3 else -1
            self.seen["concurrent runs"] += number
            self.world.spawn(partial(self._run, nodes, crashes_after, rnd.random() < 0.1), rnd.uniform(0, 3))
        for name in rnd.sample(list(self._relations()), rnd.randint(0, 3)):
            self.world.spawn(lambda name=name: self._change(name, "in mid-run: "), rnd.uniform(0, length))
        self.world.run()

    def _run(self, nodes, crashes_after=-1, full_refresh=False):
        run = Run(self, nodes, full_refresh=full_refresh, on_skip=self._check_skip)
        run.steps_left = crashes_after
        results = runs.build(run.client(), nodes, full_refresh=full_refresh)
        run.close()
        return results

    def _checked_run(self):
        always, results = self.data.fork(), []
        expected = runs.build(runs.straight_to(always), self.nodes)
        self.world.spawn(lambda: results.append(self._run(self.nodes)))
        self.world.run()
        if results != [expected]:
            raise WrongReuse(f"The run gave {results}, and always building gives {expected}")
        for name in (name for name in self.data.tables.keys() | always.tables.keys() if "__DEX_" not in name):
            ours, theirs = (_content(data.tables.get(name)) for data in (self.data, always))
            if ours != theirs:
                raise WrongReuse(f"{name} is {ours}, and always building gives {theirs}")
            self.seen["tables compared"] += 1

    def _check_skip(self, node, sql, sessions):
        """A skip must be right as things stood when it was asked for, when its tokens were read, or at its answer."""
        self.seen[f"reused: {node.kind}"] += 1
        if node.kind != "seed" and not any(_changes_nothing(session, node, sql) for session in sessions):
            raise WrongReuse(f"`{sql}` was not sent, and would have changed something")

    def _relations(self):
        return (*SOURCES, *(node.name for node in self.nodes))

    def _edited(self, node):
        rnd = self.random
        edit = rnd.choice(["value", "value", "grants", "hook"])
        if edit == "grants" and node.kind != "test":
            return replace(node, grants=tuple(rnd.sample(["X", "Y"], rnd.randint(0, 2))))
        if edit == "hook" and node.kind not in ("test", "view"):
            return replace(node, writes_in_hook=not node.writes_in_hook and rnd.random() < 0.5)
        if node.kind == "seed":
            return replace(node, rows=((1, 5), (2, rnd.randrange(3))))
        return replace(node, value=rnd.choice(_VALUES))

    def _change(self, name, when=""):
        data, rnd = self.data, self.random
        table, twin = data.tables.get(name), f"{name}_TWIN"
        if name in data.unread:
            return
        kinds = ["project", "date", "setting", "role", "future grant"]
        if table and not table.query:
            kinds += 2 * [
                "insert",
                "update",
                "swap",
                "clone",
                "undrop",
                "column",
                "grant",
                "revoke",
                "column again",
            ]
            kinds += 4 * ["stream"] * any(node.name == name and node.kind == "seed" for node in self.nodes)
            kinds += ["drop"] * (name not in SOURCES) + ["mask", "hidden mask", "unreadable"] * (
                name in SOURCES
            )
        elif table:
            kinds += 3 * ["view"]
        kind = rnd.choice(kinds)
        self.seen[when + kind] += 1
        if kind in ("swap", "clone") and twin not in data.tables:
            data.create(twin, rows=tuple((key, value + 7) for key, value in table.rows), token=table.token)
        if kind == "project":
            self.nodes = [self._edited(node) if node.name == name else node for node in self.nodes]
        elif kind == "date":
            data.date += 1
        elif kind == "setting":
            data.zone += 1
        elif kind == "role":
            data.role += "R"
        elif kind == "future grant":
            data.future_grants ^= {"F"}
        elif kind == "insert":
            data.change(name, rows=(*table.rows, (10 + next(data.ticks), 1)), filling="mixed")
        elif kind == "column again" and table.rows:
            data.alter(name, filling="default", is_last_added=True)
        elif kind == "update":
            data.change(name, rows=tuple((key, value + 1) for key, value in table.rows))
        elif kind == "swap":
            data.swap(name, twin)
        elif kind == "clone":
            data.create(name, rows=data.tables[twin].rows, token=data.tables[twin].token)
            data.alter(name)
        elif kind == "undrop" and not (old := data.dropped.get(name, table)).query:
            data.drop(name)
            data.tables[name] = old
            data.alter(name)
        elif kind == "drop":
            data.drop(name)
        elif kind == "column":
            data.alter(name, columns=(*table.columns, f"C{next(data.ticks)}"))
        elif kind == "view":
            data.create(name, query=table.query.replace("select id,", "select id, 9,", 1))
        elif field := {
            "grant": {"grants": table.grants | {rnd.choice("XZ")}},
            "stream": {"streamed": 0},
            "revoke": {"grants": frozenset()},
            "mask": {"mask": (table.mask + 1) % 3},
            "hidden mask": {"hidden_mask": table.hidden_mask + 1},
            "unreadable": {"is_readable": not table.is_readable},
        }.get(kind):
            data.tables[name] = replace(table, **field)


def _content(table):
    return table and (
        table.rows,
        table.columns,
        table.query,
        table.filling,
        table.streamed,
        sorted(table.grants),
    )


def _changes_nothing(session, node, sql):
    before = session.data.tables.get(node.name)
    with suppress(tables.SqlError):
        [answer] = session.execute(sql)
        if node.kind == "test":
            return answer["failures"] == 0
        if "temporary" in sql:
            return not session.get(f"{node.name}__dbt_tmp").rows
        return before is not None and _content(before)[:4] == _content(session.data.tables[node.name])[:4]
    return False


def play(seeds, kind=History):
    """How often each thing happened. Raises WrongReuse, with the seed."""
    seen = Counter()
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger(f"sqlite:///{folder}/ledger.db")
        with ledger.database.reading() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = OFF")
        for seed in seeds:
            try:
                seen += kind(seed, Path(folder), ledger).play()
            except WrongReuse as error:
                raise WrongReuse(f"Seed {seed}: {error}") from None
    return seen


def main(kind):
    logging.disable(logging.WARNING)
    for what, count in sorted(play(range(*map(int, sys.argv[1:])), kind).items()):
        print(f"{count:>12,}  {what}")


if __name__ == "__main__":
    main(History)
