"""One build: whether it can be reused, and if not, the record that it leaves."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from airflow_dex.core.billing.amounts import show_seconds
from airflow_dex.core.gate.session import Session
from airflow_dex.core.gate.subject import Subject
from airflow_dex.core.ledger import builds
from airflow_dex.core.reuse import grants
from airflow_dex.core.reuse.age import WRITES_ROWS, Age
from airflow_dex.core.reuse.reading import Reader, Reading
from airflow_dex.core.reuse.records import NO_RECORD, Doubt, Record, Seen, digest
from airflow_dex.core.reuse.relations import Relation, about, doubt_about
from airflow_dex.core.reuse.task import TaskReuse
from airflow_dex.core.reuse.tested import Tested
from airflow_dex.core.reuse.token_cost import STOPPED
from airflow_dex.exceptions import DexRefusal
from airflow_dex.guard import Name, Verdict, display, parse_name
from airflow_dex.guard.builds import Build
from airflow_dex.guard.stability import stability, tokens_of

log = logging.getLogger(__name__)

FAILED = "it failed last time"
CHANGED_ROWS = "its last run changed rows"

_MAY_BE_ADDED = (
    "has NULLs or defaults throughout its last column, and `airflow-dex selftest` has not confirmed that this account "
    "would show if that column was dropped and added again"
)
_DBTS_OWN = "__DBT_TMP"


def key_of_table(name: Name) -> str:
    return f"table {display(*name)}"


@dataclass
class Attempt:
    task: TaskReuse
    session: Session
    reader: Reader
    key: builds.Key
    build: Build
    subject: Subject
    follows_inputs: bool = True
    """False if only `fresh_for` can skip the build."""
    age: Age | None = None
    record: Record | None = None
    """The earlier build's, and then its own."""
    why: str = ""
    """Why the build is sent. Empty if it is reused."""
    counts: dict[str, int] = field(default_factory=dict)
    type_id: int = 0
    stats: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    _new: Record | None = None
    """What the build depends on, unless that is in doubt."""
    _before: Reading = field(default_factory=Reading)
    _inputs: dict[Name, Relation] = field(default_factory=dict)
    _builder: str = ""
    _tested: Tested = field(default_factory=Tested)

    @property
    def is_in_doubt(self) -> bool:
        return self._new is None

    # Before

    def decide(self, sql: str, verdict: Verdict, doubt: str = "") -> None:
        """Set `why`. This never fails: whatever goes wrong, the build is sent."""
        must_run, too_old = self.task.must_run or self.subject.must_run, ""
        with self._doubting():
            if doubt:
                raise Doubt(doubt)
            if self.age:
                too_old = self._why_too_old(self.age, sql, verdict)
                too_old = must_run or too_old
            if self.age and not (too_old and self.follows_inputs):
                self.why = too_old
                return
            self._new = self._depends_on(sql, verdict)
            self.why = must_run or self._change_since(self.record, self._new)
        if too_old and self.why and too_old != self.why and not must_run:
            self.why = f"{too_old}; {self.why}"

    def _why_too_old(self, age: Age, sql: str, verdict: Verdict) -> str:
        if self.build.target in verdict.reads:
            age.obstacle = "it reads its own table"
        self._read_records()
        tokens, record = tokens_of(sql), self.record
        why = age.why_built(record.fresh if record else None, tokens, self._facts(tokens, verdict))
        return FAILED if why == NO_RECORD and record and record.unusable == FAILED else why

    def _read_records(self) -> None:
        stored = builds.read(self.task.database, self.key.account, [self.key.key, STOPPED, builds.TESTED])
        self.task.token_cost.must_not_be_stopped(stored.get(STOPPED))
        self._tested = Tested.of(stored.get(builds.TESTED))
        self.record = Record.read(stored[self.key.key].body) if self.key.key in stored else None

    def _facts(self, tokens: list[str], verdict: Verdict) -> dict[str, str]:
        subject, session = self.subject, self.session
        place = (
            (session.database, session.schema) if verdict.reads_short_name or verdict.reads_unknown else ()
        )
        own = {"file": subject.seed[1]} if subject.seed else {"sql": digest(tokens, self.build.target, place)}
        return own | {"config": subject.config or ""}

    def _depends_on(self, sql: str, verdict: Verdict) -> Record:
        build, subject = self.build, self.subject
        if subject.is_snapshot and build.kind == "scratch":
            from airflow_dex.core.reuse.timestamps import without_dbts

            sql = without_dbts(sql)
        tokens = [] if subject.seed else tokens_of(sql)
        own = stability(tokens[build.body :])
        if doubt := doubt_about(own, verdict):
            raise Doubt(f"it {doubt}")
        if own.reads_clock and build.kind not in ("scratch", "change"):
            raise Doubt("it reads the clock")

        if not self.age:
            self._read_records()
        if self._tested.has_failed:
            raise Doubt("the self-test found that change tokens miss changes on this account")
        self.reader.require_usual_settings()
        reads = [*verdict.reads, build.target] if build.kind == "change" else verdict.reads
        expected = map(parse_name, self.record.inputs) if self.record else ()
        self._before = before = self.reader.read(
            [*reads, build.target] if build.replaces else reads, expected
        )
        if self.session.may_be_open and before.context["transaction"]:
            raise Doubt("a procedure or a batch has left a transaction open")
        self._inputs = inputs = before.inputs(reads)
        self._must_not_depend_on_clock(sql, own.reads_clock)

        facts = self._facts(tokens, verdict) | {"session": digest(self.reader.settings(), before.roles)}
        if own.reads_date or any(each.definition.query.reads_date for each in inputs.values()):
            facts["date"] = digest(before.context["date"])
        # dbt's temporary view may read the clock, and its plan would then have the time in it.
        under = (inputs[name].definition.reads if is_dbts(name) else [name] for name in reads)
        plan = self.reader.plan({name for names in under for name in names}, inputs)
        return Record(build.kind, facts=facts, inputs=self._as_seen(inputs), plan=plan, code=subject.code)

    def _must_not_depend_on_clock(self, sql: str, reads_clock: bool) -> None:
        views = [each for each in self._inputs.values() if each.definition.query.reads_clock]
        for view in views:
            if not (is_dbts(view.name) and self.build.kind == "change"):
                raise Doubt(about(view.name, "reads the clock"))
        if reads_clock or views:
            from airflow_dex.core.reuse.timestamps import only_stamps  # sqlglot takes long to import.

            table = (*self.build.target[:2], self.build.target[2].removesuffix(_DBTS_OWN))
            columns = self._inputs[table].definition.columns if table in self._inputs else ()
            if not only_stamps([sql, *(view.text for view in views)], table, columns):
                raise Doubt("it reads the clock, which may choose its rows")

    def _as_seen(self, inputs: dict[Name, Relation]) -> dict[str, Seen]:
        """A table that has changed is looked up, in case it was only built the same again."""
        earlier = self.record.inputs if self.record else {}
        seen = {display(*name): Seen(each.stamp) for name, each in inputs.items()}
        seen |= {name: earlier[name] for name, now in seen.items() if now.matches(earlier.get(name))}
        tables = (name for name, each in inputs.items() if not each.is_view)
        changed = [name for name in tables if seen[display(*name)] != earlier.get(display(*name))]
        keys = list(map(key_of_table, changed))
        for stored in builds.read(self.task.database, self.key.account, keys).values():
            its = Record.read(stored.body)
            if its and its.target and its.target.stamp == seen[its.name].stamp:
                seen[its.name] = its.target
        return seen

    def _change_since(self, old: Record | None, new: Record) -> str:
        build, before = self.build, self._before
        age = self.session.rules.account.policy.snowflake.reuse_max_age
        if old is None and build.kind in ("scratch", "change"):
            return "this SQL has not yet been seen to change no row"
        if old is None or (old.kind != new.kind and not old.unusable):
            return NO_RECORD
        if old.unusable == CHANGED_ROWS:
            return CHANGED_ROWS
        if change := (old.facts and old.change_in(new.facts, new.inputs)) or old.unusable:
            return change
        for name in self._inputs:
            is_as_before = new.inputs[display(*name)].stamp == old.inputs[display(*name)].stamp
            if is_as_before and self.task.written.get(name, 0) > old.at:
                return about(name, "was written just now, and this session does not see that yet")
        if self.task.gate.clock.now() - old.at > age:
            return f"its last build is over {show_seconds(age)} old"
        if new.plan != old.plan:
            return "Snowflake would read its inputs in another way, as under a new mask"
        if build.replaces and (change := self._change_in_target(old)):
            return change
        if self._tested.shows_added_column:
            return ""
        mixed = (name for name, each in before.relations.items() if each.filling == "mixed")
        return next((about(name, _MAY_BE_ADDED) for name in mixed), "")

    def _change_in_target(self, old: Record) -> str:
        build, before = self.build, self._before
        if build.target not in before.relations:
            return about(build.target, before.doubts[build.target])
        if not old.target or before.relations[build.target].stamp != old.target.stamp:
            return about(build.target, "was changed after it was built, by a hook or by somebody else")
        if build.kind != "table" and self.reader.tracks_changes(build.target):
            return about(build.target, "tracks its changes, so a stream may be waiting for this write")
        if not build.revokes:
            return ""
        held, future = self.reader.grants(build.target), self.reader.future_grants(build.target[:2])
        return grants.change_in(old, self.subject.grants, held, future, before.context["role"])

    def begin(self, seconds: float) -> None:
        """Note that the build is sent now, and may run for `seconds`."""
        if self.build.replaces and not self._builder:
            with self._doubting():
                now, self._builder = self.task.gate.clock.now(), self.task.gate.clock.new_id()
                builds.begin(self.task.database, self.key, self._builder, now, now + seconds)

    # After

    def finish(self, unusable: str = "") -> None:
        """Record the build. Call this once its rows are committed, and before any hook. It never fails."""
        if self._new is None and not (self._builder or self.record):
            return
        build, now = self.build, self.task.gate.clock.now()
        doubt = (
            ""
            if self._new
            else f"last time, {self.why if self.follows_inputs else 'reuse_unchanged was off'}"
        )
        new = replace(self._new or Record(build.kind), unusable=unusable or doubt)
        try:
            if not unusable:
                new = self._with_answer(new)
                new = replace(new, fresh=self.age.as_built() if self.age else None)
                new = new if doubt else self._as_built(new)
        except Exception as error:
            new = replace(new, unusable=f"last time, {_as_reason(error)}")
        self.record = new = replace(new, at=now)
        with self._doubting():
            if self._builder:
                overlapped = replace(
                    new, unusable="another build overlapped its last one", target=None, fresh=None
                )
                builder, self._builder = self._builder, ""
                builds.finish(
                    self.task.database, self.key, builder, self.subject.node, now, new.text, overlapped.text
                )
            elif new.unusable or not build.replaces:
                builds.keep(self.task.database, self.key, self.subject.node, now, new.text)

    def note_other_write(self) -> None:
        """Note that the node writes rows after its build, in a way that the manifest did not show."""
        if self.record and self.record.fresh:
            self.record = replace(self.record, fresh=replace(self.record.fresh, unusable=WRITES_ROWS))
            with self._doubting():
                builds.keep(self.task.database, self.key, self.subject.node, self.record.at, self.record.text)

    def _with_answer(self, record: Record) -> Record:
        """Add what a skipped build answers with, and what it saves."""
        warehouse, account = self.session.warehouse or "", self.session.rules.account
        rate = account.snapshot(warehouse, fresher_than=math.inf).pricing.rate if warehouse else 0
        record = replace(
            record, name=display(*self.build.target), seconds=self.seconds, warehouse=warehouse, rate=rate
        )
        return replace(record, counts=tuple(self.counts.items()), type_id=self.type_id, stats=self.stats)

    def _as_built(self, new: Record) -> Record:
        build, before = self.build, self._before
        after = self.reader.read([*self._inputs, *filter(None, [build.target])])
        for name, was in self._inputs.items():
            now = after.relations.get(name)
            if not now or (now.stamp, now.created) != (was.stamp, was.created):
                raise Doubt(about(name, "changed while it ran"))
        if "date" in new.facts and after.context["date"] != before.context["date"]:
            raise Doubt("the date changed while it ran")
        if build.kind in ("test", "change"):
            return new
        if build.target not in after.relations:
            raise Doubt(about(build.target, after.doubts[build.target]))
        target = after.relations[build.target]
        if build.kind == "scratch":
            return new if target.rows == 0 else replace(new, unusable=CHANGED_ROWS)
        self._must_be_all_ours(target)
        content = "" if new.inputs else digest(new.facts, target.definition.digest)
        held = self.reader.grants(build.target) if build.revokes else frozenset()
        return replace(new, target=Seen(target.stamp, content), grants=held)

    def _must_be_all_ours(self, target: Relation) -> None:
        definition = target.definition
        if definition.doubt or definition.is_temporary:
            raise Doubt(about(target.name, definition.doubt or "is a temporary table"))
        if self.build.kind != "table":
            if definition.has_defaults:
                raise Doubt(about(target.name, "has a column with a default"))
            if target.rows != sum(self.counts.values()):  # An INSERT waits for no lock.
                raise Doubt(f"somebody else added rows to {display(*target.name)}")

    @contextmanager
    def _doubting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._new, self.why = None, _as_reason(error)


def is_dbts(name: Name) -> bool:
    """True for the temporary table or view that dbt makes for a node's new rows."""
    return name[-1].upper().endswith(_DBTS_OWN)


def _as_reason(error: Exception) -> str:
    """Snowflake's own words may quote a value, and a reason goes into the ledger."""
    if isinstance(error, Doubt):
        return str(error)
    if isinstance(error, DexRefusal):
        return f"its record could not be read or written ({error.code})"
    if (number := getattr(error, "errno", None)) is None:
        log.warning("Reuse failed.", exc_info=error)
    else:
        log.info("Reuse could not read what it needs: %s", error)
    return f"what it reads could not be looked up ({type(error).__name__}{f' {number}' if number else ''})"
