"""A seeded history of hourly runs with freshness targets, beside a twin that always builds.

python -m tests.reuse.ageing 2000
"""

from dataclasses import replace

from tests.reuse import runs
from tests.reuse.histories import SOURCES, WrongReuse, main
from tests.reuse.runs import Node, Run, Stage

HOUR = 3600
EVENTS = (
    "redefine",
    "full refresh",
    "full refresh past the gate",
    "drop",
    "replace",
    "date",
    "clear",
    "manual",
)


class Ageing(Stage):
    def __init__(self, seed, folder, ledger):
        super().__init__(seed, folder, None, ledger)
        rnd, self.nodes, self.reuses = self.random, {}, seed % 2 == 0
        for name in SOURCES:
            self.data.create(name, rows=((1, 1),))
        for number in range(rnd.randint(3, 6)):
            kind = rnd.choice([*6 * ["table"], "view", "view", "merge", "snapshot"])
            parents = tuple(rnd.sample([*SOURCES, *self.nodes][-3:], rnd.randint(1, 2)))
            self.nodes[f"N{number}"] = Node(
                f"N{number}",
                kind,
                parents,
                value=rnd.choice(["value", "value", "random()", "current_date"]),
                writes_in_hook=kind == "table" and rnd.random() < 0.1,
                seconds=rnd.choice([1, 1, 400]),
                fresh_for=rnd.choice([0, 2, 3, 6]),
            )
        self.twin, self.built_in = self.data.fork(), {}
        self.owed = {}
        """By table, why the next scheduled run must leave it as building it would."""

    def play(self):
        rnd, start = self.random, self.world.now
        for hour in (*range(10), 16):
            self.world.now = max(self.world.now, start + hour * HOUR - 1800)
            for data in (self.data, self.twin):
                data.moment += 1
                data.change(SOURCES[hour % 2], rows=((hour + 2, hour),))  # The earlier rows are gone.
            event = rnd.choice(EVENTS) if 0 < hour < 10 and rnd.random() < 0.5 else ""
            self._before_run(event, rnd.choice(list(self.nodes.values())), hour)
            self.world.now = due = max(self.world.now, start + hour * HOUR)
            self.world.now += rnd.uniform(0, 300)
            self._scheduled_run(hour, due, event)
        self._compare(self.nodes, "once every target was due")
        return self.seen

    def _before_run(self, event, node, hour):
        self.seen[event or "nothing"] += 1
        if event == "redefine":
            self.nodes[node.name] = replace(node, value=f"{node.value} + 1")
        elif event == "full refresh" or (event.startswith("full") and node.kind in ("merge", "snapshot")):
            self._run([node], gated=event == "full refresh", full_refresh=True)
            self.built_in[node.name] = hour
        elif event in ("drop", "replace") and node.kind == "table":
            self.data.drop(node.name) if event == "drop" else self.data.create(node.name, rows=((1, 0),))
            self.owed[node.name] = event
            return
        elif event == "date":
            self.data.date = self.twin.date = self.data.date + 1
            self.owed |= {name: event for name in self.nodes if self._reads_date(name)}
            return
        else:
            return
        self.owed |= dict.fromkeys(self._descendants(node.name), f"{event} of {node.name}")
        self.owed |= {node.name: event} if event == "redefine" else {}

    def _scheduled_run(self, hour, due, event):
        before = {name: table.created for name, table in self.data.tables.items()}
        self._run(list(self.nodes.values()), run_after=due, event=event)
        for name, node in self.nodes.items():
            if node.kind != "table":
                continue
            if before.get(name) != self.data.tables[name].created:
                self.built_in[name] = hour
            elif not self._is_current(node):
                self.seen["skipped for its age"] += 1
                why = self.owed.get(name) or (event in ("clear", "manual") and event)
                if why or hour - self.built_in[name] >= node.fresh_for:
                    raise WrongReuse(f"{name} was skipped in hour {hour}, despite {why or 'being due'}")
        self.owed.clear()
        self._compare([name for name in self.nodes if self._keeps_history(name)], f"in hour {hour}")

    def _run(self, nodes, *, gated=True, full_refresh=False, run_after=None, event=""):
        def through_gate():
            run = Run(
                self,
                list(self.nodes.values()),
                full_refresh=full_refresh,
                reuses=self.reuses,
                run_after=None if event == "manual" else run_after,
                is_cleared=event == "clear",
            )
            runs.build(run.client(), nodes, full_refresh=full_refresh)
            run.close()

        runs.build(runs.straight_to(self.twin), nodes, full_refresh=full_refresh)
        if gated:
            self.world.spawn(through_gate)
            self.world.run()
        else:
            runs.build(runs.straight_to(self.data), nodes, full_refresh=full_refresh)

    def _is_current(self, node):
        """True if building it from its parents as they are would give the same rows."""
        runs.build(runs.straight_to(again := self.data.fork()), [node])
        return again.tables[node.name].rows == self.data.tables[node.name].rows

    def _compare(self, names, when):
        for name in names:
            if self.data.tables[name].rows != self.twin.tables[name].rows:
                raise WrongReuse(f"{name} differs from always building, {when}")
            self.seen["tables compared"] += 1

    def _keeps_history(self, name):
        return self.nodes[name].kind in ("merge", "snapshot") or self.nodes[name].writes_in_hook

    def _reads_date(self, name):
        node = self.nodes[name]
        views = (each for each in node.parents if each in self.nodes and self.nodes[each].kind == "view")
        return "current_date" in node.value or any(map(self._reads_date, views))

    def _descendants(self, name):
        found = {name}
        for node in self.nodes.values():
            found |= {node.name} if found.intersection(node.parents) else set()
        return found - {name}


if __name__ == "__main__":
    main(Ageing)
